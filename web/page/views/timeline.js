// What ran and what is expected to run, each task with its tolerance, against the peak hours.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { live, refresh } from "../lib/live.js";
import { href, remember } from "../lib/route.js";
import { QUEUES } from "../lib/states.js";
import { chip, empty, header, muted } from "../parts/basics.js";
import { RANGES, fittingRange, windowOf } from "../timeline/axis.js";
import { chart } from "../timeline/chart.js";
import { isWithin, rowsOf } from "../timeline/rows.js";

/** @import { Forecast, Status, TaskPage } from "../../types.js" */

/** For each queue, so that a stream of urgent tasks does not crowd out the deferred ones. */
const ENDED = 100;

/** @param {import("../lib/route.js").Visit} visit */
export function timeline({ root, signal, query }) {
  let chosen = Object.hasOwn(RANGES, query.range) ? query.range : "";
  const rangeChip = (/** @type {string} */ range) => {
    const choose = () => {
      chosen = range;
      remember(href("timeline", { range }));
      refresh();
    };
    return chip(range || "Auto", range === chosen, choose);
  };
  root.classList.add("fill");
  live(root, signal, async () => {
    /** @type {[Status, Forecast, TaskPage[]]} */
    const [{ cpus_budget: budget }, forecast, pages] = await Promise.all([
      get("status"),
      get("forecast"),
      Promise.all(
        Object.keys(QUEUES).map((queue) =>
          get("tasks", { queue, state: "succeeded,failed", reverse: true, limit: ENDED }),
        ),
      ),
    ]);
    const now = Date.now();
    const all = rowsOf(
      pages.flatMap((page) => page.tasks),
      forecast,
      now,
      budget,
    );
    const window = windowOf(chosen || fittingRange(all, now), now);
    const rows = all.filter((row) => isWithin(row, window));
    const peaks = forecast.peak_hours.map(([from, to]) => ({ from: Date.parse(from), to: Date.parse(to) }));
    const none = empty(
      "Nothing in this stretch of time",
      "Tasks that ran lately, and those expected next, appear here.",
    );
    return [
      header("Timeline", ["", ...Object.keys(RANGES)].map(rangeChip)),
      legend(),
      rows.length ? chart(rows, { window, peaks, budget, now }) : h("section", { class: "card" }, none),
    ];
  });
}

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
    muted(`The daemon's forecast, and each queue's newest ${ENDED} ended tasks`),
  );
}
