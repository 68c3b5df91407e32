// The buttons that cancel, retry, hold and release a task or a job.

import { post } from "../lib/api.js";
import { plural, total } from "../lib/format.js";
import { UNFINISHED, UNSTARTED } from "../lib/states.js";
import { action } from "./actions.js";

/** @import { Job, State, Task } from "../../types.js" */

/** @type {{label: string, done: string, states: State[]}[]} */
const VERBS = [
  { label: "Retry", done: "Retried", states: ["failed", "cancelled"] },
  { label: "Release", done: "Released", states: ["held"] },
  { label: "Hold", done: "Held", states: ["queued", "waiting"] },
  { label: "Cancel", done: "Cancelled", states: [...UNFINISHED, "blocked"] },
];

/** @param {string} verb @param {number} id @param {object} [more] @returns {Promise<{tasks: number}>} */
const alter = (verb, id, more) => post(verb, { select: { ids: [id] }, ...more });

/** @param {number} id @param {number} size @param {(state: State) => boolean} has */
function verbs(id, size, has) {
  return VERBS.map(({ label, done, states }) => {
    const work = async () => {
      if (label === "Cancel" && size > 1 && !confirm(`Cancel every unfinished task of job ${id}?`))
        return "Nothing was cancelled";
      return `${done} ${plural((await alter(label.toLowerCase(), id)).tasks, "task")}`;
    };
    return states.some(has) && action(label, work);
  });
}

/** @param {Job} job */
export const jobActions = (job) => verbs(job.id, total(job.tasks), (state) => job.tasks[state] > 0);

/** @param {Task} task */
export const taskActions = (task) => [
  UNSTARTED.includes(task.state) && task.attempts.length === 0 && action("Run now", () => runNow(task)),
  verbs(task.id, 1, (state) => state === task.state),
];

/** Gives up the task's start time and the rest of its tolerance. It still needs its dependencies, and room. @param {Task} task */
async function runNow({ id, state }) {
  await alter("edit", id, { set: { at: "0s", within: "1m" } });
  if (state === "held") await alter("release", id);
  return `Task ${id} starts as soon as it can`;
}
