// The first half of a layered layout: what stands in each wave, and in what order, so that few edges cross.

import { depths, neighbours } from "./topology.js";

/** @import { Edge } from "./topology.js" */

/**
 * A node or, without one, a lane: the room that edges need to pass through a wave.
 * @typedef {{node?: number, wave: number, before: Slot[], after: Slot[], rank: number, y: number}} Slot
 */

/** Once edges have passed through this many lanes in all, the rest go straight. */
const MAX_PASSAGES = 50_000;
const SWEEPS = 8;

/** `paths` has the slots that each edge goes through, ends included. @param {number} size @param {Edge[]} edges */
export function layers(size, edges) {
  const nodes = depths(size, edges).map((wave, node) => newSlot(wave, node));
  const paths = pathsOf(nodes, edges);
  for (const path of paths) path.slice(1).forEach((slot, step) => join(path[step], slot));

  const waves = inWalkedOrder(nodes);
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    const forwards = sweep % 2 === 1;
    for (const wave of forwards ? waves : waves.toReversed()) sortByNeighbours(wave, forwards ? "before" : "after");
  }
  return { waves, paths };
}

/** @param {number} wave @param {number} [node] @returns {Slot} */
const newSlot = (wave, node) => ({ node, wave, before: [], after: [], rank: 0, y: 0 });

/** Long edges share lanes with the others at their busier end, so that a fan is one line. @param {Slot[]} nodes @param {Edge[]} edges */
function pathsOf(nodes, edges) {
  const skipped = (/** @type {Edge} */ { from, to }) => Math.max(0, nodes[to].wave - nodes[from].wave - 1);
  const { parents, children } = neighbours(nodes.length, edges.filter(skipped));
  /** @type {Map<string, Slot>} */
  const lanes = new Map();
  let passages = 0;
  return edges.map((edge) => {
    const { from, to } = edge;
    const fan = children[from].length >= parents[to].length ? `from ${from}` : `to ${to}`;
    const length = (passages += skipped(edge)) > MAX_PASSAGES ? 0 : skipped(edge);
    const passed = Array.from({ length }, (_, step) => {
      const wave = nodes[from].wave + step + 1;
      const lane = lanes.get(`${fan} ${wave}`) ?? newSlot(wave);
      lanes.set(`${fan} ${wave}`, lane);
      return lane;
    });
    return [nodes[from], ...passed, nodes[to]];
  });
}

/** @param {Slot} left @param {Slot} right */
function join(left, right) {
  left.after.push(right);
  right.before.push(left);
}

/** A depth-first walk keeps each branch together, which sorting alone seldom achieves. @param {Slot[]} nodes */
function inWalkedOrder(nodes) {
  /** @type {Slot[][]} */
  const waves = [];
  const seen = new Set();
  const stack = nodes.toSorted((a, b) => a.wave - b.wave).reverse();
  for (let slot; (slot = stack.pop());) {
    if (seen.has(slot)) continue;
    seen.add(slot);
    (waves[slot.wave] ??= []).push(slot);
    for (const next of slot.after.toReversed()) stack.push(next);
  }
  waves.forEach(rank);
  return waves;
}

/** @param {Slot[]} wave */
const rank = (wave) => wave.forEach((slot, index) => (slot.rank = (index + 0.5) / wave.length));

/** @param {Slot[]} wave @param {"before" | "after"} side */
function sortByNeighbours(wave, side) {
  for (const slot of wave) if (slot[side].length) slot.rank = mean(slot[side].map((other) => other.rank));
  rank(wave.sort((a, b) => a.rank - b.rank));
}

/** @param {number[]} numbers */
export const mean = (numbers) => numbers.reduce((sum, number) => sum + number, 0) / numbers.length;
