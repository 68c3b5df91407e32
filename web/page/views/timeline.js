// What ran and what is expected to run, each task with its tolerance, against the peak hours.

import { get } from "../lib/api.js";
import { h, svg } from "../lib/dom.js";
import { clock, plural, title } from "../lib/format.js";
import { live, refresh } from "../lib/live.js";
import { href, remember } from "../lib/route.js";
import { button, empty, header, muted } from "../parts/basics.js";
import { RANGES, fittingRange, ticks, windowOf } from "../timeline/axis.js";
import { load, rowsOf } from "../timeline/rows.js";

/** @import { Forecast, Status, TaskPage } from "../../types.js" */
/** @import { Row, Span } from "../timeline/rows.js" */

const ENDED = 100;
const LOAD_STEPS = 240;

/** @param {import("../lib/route.js").Visit} visit */
export function timeline({ root, signal, query }) {
  let chosen = Object.hasOwn(RANGES, query.range) ? query.range : "";
  const choose = (/** @type {string} */ range) => {
    remember(href("timeline", { range: (chosen = range) }));
    refresh();
  };
  root.classList.add("fill");
  live(root, signal, async () => {
    /** @type {[Status, Forecast, TaskPage]} */
    const [status, forecast, ended] = await Promise.all([
      get("status"),
      get("forecast"),
      get("tasks", { state: "succeeded,failed", reverse: true, limit: ENDED }),
    ]);
    const now = Date.now();
    const all = rowsOf(ended.tasks, forecast, now, status.cpus_budget);
    const window = windowOf(chosen || fittingRange(all, now), now);
    const rows = all.filter(
      ({ runs, tolerance }) =>
        overlaps(runs, window) || (tolerance && runs.at(-1)?.expected && overlaps([tolerance], window)),
    );
    const peaks = forecast.peak_hours.map(([from, to]) => ({ from: Date.parse(from), to: Date.parse(to) }));
    const range = (/** @type {string} */ name) =>
      button(name || "Auto", () => choose(name), { class: "chip", "aria-pressed": String(name === chosen) });
    return [
      header("Timeline", ["", ...Object.keys(RANGES)].map(range)),
      legend(),
      rows.length
        ? chart(rows, window, peaks, status.cpus_budget, now)
        : h(
            "section",
            { class: "card" },
            empty(
              "Nothing in this stretch of time",
              "Tasks that ran lately, and those expected to run next, appear here.",
            ),
          ),
    ];
  });
}

/** @param {Span[]} spans @param {Span} window */
const overlaps = (spans, window) => spans.some(({ from, to }) => to >= window.from && from <= window.to);

function legend() {
  const keys = {
    "span succeeded": "succeeded",
    "span failed": "failed",
    "span running": "running",
    "span running expected": "expected",
    tolerance: "tolerance",
    peak: "peak hours",
  };
  return h(
    "div",
    { class: "legend" },
    Object.entries(keys).map(([style, name]) => h("span", { class: "key" }, h("i", { class: style }), name)),
    h("span", { class: "spring" }),
    muted(`The latest ${ENDED} that ended, and the daemon's forecast`),
  );
}

/** @param {Row[]} rows @param {Span} window @param {Span[]} peaks @param {number} budget @param {number} now */
function chart(rows, window, peaks, budget, now) {
  const at = (/** @type {number} */ time) =>
    (100 * (Math.min(window.to, Math.max(window.from, time)) - window.from)) / (window.to - window.from);
  /** @param {Span} span @param {string} style @param {string} [title] */
  const mark = ({ from, to }, style, title) =>
    overlaps([{ from, to }], window) &&
    h("i", {
      class: to > window.to ? `${style} open` : style,
      title,
      style: { left: `${at(from)}%`, width: `${at(to) - at(from)}%` },
    });
  const instant = (/** @type {number} */ time) => ({ from: time, to: time });
  const backdrop = () => [
    peaks.map((span) => mark(span, "peak")),
    ticks(window).map(({ time }) => mark(instant(time), "gridline")),
    mark(instant(now), "now"),
  ];
  const line = (/** @type {Row} */ { task, runs, tolerance }) =>
    h(
      "a",
      { class: "lane", href: href(`tasks/${task.id}`), "data-key": task.id },
      h("span", {}, muted(`${task.id} `), title(task)),
      h(
        "div",
        { class: "track" },
        tolerance && mark(tolerance, task.late ? "tolerance late" : "tolerance", `To start by ${clock(tolerance.to)}`),
        runs.map((run) =>
          mark(
            run,
            `span ${run.state}${run.expected ? " expected" : ""}`,
            `${run.expected ? "expected" : run.state}: ${clock(run.from)} to ${clock(run.to)}`,
          ),
        ),
      ),
    );
  const labels = ticks(window).map(({ time, label }) => h("small", { style: { left: `${at(time)}%` } }, label));
  return h(
    "section",
    { class: "card timeline" },
    h(
      "div",
      { class: "lane scale" },
      h("span", {}, h("strong", {}, "CPUs of these tasks"), h("br"), muted(`of a budget of ${plural(budget, "CPU")}`)),
      h("div", { class: "track" }, backdrop(), loadArea(rows, window, budget), labels),
    ),
    h("div", { class: "lanes" }, h("div", { class: "backdrop" }, backdrop()), rows.map(line)),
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
