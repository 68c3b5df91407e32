import assert from "node:assert/strict";
import { test } from "node:test";
import { NODE, layout } from "../page/graph/layout.js";

/** @import { Edge } from "../page/graph/topology.js" */

/** Each node depends on up to three earlier ones, drawn from a fixed sequence. @param {number} size */
function tangle(size) {
  let seed = size;
  const below = (/** @type {number} */ limit) => (seed = (seed * 48271) % 2147483647) % limit;
  const earlier = (/** @type {number} */ to) => Array.from({ length: to && below(4) }, () => ({ from: below(to), to }));
  return Array.from({ length: size }, (_, to) => earlier(to)).flat();
}

/** @param {number} size @param {(to: number) => number} parent @returns {Edge[]} */
const tree = (size, parent) => Array.from({ length: size - 1 }, (_, i) => ({ from: parent(i + 1), to: i + 1 }));

/** @type {[string, number, Edge[]][]} */
const GRAPHS = [
  ["a tangle of 200", 200, tangle(200)],
  ["a tangle of 2,000", 2000, tangle(2000)],
  ["a fan of 2,000", 2000, tree(2000, () => 0)],
  ["a chain of 5,000", 5000, tree(5000, (to) => to - 1)],
];

for (const [name, size, edges] of GRAPHS) {
  test(`in ${name}, no nodes overlap and every edge goes rightwards`, () => {
    const { points, height } = layout(size, edges);
    for (const { from, to } of edges) assert(points[from].x + NODE.width < points[to].x);
    const sorted = points.toSorted((a, b) => a.x - b.x || a.y - b.y);
    sorted.slice(1).forEach(({ x, y }, i) => assert(x - sorted[i].x >= NODE.width || y - sorted[i].y >= NODE.height));
    assert(points.every(({ y }) => y > 0 && y < height));
  });
}

test("a tree is drawn without crossings, however it is written", () => {
  const shuffle = (/** @type {number} */ node) => (node * 10) % 31;
  const edges = tree(31, (to) => (to - 1) >> 1).map(({ from, to }) => ({ from: shuffle(from), to: shuffle(to) }));
  const { points } = layout(31, edges);
  for (const a of edges) {
    for (const b of edges.filter(({ from }) => points[from].x === points[a.from].x)) {
      assert((points[a.from].y - points[b.from].y) * (points[a.to].y - points[b.to].y) >= 0);
    }
  }
});

test("an edge that skips a wave goes round the node in it", () => {
  const { points, routes } = layout(3, [{ from: 0, to: 2 }, ...tree(3, (to) => to - 1)]);
  const passing = routes[0].find(({ x }) => x === points[1].x);
  assert(passing && Math.abs(passing.y - points[1].y) > NODE.height / 2);
});

test("a wide wave is folded", () => {
  const { width, height } = layout(2000, []);
  assert(height < 2 * width);
});

test("a cycle, which a file may hold, is still drawn", () => {
  const { points } = layout(3, [{ from: 2, to: 1 }, ...tree(3, (to) => to - 1)]);
  assert.equal(points.filter(({ x, y }) => Number.isFinite(x + y)).length, 3);
});
