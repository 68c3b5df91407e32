import { h } from "../lib/dom.js";
import { commandLine, runTime, title } from "../lib/format.js";
import { UNSTARTED } from "../lib/states.js";
import { jobLink, muted, state, table, tag, taskLink, when } from "./basics.js";
import { cause, outcome } from "./reason.js";

/** @import { Task } from "../../types.js" */

/** @satisfies {Record<string, [string, string, (task: Task) => import("../lib/dom.js").Child]>} */
const COLUMNS = {
  id: ["Id", "5.5rem", (task) => muted(task.id)],
  task: ["Task", "", (task) => [taskLink(task.id, title(task)), task.name && h("code", {}, commandLine(task.command))]],
  state: ["State", "9.5rem", (task) => [state(task.state), task.late && tag("late", "paused")]],
  detail: ["Detail", "", (task) => muted(detail(task))],
  brief: ["Detail", "40%", (task) => muted(detail(task))],
  queue: ["Queue", "6.5rem", (task) => task.queue],
  job: ["Job", "5.5rem", (task) => task.job && jobLink(task.job, task.job)],
  owner: ["Owner", "6.5rem", (task) => task.owner],
  startBy: ["Start by", "7.5rem", (task) => task.start_by && UNSTARTED.includes(task.state) && when(task.start_by)],
  submitted: ["Submitted", "7.5rem", (task) => muted(when(task.submitted_at))],
};

/** @param {Task[]} tasks @param {(keyof typeof COLUMNS)[]} columns */
export const taskTable = (tasks, columns) =>
  table(
    tasks,
    (task) => task.id,
    columns.map((name) => COLUMNS[name]),
  );

/** Why it waits, how long it has run, or how it ended. @param {Task} task */
function detail({ reason, attempts }) {
  const last = attempts.at(-1);
  if (reason || !last) return reason && cause(reason);
  const ran = runTime(last);
  if (!last.outcome) return `Running for ${ran}`;
  if (last.outcome === "spawn") return last.message ?? outcome(last);
  return last.outcome === "success" ? `Took ${ran}` : `${outcome(last)} after ${ran}`;
}
