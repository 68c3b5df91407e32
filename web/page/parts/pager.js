import { h } from "../lib/dom.js";
import { refresh } from "../lib/live.js";
import { button } from "./basics.js";

/** Walks a list that the daemon hands out a page at a time, the newest first. */
export class Pager {
  /** The cursors of the pages walked, the shown one last. @type {string[]} */
  #trail = [];

  get cursor() {
    return this.#trail.at(-1);
  }

  reset() {
    this.#trail = [];
  }

  /** @param {string | null} next @param {import("../lib/dom.js").Child} [summary] */
  controls(next, summary) {
    const depth = this.#trail.length;
    const go = (/** @type {string[]} */ trail) => () => {
      this.#trail = trail;
      refresh();
    };
    return h(
      "div",
      { class: "pager" },
      h("span", { class: "muted" }, summary),
      button("Newer", go(this.#trail.slice(0, -1)), { disabled: depth === 0 }),
      button("Older", go([...this.#trail, next ?? ""]), { disabled: !next }),
    );
  }
}
