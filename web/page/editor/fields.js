// The fields that the editor offers, and how each turns from text into a document's value and back.
// The daemon judges the values: what cannot be read here is passed on as text, for it to explain.

import { h } from "../lib/dom.js";
import { commandLine } from "../lib/format.js";

/** @typedef {{read: (text: string) => unknown, show: (value: any) => string}} Kind */
/** @typedef {{name: string, hint: string, kind: Kind, wide?: boolean}} Field */

/** @type {Kind} */
const TEXT = {
  read: (text) => text,
  show: (value) => (typeof value === "object" ? commandLine(value) : String(value)),
};
/** @type {Kind} */
const NUMBER = { read: (text) => (text.trim() && Number.isFinite(Number(text)) ? Number(text) : text), show: String };
/** @type {Kind} */
const BOOLEAN = { read: (text) => (/^(true|false)$/.test(text.trim()) ? text.trim() === "true" : text), show: String };
/** @type {Kind} */
const LIST = {
  read: (text) =>
    text
      .split(",")
      .map((item) => item.trim())
      .filter(Boolean),
  show: (list) => list.join(", "),
};

/** `a=1, b=2`, or a pair a line. @param {string} separator @param {Kind} kind @returns {Kind} */
const pairs = (separator, kind) => ({
  read: (text) => {
    const split = text
      .split(separator.charAt(0))
      .filter((pair) => pair.trim())
      .map((pair) => pair.split("="));
    return Object.fromEntries(split.map(([name, ...value]) => [name.trim(), kind.read(value.join("="))]));
  },
  show: (map) =>
    Object.entries(map)
      .map(([name, value]) => `${name}=${kind.show(value)}`)
      .join(separator),
});

/** @type {Field} */
export const COMMAND = { name: "command", hint: "runs in /bin/sh", kind: TEXT, wide: true };

/** @type {Field[]} */
export const TASK_FIELDS = [
  { name: "within", hint: "none, or like 4h", kind: TEXT },
  { name: "estimate", hint: "learned", kind: TEXT },
  { name: "cpus", hint: "learned", kind: NUMBER },
  { name: "memory", hint: "learned", kind: TEXT },
  { name: "cap", hint: "none", kind: TEXT },
  { name: "at", hint: "now", kind: TEXT },
  { name: "retries", hint: "0", kind: NUMBER },
  { name: "priority", hint: "0", kind: NUMBER },
  { name: "locks", hint: "none", kind: LIST },
  { name: "needs", hint: "none", kind: pairs(", ", NUMBER) },
  { name: "pausable", hint: "true or false", kind: BOOLEAN },
  { name: "restartable", hint: "false", kind: BOOLEAN },
  { name: "cwd", hint: "your home", kind: TEXT, wide: true },
  { name: "env", hint: "NAME=value, one a line", kind: pairs("\n", TEXT), wide: true },
];

/** @type {Field[]} */
export const JOB_FIELDS = [
  { name: "name", hint: "none", kind: TEXT },
  { name: "schedule", hint: "none: run once", kind: TEXT },
];

/**
 * @param {Field} field @param {Record<string, unknown>} spec What it edits.
 * @param {() => void} changed @param {Record<string, unknown>} [defaults] Shown where the field is empty.
 */
export function input({ name, hint, kind, wide }, spec, changed, defaults = {}) {
  const show = (/** @type {unknown} */ value) => (value === undefined ? "" : kind.show(value));
  const control = h(wide && name !== "cwd" ? "textarea" : "input", {
    name,
    placeholder: show(defaults[name]) || hint,
    spellcheck: "false",
    autocomplete: "off",
  });
  control.value = show(spec[name]);
  control.oninput = () => {
    if (control.value.trim()) spec[name] = kind.read(control.value);
    else delete spec[name];
    changed();
  };
  return h("label", { class: wide && "wide" }, h("span", {}, name), control);
}
