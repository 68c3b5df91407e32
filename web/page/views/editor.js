// Draw a job, see its plan, and save or submit it.

import { readJob, saveJob } from "../editor/files.js";
import { enableLinking } from "../editor/linking.js";
import { Session } from "../editor/session.js";
import { messageOf, post } from "../lib/api.js";
import { h, isTyping, render } from "../lib/dom.js";
import { clock, plural } from "../lib/format.js";
import { href } from "../lib/route.js";
import { action, report } from "../parts/actions.js";
import { button, empty, header, muted } from "../parts/basics.js";
import { planSummary } from "../parts/plan.js";

/** @import { JobSpec } from "../../types.js" */

/** @param {import("../lib/route.js").Visit} visit */
export function editor({ root, signal }) {
  const [top, hint] = [h("div", { class: "stack" }), h("div", { class: "hint" })];
  const session = new Session(() => {
    render(top, toolbar(session), h("div", { class: "legend verdict", role: "status" }, verdict(session)));
    render(hint, advice(session.draft.job.tasks.length));
  });
  session.canvas.element.append(hint);
  root.classList.add("fill");
  root.append(top, h("div", { class: "stage" }, session.canvas.element, session.panel));
  enableLinking(session);
  addEventListener("keydown", (event) => shortcut(event, session), { signal });
  session.show(null);
}

/** @param {Session} session */
function toolbar(session) {
  const { draft } = session;
  const open = (/** @type {JobSpec} */ job) => {
    session.change(() => (draft.open(job), null));
    session.canvas.camera.fit();
  };
  const choose = () => {
    const picker = h("input", { type: "file", accept: ".toml,.json,.jsonl" });
    picker.onchange = () =>
      report(async () => {
        const [file] = picker.files ?? [];
        open(await readJob(file));
        return `Opened ${file.name}`;
      });
    picker.click();
  };
  return header(
    "Editor",
    button("Add task", () => session.addTask(), { "aria-keyshortcuts": "n" }),
    button("Undo", () => session.undo(), { disabled: !draft.canUndo }),
    h("span", { class: "divider" }),
    button("New", () => open({ tasks: [] })),
    button("Open…", choose),
    action("Save as TOML", async () => `Saved ${await saveJob(draft.job)}`),
    action(draft.job.schedule ? "Submit schedule" : "Submit", () => submit(session), { primary: true }),
  );
}

/** @param {Session} session */
async function submit(session) {
  try {
    /** @type {{id?: number, name?: string}} */
    const { id, name } = await post("jobs", session.draft.job);
    location.hash = href(id ? `jobs/${id}` : "schedules");
    return id ? `Submitted job ${id}` : `Scheduled ${name}`;
  } catch (error) {
    session.blame(error);
    throw error;
  }
}

/** @param {Session} session */
function verdict({ verdict: { plan, cpus = 0, fault } }) {
  if (fault) return h("span", { class: "fault" }, messageOf(fault));
  if (!plan) return muted("Waves and finish time appear here as you draw.");
  const finish = clock(Date.now() + plan.makespan_seconds * 1000);
  return [planSummary(plan), muted(`done by ${finish} if it had all ${plural(cpus, "CPU")} from now`)];
}

/** @param {number} tasks */
function advice(tasks) {
  if (tasks === 0) return empty("Draw a job", "Add a task (press N), or open a job file.");
  return h("p", {}, "Drag from a task's dot to the task that must wait for it. Drag an arrow away to remove it.");
}

/** @param {KeyboardEvent} event @param {Session} session */
function shortcut(event, session) {
  if (isTyping(event)) return;
  const chord = event.ctrlKey || event.metaKey;
  if (chord && event.key === "z") session.undo();
  else if (!chord && event.key === "n") session.addTask();
  else if (event.key === "Delete" || event.key === "Backspace") session.removeSelected();
  else return;
  event.preventDefault();
}
