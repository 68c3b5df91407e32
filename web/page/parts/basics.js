// The small pieces that every view is made of.

import { h } from "../lib/dom.js";
import { clock, count, relative, size, total } from "../lib/format.js";
import { href } from "../lib/route.js";
import { STATES } from "../lib/states.js";

/** @import { Child, Children, Handler, Props } from "../lib/dom.js" */
/** @import { Budgets, Counts, State } from "../../types.js" */

/** @param {Child} title @param {Children} tools */
export const header = (title, ...tools) => h("header", {}, h("h1", {}, title), h("div", { class: "tools" }, tools));

/** @param {Child} title @param {Child} aside @param {Children} content */
export const card = (title, aside, ...content) =>
  h("section", { class: "card" }, h("div", { class: "card-head" }, h("h2", {}, title), aside), content);

/** @param {string} title @param {Child} advice @param {string} [example] A command to try. */
export const empty = (title, advice, example) =>
  h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, advice), example && h("code", {}, example));

/** @param {string} label @param {Handler} onclick @param {Props} [props] */
export const button = (label, onclick, props) => h("button", { type: "button", onclick, ...props }, label);

/** A button that is on or off. @param {string} label @param {boolean} on @param {Handler} onclick @param {Props} [props] */
export const chip = (label, on, onclick, props) =>
  button(label, onclick, { class: "chip", "aria-pressed": String(on), ...props });

/** @param {Children} text */
export const muted = (...text) => h("span", { class: "muted" }, text);

/** @param {State} name */
export const state = (name) => h("span", { class: `state ${name}` }, name);

/** @param {string} text @param {State} [colour] */
export const tag = (text, colour = "waiting") => h("span", { class: `tag ${colour}` }, text);

/** @param {number} id @param {Child} [text] */
export const taskLink = (id, text = `task ${id}`) => h("a", { href: href(`tasks/${id}`) }, text);

/** @param {number[]} ids */
export const taskLinks = (ids) => ids.map((id, index) => [index ? ", " : "", taskLink(id, id)]);

/** @param {number} id @param {Child} [text] */
export const jobLink = (id, text = `job ${id}`) => h("a", { href: href(`jobs/${id}`) }, text);

/** @param {string} time */
export const when = (time) => h("time", { datetime: time, title: clock(time, { seconds: true }) }, relative(time));

/** Pairs of a label and a value; those without a value are left out. @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    {},
    pairs.map(([label, value]) => (value ? [h("dt", {}, label), h("dd", {}, value)] : null)),
  );

/**
 * A column is its heading, its width (none: it shares the rest) and what fills its cell.
 * @template Row
 * @param {Row[]} rows @param {(row: Row) => string | number} key @param {[string, string, (row: Row) => Child][]} columns
 */
export function table(rows, key, columns) {
  const head = columns.map(([name, width]) => h("th", { style: { width } }, name));
  const line = (/** @type {Row} */ row) =>
    h(
      "tr",
      { "data-key": key(row) },
      columns.map(([, width, content]) => cell(content(row), !width)),
    );
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows.map(line)));
}

/** @param {Child} content @param {boolean} mayBeCut */
function cell(content, mayBeCut) {
  const element = h("td", {}, content);
  if (mayBeCut)
    element.title = [...element.childNodes]
      .map((node) => node.textContent)
      .join("\n")
      .trim();
  return element;
}

/** One bar, shared out among the states. @param {Counts} counts @param {State[]} [states] */
export function stateBar(counts, states = STATES) {
  const present = states.filter((name) => counts[name]);
  const label = present.map((name) => `${count(counts[name])} ${name}`).join(", ") || "no tasks";
  const part = (/** @type {State} */ name) => h("i", { class: name, style: { flexGrow: String(counts[name]) } });
  return h("div", { class: "bar", role: "img", title: label }, present.map(part));
}

/** @param {Counts} counts */
export const progress = (counts) =>
  h("div", { class: "progress" }, stateBar(counts), muted(`${count(counts.succeeded)} / ${count(total(counts))}`));

/** @param {string} name @param {number} reserved @param {number} budget @param {(amount: number) => string} [format] */
export function meter(name, reserved, budget, format = count) {
  const width = `${budget ? Math.min(100, (reserved / budget) * 100) : 0}%`;
  return h(
    "div",
    { class: "meter" },
    h("div", {}, muted(name), h("span", {}, h("b", {}, format(reserved)), muted(` of ${format(budget)} reserved`))),
    h("div", { class: "bar" }, h("i", { class: "running", style: { width } })),
  );
}

/** @param {Budgets} of */
export const budgetMeters = (of) => [
  meter("CPUs", of.cpus_reserved, of.cpus_budget),
  meter("Memory", of.memory_reserved_bytes, of.memory_budget_bytes, size),
];
