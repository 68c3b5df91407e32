// The first half of a layered layout: what stands in each wave, and in what order, so that few edges cross.

import { depths } from "./topology.js";

/** @import { Edge } from "./topology.js" */

/**
 * A node or, without one, a lane: the room that the edges from one node need to pass through a wave.
 * @typedef {{node?: number, wave: number, before: Slot[], after: Slot[], rank: number, y: number}} Slot
 */

/** Past this many, long edges go straight instead. */
const MAX_LANES = 20_000;
const SWEEPS = 8;

/** `chains[node]` is the node's slot and then its lanes, wave by wave. @param {number} size @param {Edge[]} edges */
export function layers(size, edges) {
  const depth = depths(size, edges);
  const reach = depth.map(() => 0);
  for (const { from, to } of edges) reach[from] = Math.max(reach[from], depth[to] - depth[from] - 1);
  if (reach.reduce((sum, lanes) => sum + lanes, 0) > MAX_LANES) reach.fill(0);

  /** @type {Slot[][]} */
  const chains = depth.map((wave, node) =>
    Array.from({ length: reach[node] + 1 }, (_, step) => ({
      node: step ? undefined : node,
      wave: wave + step,
      before: [],
      after: [],
      rank: 0,
      y: 0,
    })),
  );
  for (const chain of chains) chain.slice(1).forEach((lane, step) => join(chain[step], lane));
  for (const { from, to } of edges) join(chains[from][depth[to] - depth[from] - 1] ?? chains[from][0], chains[to][0]);

  const waves = inWalkedOrder(chains);
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    const forwards = sweep % 2 === 1;
    for (const wave of forwards ? waves : waves.toReversed()) sortByNeighbours(wave, forwards ? "before" : "after");
  }
  return { waves, chains };
}

/** @param {Slot} left @param {Slot} right */
function join(left, right) {
  left.after.push(right);
  right.before.push(left);
}

/** A depth-first walk keeps each branch together, which sorting alone seldom achieves. @param {Slot[][]} chains */
function inWalkedOrder(chains) {
  /** @type {Slot[][]} */
  const waves = [];
  const seen = new Set();
  const stack = chains
    .map(([slot]) => slot)
    .sort((a, b) => a.wave - b.wave)
    .reverse();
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
