// All about one task: its own view shows it, and so does the panel beside a job's graph.

import { get } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { clock, commandLine, duration, runTime, size, title } from "../lib/format.js";
import { live, refresh } from "../lib/live.js";
import { stateAfter } from "../lib/states.js";
import { taskActions } from "./orders.js";
import { card, chip, facts, header, jobLink, muted, state, table, tag, taskLinks } from "./basics.js";
import { Log, logPath } from "./log.js";
import { cause, outcome, outlook } from "./reason.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Attempt, Task } from "../../types.js" */

const LISTED_DEPENDENCIES = 20;

/** @param {Element} root @param {AbortSignal} signal @param {number} id */
export function showTask(root, signal, id) {
  const log = new Log(signal);
  /** The attempt whose log was asked for; otherwise the latest is shown. @type {number | undefined} */
  let chosen;
  const choose = (/** @type {number} */ number) => {
    chosen = number;
    refresh();
  };
  // The log stays out of what is drawn anew, since moving it would lose its scroll position.
  const [top, logHead, bottom] = [
    h("div", { class: "stack" }),
    h("div", { class: "card-head" }),
    h("div", { class: "stack" }),
  ];
  const logCard = h("section", { class: "card", hidden: true }, logHead, log.element);
  root.replaceChildren(top, logCard, bottom);

  live(top, signal, async () => {
    /** @type {Task} */
    const task = await get(`tasks/${id}`);
    const shown = chosen ?? task.attempts.at(-1)?.number;
    logCard.hidden = !shown;
    if (shown) {
      log.show(id, shown);
      const download = h("a", { href: `v1/${logPath(id, shown)}`, download: `${id}.${shown}.log` }, "Download");
      render(logHead, h("h2", {}, `Log of attempt ${shown}`), download);
    }
    render(
      bottom,
      task.attempts.length > 0 && card("Attempts", null, attempts(task, shown, choose)),
      card("Details", null, details(task)),
    );
    return [
      header([title(task), muted(` #${id}`)], state(task.state), task.late && tag("late", "paused"), taskActions(task)),
      task.reason && h("p", { class: `note ${task.state}` }, h("strong", {}, cause(task.reason), ". "), outlook(task)),
      task.command && h("pre", { class: "command" }, commandLine(task.command)),
    ];
  });
}

/** @param {Task} task @param {number | undefined} shown @param {(number: number) => void} choose */
function attempts(task, shown, choose) {
  const colour = (/** @type {Attempt} */ { outcome }) => (outcome ? stateAfter(outcome) : "running");
  const pick = (/** @type {Attempt} */ { number }) =>
    chip(String(number), number === shown, () => choose(number), { "aria-label": `Log of attempt ${number}` });
  return table(task.attempts.toReversed(), (attempt) => attempt.number, [
    ["#", "3.8rem", pick],
    [
      "Outcome",
      "",
      (it) => [
        h("span", { class: `state ${colour(it)}` }, outcome(it)),
        it.message && h("p", { class: "muted wrap" }, it.message),
        it.before_edit &&
          h("p", { class: "muted wrap" }, `Before an edit, it ran ${commandLine(it.before_edit.command)}`),
      ],
    ],
    ["Started", "9rem", (it) => clock(it.started_at, { seconds: true })],
    ["Ran", "5.5rem", runTime],
    ["CPU time", "6rem", (it) => it.cpu_seconds != null && duration(it.cpu_seconds)],
    ["Peak memory", "7.5rem", (it) => it.peak_memory_bytes != null && size(it.peak_memory_bytes)],
    ["Node", "9rem", (it) => it.node],
  ]);
}

/** @param {Task} task */
function details(task) {
  const fields = Object.entries(task.spec).filter(([name]) => name !== "name" && name !== "command");
  return facts([
    ["queue", task.queue],
    ["owner", task.owner],
    ["job", task.job && jobLink(task.job, task.job)],
    ["submitted", clock(task.submitted_at, { seconds: true })],
    ["start by", task.start_by && clock(task.start_by, { seconds: true })],
    ...fields.map(([name, value]) => /** @type {[string, Child]} */ ([name, fieldValue(name, value)])),
  ]);
}

/** @param {string} name @param {unknown} value */
function fieldValue(name, value) {
  if (name === "at") return clock(String(value), { seconds: true });
  if (name === "umask") return Number(value).toString(8).padStart(3, "0");
  if (!Array.isArray(value)) return typeof value === "object" ? JSON.stringify(value) : String(value);
  if (!name.startsWith("after")) return value.join(", ");
  const listed = taskLinks(value.slice(0, LISTED_DEPENDENCIES));
  return [listed, value.length > listed.length && ` and ${value.length - listed.length} more`];
}
