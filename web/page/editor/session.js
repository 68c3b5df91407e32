// Keeps the editor's draft, graph, form and plan in step.

import { Canvas } from "../graph/canvas.js";
import { Refusal, get, messageOf, post } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { toast } from "../parts/actions.js";
import { Draft } from "./draft.js";
import { inspector } from "./inspector.js";

/** @import { Plan, Status } from "../../types.js" */

const STORAGE_KEY = "draft";
const TYPING_PAUSE = 200;

export class Session {
  draft = new Draft(JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? '{"tasks": []}'));
  canvas = new Canvas({ editable: true, onselect: () => this.#showForm() });
  panel = h("aside", { class: "panel narrow", "aria-label": "Fields" });
  /** The daemon's word on the draft: a plan for so many CPUs, or what is wrong. @type {{plan?: Plan, cpus?: number, fault?: unknown}} */
  verdict = {};
  #edition = 0;
  #updated;

  /** @param {() => void} updated Called whenever the draft or the verdict has changed. */
  constructor(updated) {
    this.#updated = updated;
    // What is typed into one field is one step to undo.
    let editing = /** @type {EventTarget | null} */ (null);
    this.panel.addEventListener("beforeinput", ({ target }) => {
      if (target !== editing) this.draft.checkpoint();
      editing = target;
    });
  }

  /** Shows the draft as it is. @param {number | null} selected */
  show(selected) {
    this.verdict = { ...this.verdict, fault: undefined };
    this.#draw(selected);
    this.#showForm();
    this.#replan();
  }

  /** One step that can be undone. If it throws, nothing changes. @param {() => number | null | void} edit May return the task to choose. */
  change(edit) {
    this.draft.checkpoint();
    let selected = this.canvas.selected;
    try {
      const chosen = edit();
      if (chosen !== undefined) selected = chosen;
    } catch (error) {
      this.draft.undo();
      toast(messageOf(error), "failed");
    }
    this.show(selected);
  }

  /** A field has changed the draft. The form stays as it is, under the user's hands. */
  typed() {
    this.#replan();
  }

  addTask() {
    this.change(() => this.draft.add());
    this.canvas.select(this.canvas.selected);
    const name = this.panel.querySelector("input");
    name?.focus();
    name?.select();
  }

  removeSelected() {
    const { selected } = this.canvas;
    if (selected !== null) this.change(() => (this.draft.remove(selected), null));
  }

  undo() {
    this.draft.undo();
    this.show(null);
  }

  /** Shows what the daemon found wrong, and goes to the task at fault. @param {unknown} fault */
  blame(fault) {
    this.#edition++;
    this.verdict = { fault };
    this.#draw();
    if (this.#culprit !== null) this.canvas.select(this.#culprit);
  }

  get #culprit() {
    return this.verdict.fault instanceof Refusal ? this.verdict.fault.taskIndex : null;
  }

  /** @param {number | null} [selected] */
  #draw(selected) {
    const { job } = this.draft;
    const nodes = job.tasks.map((task, index) => {
      const complete = task.command ?? job.defaults?.command;
      const style = index === this.#culprit ? "failed" : complete ? "draft" : "draft incomplete";
      const critical = this.verdict.plan?.tasks[index]?.critical;
      return { name: this.draft.label(index), style, critical, note: complete ? undefined : "has no command yet" };
    });
    this.canvas.draw({ nodes, edges: this.draft.edges() }, selected);
    this.#updated();
  }

  #showForm() {
    const hadFocus = this.panel.contains(document.activeElement);
    this.panel.replaceChildren();
    render(this.panel, inspector(this));
    if (hadFocus) (this.panel.querySelector("select") ?? this.canvas.frame).focus();
  }

  async #replan() {
    const edition = ++this.#edition;
    this.#keep();
    await new Promise((resolve) => setTimeout(resolve, TYPING_PAUSE));
    if (edition !== this.#edition) return;
    this.#draw();
    const verdict = await judge(this.draft.job).catch((fault) => ({ fault }));
    if (edition !== this.#edition) return;
    this.verdict = verdict;
    this.#draw();
  }

  #keep() {
    try {
      sessionStorage.setItem(STORAGE_KEY, JSON.stringify(this.draft.job));
    } catch {
      toast("This job is too large for the browser to keep. Save it before you leave the editor.", "failed");
    }
  }
}

/** A task that has no command yet is planned with a stand-in, so that a graph can be drawn first. @param {import("../../types.js").JobSpec} job */
async function judge({ defaults, tasks }) {
  if (tasks.length === 0) return {};
  /** @type {Status} */
  const { cpus_budget: cpus } = await get("status");
  /** @type {Plan} */
  const plan = await post(`plan?cpus=${cpus}`, { defaults: { command: "no command yet", ...defaults }, tasks });
  return { plan, cpus };
}
