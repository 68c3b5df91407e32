// An attempt's output, as it is written.

import { call, messageOf, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";

/** How many characters of its end are shown. */
const KEPT = 200_000;
const PAINT_EVERY = 100;
// eslint-disable-next-line no-control-regex -- colours and cursor movements mean nothing outside a terminal
const ESCAPES = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** @param {number} task @param {number} attempt @param {boolean} [follow] */
export const logPath = (task, attempt, follow) => withQuery(`tasks/${task}/log`, { attempt, follow });

export class Log {
  element = h("pre", { class: "log", tabindex: 0, "aria-label": "Log" });
  #path = "";
  #reading = new AbortController();
  #following = false;
  #closed;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.#closed = signal;
    // A browser has six connections for all its tabs, so a hidden one gives its stream up until it is shown again.
    const rest = () => {
      if (!document.hidden || !this.#following) return;
      this.#reading.abort();
      this.#path = "";
    };
    document.addEventListener("visibilitychange", rest, { signal });
  }

  /** Follows this attempt, unless it does already. A stream that broke is opened again. @param {number} task @param {number} attempt */
  show(task, attempt) {
    const path = logPath(task, attempt, true);
    if (path === this.#path) return;
    this.#path = path;
    this.#following = true;
    this.#reading.abort();
    this.#reading = new AbortController();
    const signal = AbortSignal.any([this.#closed, this.#reading.signal]);
    this.#paint("");
    this.#read(path, signal).catch((error) => {
      if (signal.aborted) return;
      this.#path = "";
      this.element.append(h("span", { class: "muted" }, `\nThe log broke off: ${messageOf(error)}`));
    });
  }

  /** @param {string} path @param {AbortSignal} signal */
  async #read(path, signal) {
    const { body } = await call(path, { signal });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    let text = "";
    let timer;
    const paint = () => {
      timer = undefined;
      if (!signal.aborted) this.#paint(text);
    };
    for (let chunk; (chunk = await reader?.read())?.value !== undefined;) {
      text = (text + chunk?.value).slice(-KEPT);
      timer ??= setTimeout(paint, PAINT_EVERY);
    }
    this.#following = false;
  }

  /** @param {string} text */
  #paint(text) {
    const log = this.element;
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
    const cut = text.length === KEPT ? "[Only the end is shown. Download the log for the rest.]\n" : "";
    log.textContent = cut + text.replace(ESCAPES, "");
    if (atEnd) log.scrollTop = log.scrollHeight;
  }
}
