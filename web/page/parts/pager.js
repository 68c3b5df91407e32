import { h } from "../lib/dom.js";
import { refresh } from "../lib/live.js";
import { button } from "./basics.js";

/** Walks a list that the daemon hands out a page at a time, the newest first. */
export class Pager {
  /** The cursors of the pages walked, the shown one last. */
  #trail = [""];

  get cursor() {
    return this.#trail.at(-1);
  }

  /** Goes on to this page, and forgets the present one. @param {string} cursor */
  skipTo(cursor) {
    this.#trail = [...this.#trail.slice(0, -1), cursor];
    refresh();
  }

  /** @param {string | null} next @param {import("../lib/dom.js").Child} [summary] */
  controls(next, summary) {
    const go = (/** @type {string[]} */ trail) => () => {
      this.#trail = trail;
      refresh();
    };
    return h(
      "div",
      { class: "pager" },
      h("span", { class: "muted" }, summary),
      button("Newer", go(this.#trail.slice(0, -1)), { disabled: this.#trail.length === 1 }),
      button("Older", go([...this.#trail, next ?? ""]), { disabled: !next }),
    );
  }
}
