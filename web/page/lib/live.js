// Keeps views up to date. Nothing is asked of the daemon while the page is hidden.

import { isOutage, messageOf } from "./api.js";
import { h, render } from "./dom.js";

const SHORTEST_PAUSE = 1000;
/** A view rests this many times as long as its last load took, so that a slow answer is asked for seldom. */
const REST = 5;

const bell = new EventTarget();

/** Has every view load again now. */
export const refresh = () => bell.dispatchEvent(new Event("ring"));

document.addEventListener("visibilitychange", refresh);

/** Runs `step` again and again, until `signal` ends it. @param {AbortSignal} signal @param {() => Promise<void>} step */
export async function poll(signal, step) {
  while (!signal.aborted) {
    let wake = () => {};
    const woken = new Promise((resolve) => (wake = () => resolve(null)));
    bell.addEventListener("ring", wake);
    let timer;
    if (!document.hidden) {
      const started = performance.now();
      await step();
      timer = setTimeout(wake, Math.max(SHORTEST_PAUSE, REST * (performance.now() - started)));
    }
    await woken;
    clearTimeout(timer);
    bell.removeEventListener("ring", wake);
  }
}

/**
 * Keeps `root` showing what `load` builds. In an outage, which the banner reports, it keeps what it has.
 * @param {Element} root @param {AbortSignal} signal @param {() => Promise<import("./dom.js").Child>} load
 */
export function live(root, signal, load) {
  poll(signal, async () => {
    try {
      const content = await load();
      if (!signal.aborted) render(root, content);
    } catch (error) {
      if (!signal.aborted && !isOutage(error)) render(root, h("p", { class: "note failed" }, messageOf(error)));
    }
  });
}
