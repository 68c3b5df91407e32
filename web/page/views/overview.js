// The queues, the budgets, and what needs attention.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { capital, count, duration, plural, total } from "../lib/format.js";
import { live } from "../lib/live.js";
import { href } from "../lib/route.js";
import { QUEUES, UNFINISHED } from "../lib/states.js";
import { budgetMeters, card, empty, header, muted, stateBar, tag } from "../parts/basics.js";
import { eventTable, latestEvents } from "../parts/event-table.js";
import { cause } from "../parts/reason.js";
import { taskTable } from "../parts/task-table.js";

/** @import { Queue, State, Status, TaskPage } from "../../types.js" */

const ROWS = 8;

/** @param {import("../lib/route.js").Visit} visit */
export function overview({ root, signal }) {
  live(root, signal, async () => {
    /** @type {[Status, TaskPage, TaskPage, import("../../types.js").Event[]]} */
    const [status, running, queued, events] = await Promise.all([
      get("status"),
      get("tasks", { state: "running,paused", limit: ROWS }),
      get("tasks", { state: "queued", limit: ROWS }),
      latestEvents(5),
    ]);
    const queues = /** @type {Queue[]} */ (Object.keys(QUEUES));
    return [
      header("Overview"),
      h("div", { class: "stack notes" }, warnings(status)),
      h(
        "div",
        { class: "columns three" },
        queues.map((queue) => queueCard(queue, status)),
      ),
      h("div", { class: "columns" }, machine(status), attention(status)),
      total(status.tasks) === 0
        ? h("section", { class: "card" }, welcome())
        : h(
            "div",
            { class: "columns" },
            taskCard("Running", "running,paused", running),
            taskCard("Queued", "queued", queued),
          ),
      events.length > 0 && card("Latest events", h("a", { href: href("events") }, "All events"), eventTable(events)),
    ];
  });
}

const welcome = () =>
  empty(
    "No tasks yet",
    ["Say how long a command can wait, or draw a job in the ", h("a", { href: href("editor") }, "editor"), "."],
    "duly add --within 4h -- ./backup.sh",
  );

/** @param {Status} status */
function warnings({ disk_low, drained, overloaded, nodes }) {
  const silent = nodes.filter((node) => !node.connected).length;
  const texts = [
    disk_low && "The disk is nearly full. Submissions are refused until there is room again.",
    silent > 0 && `${plural(silent, "node")} cannot be reached. Nothing starts there meanwhile.`,
    drained && "The daemon is drained, and starts nothing new. Resume it under Nodes.",
    overloaded && "There has long been more work than machine. Add room, or submit less.",
  ];
  return texts.flatMap((text) => (text ? h("p", { class: "note paused" }, text) : []));
}

/** @param {Queue} queue @param {Status} status */
function queueCard(queue, status) {
  const counts = status.queues[queue];
  const link = (/** @type {State} */ state) =>
    h("a", { class: `state ${state}`, href: href("tasks", { queue, state }) }, `${count(counts[state])} ${state}`);
  const others = UNFINISHED.filter((state) => state === "running" || (state !== "queued" && counts[state]));
  return card(
    capital(queue),
    muted(QUEUES[queue]),
    h(
      "div",
      { class: "card-body" },
      h(
        "a",
        { class: "figure", href: href("tasks", { queue, state: "queued" }) },
        h("b", {}, count(counts.queued)),
        " queued",
      ),
      stateBar(counts, UNFINISHED),
      h("div", { class: "legend" }, others.map(link)),
    ),
  );
}

/** @param {Status} status */
function machine(status) {
  const peak = status.nodes.find((node) => node.peak)?.peak;
  const backlog =
    status.tasks.queued > 0 && `The queued work would fill the budget for ${duration(status.backlog_seconds)}.`;
  return card(
    "Budgets",
    status.peak ? tag("peak", "paused") : tag("off-peak", "succeeded"),
    h(
      "div",
      { class: "card-body" },
      budgetMeters(status),
      muted(peak ? [cause(peak), ". "] : "Deferrable work may start. ", backlog),
    ),
  );
}

/** @param {Status} status */
function attention({ attention }) {
  /** @type {[keyof typeof attention, State, string, import("../lib/api.js").Query][]} */
  const kinds = [
    ["failed", "failed", "no retries left", { state: "failed" }],
    ["late", "paused", "out of tolerance", { late: true, state: UNFINISHED.join() }],
    ["blocked", "blocked", "by a dependency", { state: "blocked" }],
    ["held", "held", "until released", { state: "held" }],
  ];
  const tiles = kinds.map(([name, colour, meaning, query]) =>
    h(
      "a",
      { class: `tile ${attention[name] ? colour : "quiet"}`, href: href("tasks", query) },
      h("b", {}, count(attention[name])),
      h("span", {}, name),
      h("small", {}, meaning),
    ),
  );
  return card("Needs attention", null, h("div", { class: "tiles" }, tiles));
}

/** @param {string} name @param {string} state @param {TaskPage} page */
function taskCard(name, state, { tasks, counts }) {
  if (tasks.length === 0) return card(name, null, empty(`Nothing is ${name.toLowerCase()}`, null));
  const all = h("a", { href: href("tasks", { state }) }, `All ${count(total(counts))}`);
  return card(name, all, taskTable(tasks, ["task", "brief"]));
}
