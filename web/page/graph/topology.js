// Questions about a graph whose nodes are the numbers below `size`.

/** `to` depends on `from`; with `any`, however that ends. @typedef {{from: number, to: number, any?: boolean}} Edge */

/** @param {number} size @param {Edge[]} edges */
export function neighbours(size, edges) {
  const lists = () => Array.from({ length: size }, () => /** @type {number[]} */ ([]));
  const [parents, children] = [lists(), lists()];
  for (const { from, to } of edges) {
    parents[to].push(from);
    children[from].push(to);
  }
  return { parents, children };
}

/** Each node's depth. A file can hold a cycle: its nodes stay where the rest of the graph puts them. @param {number} size @param {Edge[]} edges */
export function depths(size, edges) {
  const { parents, children } = neighbours(size, edges);
  const unmet = parents.map((list) => list.length);
  const depth = parents.map(() => 0);
  const ready = [...unmet.keys()].filter((node) => unmet[node] === 0);
  for (const node of ready) {
    for (const child of children[node]) {
      depth[child] = Math.max(depth[child], depth[node] + 1);
      if (--unmet[child] === 0) ready.push(child);
    }
  }
  return depth;
}

/** The node and all that it depends on: making any of them depend on it would close a cycle. @param {number} size @param {Edge[]} edges @param {number} node */
export function upstream(size, edges, node) {
  const { parents } = neighbours(size, edges);
  const found = new Set([node]);
  for (const next of found) for (const parent of parents[next]) found.add(parent);
  return found;
}
