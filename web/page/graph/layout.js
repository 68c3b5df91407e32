// The second half of a layered layout: coordinates. Waves go from left to right.

import { layers, mean } from "./layers.js";

/** @import { Slot } from "./layers.js" */
/** @import { Edge } from "./topology.js" */
/** @typedef {{x: number, y: number}} Point */
/** @typedef {{slots: Slot[], height: number}} Row */
/** A node's point is the middle of its left side. @typedef {{points: Point[], routes: Point[][], waves: number[], width: number, height: number}} Layout */

export const NODE = { width: 136, height: 26 };
const LANE = 7;
const COLUMN_GAP = 20;
const WAVE_GAP = 44;
const SCREEN_SHAPE = 1.5;
const PASSES = 8;
/** Up to this many nodes there is room to spare. */
const FEW = 30;

/** @param {number} size @param {Edge[]} edges @returns {Layout} */
export function layout(size, edges) {
  const { waves, paths } = layers(size, edges);
  const rowHeight = NODE.height + (size <= FEW ? 40 : 5);
  // A wave of hundreds is folded into several columns, or the picture would be a thread.
  const tallest = Math.max(24, 3 * Math.sqrt(size));
  const columns = waves.map((wave) => Math.max(1, Math.ceil(wave.filter(isNode).length / tallest)));
  const rows = waves.map((wave, index) => fold(wave, columns[index], rowHeight));
  for (let pass = 0; pass < PASSES; pass++) (pass % 2 ? rows : rows.toReversed()).forEach(align);

  const slots = waves.flat();
  const top = slots.reduce((least, slot) => Math.min(least, slot.y), Infinity) - NODE.height / 2;
  for (const slot of slots) slot.y -= top;

  const height = slots.reduce((most, slot) => Math.max(most, slot.y), 0) + NODE.height / 2;
  // The edges of a tall graph need width to be told apart, and a screen has it to spare.
  const spare = SCREEN_SHAPE * height - columns.reduce((sum, count) => sum + count * NODE.width, 0);
  const waveGap = Math.round(Math.max(WAVE_GAP, Math.min(spare / waves.length, height / 6)));
  let x = -waveGap;
  const spans = columns.map((count) => ({
    left: (x += waveGap),
    right: (x += count * (NODE.width + COLUMN_GAP) - COLUMN_GAP),
  }));
  /** @type {Point[]} */
  const points = new Array(size);
  for (const { slots } of rows.flat()) {
    slots.forEach(({ node, wave, y }, column) => {
      if (node !== undefined) points[node] = { x: spans[wave].left + column * (NODE.width + COLUMN_GAP), y };
    });
  }

  /** In a folded wave an edge keeps to the gap under its row, so as not to seem to touch other nodes. @param {Edge} edge @param {number} index */
  function route({ from, to }, index) {
    const path = paths[index];
    const [start, end] = [{ ...points[from], x: points[from].x + NODE.width }, points[to]];
    const [exit, entry] = [spans[path[0].wave].right, spans[path[path.length - 1].wave].left];
    const gap = (/** @type {Point} */ { y }, /** @type {number[]} */ ...xs) =>
      xs.map((x) => ({ x, y: y + rowHeight / 2 }));
    return [
      start,
      ...(start.x < exit ? gap(start, start.x + COLUMN_GAP, exit) : []),
      ...path.slice(1, -1).flatMap(({ wave, y }) => [spans[wave].left, spans[wave].right].map((x) => ({ x, y }))),
      ...(end.x > entry ? gap(end, entry, end.x - COLUMN_GAP) : []),
      end,
    ];
  }

  return { points, routes: edges.map(route), waves: spans.map(({ left }) => left), width: Math.max(0, x), height };
}

/** @param {Slot} slot */
const isNode = (slot) => slot.node !== undefined;

/** @param {Slot[]} wave @param {number} columns @param {number} height */
function fold(wave, columns, height) {
  /** @type {Row[]} */
  const rows = [];
  /** @type {Slot[]} */
  let open = [];
  for (const slot of wave) {
    if (!isNode(slot)) rows.push({ slots: [slot], height: LANE });
    else if (open.length % columns === 0) rows.push({ slots: (open = [slot]), height });
    else open.push(slot);
  }
  return rows;
}

/**
 * Moves the rows as near to their neighbours in other waves as their order allows. Rows that would overlap are pooled,
 * and move as one block to the mean of their wishes.
 * @param {Row[]} rows
 */
function align(rows) {
  let bottom = 0;
  const offsets = rows.map(({ height }) => (bottom += height) - height / 2);
  /** @type {{sum: number, rows: number}[]} */
  const blocks = [];
  rows.forEach(({ slots }, index) => {
    const others = slots.flatMap((slot) => [...slot.before, ...slot.after]);
    const block = { sum: mean((others.length ? others : slots).map((slot) => slot.y)) - offsets[index], rows: 1 };
    for (let above; (above = blocks.at(-1)) && above.sum / above.rows > block.sum / block.rows; blocks.pop()) {
      block.sum += above.sum;
      block.rows += above.rows;
    }
    blocks.push(block);
  });
  const shifts = blocks.flatMap(({ sum, rows }) => new Array(rows).fill(sum / rows));
  rows.forEach(({ slots }, index) => slots.forEach((slot) => (slot.y = shifts[index] + offsets[index])));
}

/** SVG path data through the points, level at each. @param {Point[]} points */
export function curve([start, ...rest]) {
  const steps = rest.map(({ x, y }, index) => {
    const last = rest[index - 1] ?? start;
    const middle = (last.x + x) / 2;
    return `C${middle} ${last.y.toFixed(1)} ${middle} ${y.toFixed(1)} ${x} ${y.toFixed(1)}`;
  });
  return `M${start.x} ${start.y.toFixed(1)}${steps.join("")}`;
}
