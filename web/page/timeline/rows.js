// What the timeline draws of each task. Times are milliseconds since 1970.

import { secondsIn } from "../lib/format.js";
import { stateAfter } from "../lib/states.js";

/** @import { Cpus, Forecast, State, Task } from "../../types.js" */
/** @typedef {{from: number, to: number}} Span */
/** @typedef {Span & {state: State, expected: boolean, cpus: number}} Run */
/** @typedef {{task: Task, runs: Run[], tolerance: Span | null, start: number, ended: boolean}} Row */

/** In the order of their starts. @param {Task[]} ended @param {Forecast} forecast @param {number} now @param {number} budget */
export function rowsOf(ended, forecast, now, budget) {
  const entries = new Map(
    [...ended.map((task) => ({ task })), ...forecast.tasks].map((entry) => [entry.task.id, entry]),
  );
  const rows = [...entries.values()].map((entry) => row(entry, now, budget));
  return rows.filter(({ runs }) => runs.length > 0).sort((a, b) => a.start - b.start || a.task.id - b.task.id);
}

/** @param {{task: Task, start?: string, end?: string}} entry @param {number} now @param {number} budget @returns {Row} */
function row({ task, start, end }, now, budget) {
  const amount = (/** @type {Cpus} */ cpus) => (cpus === "all" ? budget : cpus);
  /** @type {Run[]} */
  const runs = task.attempts.map(({ started_at, finished_at, outcome, cpus }) => ({
    from: Date.parse(started_at),
    to: finished_at ? Date.parse(finished_at) : now,
    state: outcome ? stateAfter(outcome) : task.state,
    expected: false,
    cpus: amount(cpus),
  }));
  if (start && end) {
    const cpus = amount(task.attempts.at(-1)?.cpus ?? task.spec.cpus ?? 1);
    runs.push({
      from: Math.max(now, Date.parse(start)),
      to: Math.max(now, Date.parse(end)),
      state: "running",
      expected: true,
      cpus,
    });
  }
  const { start_by, spec } = task;
  const tolerance =
    start_by && spec.within
      ? { from: Date.parse(start_by) - 1000 * secondsIn(spec.within), to: Date.parse(start_by) }
      : null;
  return { task, runs, tolerance, start: runs[0]?.from, ended: !start };
}

/** @param {Span} span @param {Span} window */
export const overlaps = ({ from, to }, window) => to >= window.from && from <= window.to;

/** Whether it ran in the window, or has yet to end. @param {Row} row @param {Span} window */
export const isWithin = ({ runs, ended }, window) => !ended || runs.some((run) => overlaps(run, window));

/** The mean number of CPUs that the runs hold in each of `steps` equal parts of the window. @param {Run[]} runs @param {Span} window @param {number} steps */
export function load(runs, window, steps) {
  const length = (window.to - window.from) / steps;
  return Array.from({ length: steps }, (_, step) => {
    const [from, to] = [window.from + step * length, window.from + (step + 1) * length];
    const held = runs.reduce(
      (sum, run) => sum + run.cpus * Math.max(0, Math.min(to, run.to) - Math.max(from, run.from)),
      0,
    );
    return held / length;
  });
}
