// The form beside the editor's graph: the chosen task's fields, or else the job's.

import { messageOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { button, muted } from "../parts/basics.js";
import { COMMAND, JOB_FIELDS, TASK_FIELDS, input } from "./fields.js";

/** @import { Session } from "./session.js" */

/** @param {Session} session */
export function inspector(session) {
  const index = session.canvas.selected;
  return index === null ? jobForm(session) : taskForm(session, index);
}

/** @param {Session} session */
function jobForm(session) {
  const { job } = session.draft;
  const defaults = (job.defaults ??= {});
  const typed = () => session.typed();
  return [
    h("h2", {}, "Job"),
    h(
      "div",
      { class: "form" },
      JOB_FIELDS.map((field) => input(field, job, typed)),
    ),
    h("h2", {}, "Defaults for its tasks"),
    h(
      "div",
      { class: "form" },
      TASK_FIELDS.map((field) => input(field, defaults, typed)),
    ),
  ];
}

/** @param {Session} session @param {number} index */
function taskForm(session, index) {
  const { tasks, defaults } = session.draft.job;
  const fields = [COMMAND, ...TASK_FIELDS].map((field) => input(field, tasks[index], () => session.typed(), defaults));
  return [
    h(
      "div",
      { class: "spread" },
      h("h2", {}, "Task"),
      button("Delete task", () => session.removeSelected()),
    ),
    h("div", { class: "form" }, nameInput(session, index), fields[0]),
    h("h2", {}, "Depends on"),
    dependencies(session, index),
    h("h2", {}, "Needs and limits"),
    h("div", { class: "form" }, fields.slice(1)),
  ];
}

/** @param {Session} session @param {number} index */
function nameInput(session, index) {
  const fault = h("small", { class: "fault", role: "alert" });
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    try {
      session.draft.rename(index, target.value.trim());
      fault.textContent = "";
      session.typed();
    } catch (error) {
      fault.textContent = messageOf(error);
    }
  };
  const control = h("input", {
    name: "name",
    value: session.draft.job.tasks[index].name,
    autocomplete: "off",
    oninput,
  });
  return h("label", { class: "wide" }, h("span", {}, "name"), control, fault);
}

/** All that dragging does can be done here, by keyboard. @param {Session} session @param {number} to */
function dependencies(session, to) {
  const { draft } = session;
  const { tasks } = draft.job;
  const row = (/** @type {string | number} */ reference, /** @type {boolean} */ any) => {
    const from = tasks.findIndex((task) => task.name === reference);
    const toggle = () => session.change(() => draft.link({ from, to, any: !any }));
    const title = "Whether it must succeed first, or any end will do";
    return h(
      "li",
      {},
      h("span", {}, reference),
      from < 0 ? muted("not in this job") : button(any ? "any end" : "success", toggle, { class: "chip", title }),
      button("×", () => session.change(() => draft.unlink(to, reference)), {
        class: "chip",
        "aria-label": `Remove the dependency on ${reference}`,
      }),
    );
  };
  const choice = h(
    "select",
    { "aria-label": "A task to depend on" },
    h("option", { value: "" }, "Choose a task"),
    tasks.map((_, from) => from !== to && h("option", { value: from }, draft.label(from))),
  );
  const add = () => choice.value && session.change(() => draft.link({ from: Number(choice.value), to }));
  return h(
    "ul",
    { class: "dependencies" },
    tasks[to].after?.map((reference) => row(reference, false)),
    tasks[to].after_any?.map((reference) => row(reference, true)),
    h("li", {}, choice, button("Add", add, { "aria-label": "Add the dependency" })),
  );
}
