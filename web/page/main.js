// Opens the view that the address names.

import { h } from "./lib/dom.js";
import { refresh } from "./lib/live.js";
import { currentRoute } from "./lib/route.js";
import { startShell } from "./shell.js";
import { editor } from "./views/editor.js";
import { events } from "./views/events.js";
import { job } from "./views/job.js";
import { jobs } from "./views/jobs.js";
import { nodes } from "./views/nodes.js";
import { overview } from "./views/overview.js";
import { schedules } from "./views/schedules.js";
import { task } from "./views/task.js";
import { tasks } from "./views/tasks.js";
import { timeline } from "./views/timeline.js";

/** @type {import("./shell.js").Section[]} */
const SECTIONS = [
  { name: "overview", view: overview, icon: "M2 2h5v6H2zM9 2h5v3H9zM9 7h5v7H9zM2 10h5v4H2z" },
  { name: "timeline", view: timeline, icon: "M2 3.5h6M5 8h7M9 12.5h5" },
  { name: "tasks", view: tasks, detail: task, icon: "M2 4h1M6 4h8M2 8h1M6 8h8M2 12h1M6 12h8" },
  { name: "jobs", view: jobs, detail: job, icon: "M1.5 6h4v4h-4zM10.5 2h4v4h-4zM10.5 10h4v4h-4zM5.5 8l5-4M5.5 8l5 4" },
  { name: "editor", view: editor, icon: "M2.5 13.5l1-3.5 7.5-7.5 2.5 2.5-7.5 7.5zM9.5 4l2.5 2.5" },
  { name: "schedules", view: schedules, icon: "M8 2a6 6 0 100 12A6 6 0 008 2zM8 5v3l2 1.5" },
  { name: "events", view: events, icon: "M3 11.5h10L11.5 9V6a3.5 3.5 0 00-7 0v3zM7 14h2" },
  { name: "nodes", view: nodes, icon: "M2 2.5h12V7H2zM2 9h12v4.5H2zM4.5 4.75h1M4.5 11.25h1" },
];

const main = /** @type {HTMLElement} */ (document.getElementById("view"));
const markSection = startShell(SECTIONS);
let visit = new AbortController();

function open() {
  visit.abort();
  visit = new AbortController();
  const { view, id, query } = currentRoute();
  const section = SECTIONS.find(({ name }) => name === view) ?? SECTIONS[0];
  const root = h("div", { class: "view" });
  main.replaceChildren(root);
  main.focus();
  markSection(section);
  refresh();
  ((id && section.detail) || section.view)({ root, signal: visit.signal, id, query });
}

addEventListener("hashchange", open);
open();
