// Buttons that change something, and the word on how it went.

import { messageOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { refresh } from "../lib/live.js";
import { button } from "./basics.js";

/** @param {string} text @param {"succeeded" | "failed"} [colour] */
export function toast(text, colour = "succeeded") {
  const note = h("p", { class: `note ${colour}` }, text);
  document.getElementById("toasts")?.replaceChildren(note);
  setTimeout(() => note.remove(), colour === "failed" ? 10_000 : 3000);
}

/** Does `work`, and shows the message that it returns or the refusal that it meets. @param {() => Promise<string>} work */
export async function report(work) {
  try {
    toast(await work());
  } catch (error) {
    toast(messageOf(error), "failed");
  }
  refresh();
}

/** A button that ignores clicks until its work is done. @param {string} label @param {() => Promise<string>} work */
export const action = (label, work, { primary = false } = {}) =>
  button(
    label,
    async (/** @type {{currentTarget: HTMLElement}} */ { currentTarget }) => {
      if (busy.has(currentTarget)) return;
      busy.add(currentTarget);
      await report(work);
      busy.delete(currentTarget);
    },
    { class: primary && "primary", "data-key": label },
  );

/** @type {WeakSet<Element>} */
const busy = new WeakSet();
