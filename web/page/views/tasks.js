// Tasks, a page at a time. The daemon filters and searches, so the size of the queue does not matter here.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural, total } from "../lib/format.js";
import { live, refresh } from "../lib/live.js";
import { href, remember } from "../lib/route.js";
import { QUEUES, STATES } from "../lib/states.js";
import { chip, empty, header } from "../parts/basics.js";
import { Pager } from "../parts/pager.js";
import { taskTable } from "../parts/task-table.js";

/** @import { Counts, TaskPage } from "../../types.js" */

const PAGE = 50;

/** @param {import("../lib/route.js").Visit} visit */
export function tasks({ root, signal, query }) {
  const { state = "", queue = "", job = "", late = "", search = "" } = query;
  const filter = { state, queue, job, late, search };
  let pager = new Pager();
  const change = (/** @type {Partial<typeof filter>} */ parts) => {
    remember(href("tasks", Object.assign(filter, parts)));
    pager = new Pager();
    refresh();
  };
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => change({ search: target.value });
  const label = "Search names and commands";
  const list = h("div", { class: "stack" });
  root.append(
    header("Tasks", h("input", { type: "search", placeholder: label, "aria-label": label, value: search, oninput })),
    list,
  );

  live(list, signal, async () => {
    const { queue, job, late } = filter;
    const asked = pager;
    /** @type {[TaskPage, TaskPage]} */
    const [page, anyState] = await Promise.all([
      get("tasks", { ...filter, cursor: asked.cursor, reverse: true, limit: PAGE }),
      get("tasks", { queue, job, late, limit: 1 }),
    ]);
    const found = page.tasks.length > 0;
    // The daemon searches a bounded stretch for each call.
    if (!found && page.next) asked.skipTo(page.next);
    return [
      filters(filter, anyState.counts, change),
      h(
        "section",
        { class: "card" },
        found
          ? taskTable(page.tasks, ["id", "task", "state", "detail", "queue", "job", "owner", "startBy", "submitted"])
          : nothing(Object.values(filter).some(Boolean), page.next),
        pager.controls(page.next, `${filter.search ? "Searching among " : ""}${plural(total(page.counts), "task")}`),
      ),
    ];
  });
}

/** @param {boolean} filtered @param {string | null} next */
function nothing(filtered, next) {
  if (next) return empty("Searching…", `No match down to task ${next}. A filter makes it quicker.`);
  if (filtered) return empty("No task matches", "Try fewer filters.");
  return empty(
    "No tasks yet",
    "They appear here as soon as they are submitted.",
    "duly add --within 4h -- ./backup.sh",
  );
}

/** @param {Record<string, string>} filter @param {Counts} counts @param {(parts: Record<string, string>) => void} change */
function filters(filter, counts, change) {
  /** A chip that adds `value` to the filter's list, or takes it out. @param {string} name @param {string} value @param {string} label */
  const option = (name, value, label, style = "") => {
    const chosen = filter[name].split(",").filter(Boolean);
    const on = chosen.includes(value);
    const toggled = on ? chosen.filter((other) => other !== value) : [...chosen, value];
    return chip(label, on, () => change({ [name]: toggled.join() }), { class: `chip ${style}` });
  };
  return h(
    "div",
    { class: "filters" },
    h(
      "div",
      {},
      STATES.map((state) => option("state", state, `${state} ${count(counts[state])}`, `state ${state}`)),
    ),
    h(
      "div",
      {},
      Object.keys(QUEUES).map((queue) => option("queue", queue, queue)),
      option("late", "true", "late"),
      filter.job && option("job", filter.job, `job ${filter.job}`),
    ),
  );
}
