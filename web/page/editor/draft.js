// The job that is being edited. It is a job document throughout, so fields that the editor has no place for survive.

import { upstream } from "../graph/topology.js";
import { commandLine } from "../lib/format.js";

/** @import { Edge } from "../graph/topology.js" */
/** @import { JobSpec, Reference, TaskSpec } from "../../types.js" */

const LISTS = /** @type {const} */ (["after", "after_any"]);
const UNDO_STEPS = 100;

export class Draft {
  /** @type {string[]} */
  #past = [];

  /** @param {JobSpec} job */
  constructor(job) {
    this.job = job;
  }

  get canUndo() {
    return this.#past.length > 0;
  }

  /** Marks the state that `undo` returns to. */
  checkpoint() {
    this.#past = [...this.#past.slice(-UNDO_STEPS), JSON.stringify(this.job)];
  }

  undo() {
    const last = this.#past.pop();
    if (last) this.job = JSON.parse(last);
  }

  /** Dependencies in the defaults move into the tasks, where they can be drawn and changed. @param {JobSpec} job */
  open(job) {
    for (const list of LISTS) {
      const shared = job.defaults?.[list];
      if (shared) for (const task of job.tasks) task[list] ??= [...shared];
      delete job.defaults?.[list];
    }
    this.job = job;
  }

  /** @param {number} index */
  label(index) {
    const { name, command } = this.job.tasks[index];
    return name ?? (commandLine(command) || "unnamed");
  }

  /** @returns {Edge[]} */
  edges() {
    /** @type {Map<Reference | undefined, number>} */
    const indexes = new Map(this.job.tasks.map((task, index) => [task.name, index]));
    return this.job.tasks.flatMap((task, to) =>
      LISTS.flatMap((list) =>
        (task[list] ?? []).flatMap((name) => {
          const from = indexes.get(name);
          return from === undefined ? [] : { from, to, any: list === "after_any" };
        }),
      ),
    );
  }

  /** The tasks that cannot be made to depend on this one. @param {number} index */
  upstream(index) {
    return upstream(this.job.tasks.length, this.edges(), index);
  }

  /** Returns the new task's index. */
  add() {
    return this.job.tasks.push({ name: this.#freeName() }) - 1;
  }

  /** @param {number} index */
  remove(index) {
    const [{ name }] = this.job.tasks.splice(index, 1);
    if (name !== undefined && !this.#has(name)) for (const task of this.job.tasks) rewrite(task, name, []);
  }

  /** Throws if the name cannot stand for this task alone. @param {number} index @param {string} name */
  rename(index, name) {
    const old = this.job.tasks[index].name;
    if (name === old) return;
    if (!name) throw new Error("A task needs a name for others to depend on it.");
    if (this.#has(name)) throw new Error(`Another task is named “${name}”.`);
    this.job.tasks[index].name = name;
    if (old !== undefined) for (const task of this.job.tasks) rewrite(task, old, [name]);
  }

  /** Throws if the dependency would close a cycle. @param {Edge} edge */
  link({ from, to, any }) {
    if (this.upstream(from).has(to)) throw new Error(this.cycle(from, to));
    const name = (this.job.tasks[from].name ??= this.#freeName());
    this.unlink(to, name);
    (this.job.tasks[to][any ? "after_any" : "after"] ??= []).push(name);
  }

  /** @param {number} index @param {Reference | undefined} dependency */
  unlink(index, dependency) {
    rewrite(this.job.tasks[index], dependency, []);
  }

  /** Why `to` cannot depend on `from`. @param {number} from @param {number} to */
  cycle(from, to) {
    if (from === to) return "A task cannot depend on itself.";
    return `That would make a cycle: “${this.label(from)}” already depends on “${this.label(to)}”.`;
  }

  /** @param {string} name */
  #has(name) {
    return this.job.tasks.some((task) => task.name === name);
  }

  #freeName() {
    let number = this.job.tasks.length + 1;
    while (this.#has(`task-${number}`)) number++;
    return `task-${number}`;
  }
}

/** Puts `others` in the place of one of the task's dependencies. @param {TaskSpec} task @param {Reference | undefined} old @param {string[]} others */
function rewrite(task, old, others) {
  for (const list of LISTS) {
    task[list] = task[list]?.flatMap((dependency) => (dependency === old ? others : dependency));
    if (!task[list]?.length) delete task[list];
  }
}
