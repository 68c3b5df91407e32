// The timeline's picture: the CPUs held, and under that a lane for each task.

import { h, svg } from "../lib/dom.js";
import { clock, plural, title } from "../lib/format.js";
import { href } from "../lib/route.js";
import { muted } from "../parts/basics.js";
import { ticks } from "./axis.js";
import { load, overlaps } from "./rows.js";

/** @import { Row, Run, Span } from "./rows.js" */

const LOAD_STEPS = 240;
/** A label further right than this many percent would be cut. */
const LAST_LABEL = 94;
/** Ended tasks that took less than this part of the window, waiting included, share one lane. */
const BRIEF = 0.01;

/** @param {Row[]} rows @param {{window: Span, peaks: Span[], budget: number, now: number}} scene */
export function chart(rows, { window, peaks, budget, now }) {
  const line = (/** @type {number} */ time, /** @type {string} */ style) =>
    mark({ from: time, to: time }, window, style);
  const backdrop = () => [
    peaks.map((span) => mark(span, window, "peak")),
    ticks(window).map(({ time }) => line(time, "gridline")),
    line(now, "now"),
  ];
  const labels = ticks(window)
    .filter(({ time }) => at(time, window) < LAST_LABEL)
    .map(({ time, label }) => h("small", { style: { left: `${at(time, window)}%` } }, label));
  const isBrief = (/** @type {Row} */ { runs, tolerance, start }) =>
    runs[runs.length - 1].to - Math.min(start, tolerance?.from ?? start) < BRIEF * (window.to - window.from);
  const [ahead, ended] = [rows.filter((row) => !row.ended), rows.filter((row) => row.ended).reverse()];
  const brief = ended.filter(isBrief);

  return h(
    "section",
    { class: "card timeline" },
    h(
      "div",
      { class: "lane scale" },
      h("span", {}, h("strong", {}, "CPUs of these tasks"), h("br"), muted(`of a budget of ${budget}`)),
      h("div", { class: "track" }, backdrop(), loadArea(rows, window, budget), labels),
    ),
    h(
      "div",
      { class: "lanes" },
      h("div", { class: "backdrop" }, backdrop()),
      h(
        "div",
        {},
        ahead.length > 0 && h("h2", {}, "Running and expected"),
        ahead.map((row) => lane(row, window)),
      ),
      h(
        "div",
        {},
        ended.length > 0 && h("h2", {}, "Ended"),
        brief.length > 0 && sharedLane(brief, window),
        ended.filter((row) => !isBrief(row)).map((row) => lane(row, window)),
      ),
    ),
  );
}

/** In percent of the window's width. @param {number} time @param {Span} window */
const at = (time, { from, to }) => (100 * (Math.min(to, Math.max(from, time)) - from)) / (to - from);

/** @param {Span} span @param {Span} window @param {string} style @param {string} [title] */
function mark(span, window, style, title) {
  const [left, right] = [at(span.from, window), at(span.to, window)];
  const place = { left: `${left}%`, width: `${right - left}%` };
  return (
    overlaps(span, window) && h("i", { class: span.to > window.to ? `${style} open` : style, title, style: place })
  );
}

/** @param {Run} run @param {Span} window */
function runMark(run, window) {
  const times = `${clock(run.from)} to ${clock(run.to)}`;
  if (run.expected) return mark(run, window, "span running expected", `expected: ${times}`);
  return mark(run, window, `span ${run.state}`, `${run.state}: ${times}`);
}

/** @param {Row} row @param {Span} window */
function lane({ task, runs, tolerance }, window) {
  const style = task.late ? "tolerance late" : "tolerance";
  return h(
    "a",
    { class: "lane", href: href(`tasks/${task.id}`), "data-key": task.id },
    h("span", { title: title(task) }, title(task)),
    h(
      "div",
      { class: "track" },
      tolerance && mark(tolerance, window, style, `to start by ${clock(tolerance.to)}`),
      runs.map((run) => runMark(run, window)),
    ),
  );
}

/** Failures come last, so that nothing covers them. @param {Row[]} rows @param {Span} window */
function sharedLane(rows, window) {
  const runs = rows
    .flatMap((row) => row.runs)
    .sort((a, b) => Number(a.state === "failed") - Number(b.state === "failed"));
  return h(
    "a",
    { class: "lane", href: href("tasks", { state: "succeeded,failed" }) },
    muted(rows.length === 1 ? title(rows[0].task) : plural(rows.length, "brief task")),
    h(
      "div",
      { class: "track" },
      runs.map((run) => runMark(run, window)),
    ),
  );
}

/** @param {Row[]} rows @param {Span} window @param {number} budget */
function loadArea(rows, window, budget) {
  const area = (/** @type {boolean} */ expected) => {
    const runs = rows.flatMap((row) => row.runs).filter((run) => run.expected === expected);
    const steps = load(runs, window, LOAD_STEPS).map(
      (cpus) => `V${(1 - Math.min(1, cpus / (budget || 1))).toFixed(3)}h1`,
    );
    return svg("path", { class: expected && "expected", d: `M0 1${steps.join("")}V1z` });
  };
  return svg(
    "svg",
    { viewBox: `0 0 ${LOAD_STEPS} 1`, preserveAspectRatio: "none", "aria-hidden": "true" },
    area(false),
    area(true),
  );
}
