// Builds elements, and brings the page up to date with new ones. A string is always text, never markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {(event: any) => unknown} Handler */
/** @typedef {Record<string, string | number | boolean | null | undefined | Handler | Record<string, string>>} Props */

/** @type {WeakMap<Node, Record<string, Handler>>} */
const handlers = new WeakMap();

/**
 * An HTML element. Props are attributes, but for functions (`onclick`) and `style`, which takes an object.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Props} [props] @param {Children} children
 */
export const h = (tag, props = {}, ...children) => fill(document.createElement(tag), props, children);

/**
 * An SVG element.
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag @param {Props} [props] @param {Children} children
 */
export const svg = (tag, props = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), props, children);

/**
 * Makes `parent` show `children`, reusing the elements that it has, so that focus, selection and scrolling survive.
 * An element is reused only for one with the same tag and `data-key`.
 * @param {Element} parent @param {Children} children
 */
export function render(parent, ...children) {
  const wanted = nodes(children);
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.append(node);
    else if (reusable(old, node)) update(old, node);
    else old.replaceWith(node);
  });
  for (const old of present.slice(wanted.length)) old.remove();
}

/** Whether a key is meant for a field, and so is no shortcut. @param {KeyboardEvent} event */
export const isTyping = ({ target }) => target instanceof Element && target.matches("input, textarea, select");

/** @template {HTMLElement | SVGElement} E @param {E} element @param {Props} props @param {Children} children */
function fill(element, props, children) {
  /** @type {Record<string, Handler>} */
  const own = {};
  for (const [name, value] of Object.entries(props)) {
    if (typeof value === "function") own[name] = value;
    else if (value === false || value == null) continue;
    else if (typeof value === "object") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  handlers.set(Object.assign(element, own), own);
  for (const node of nodes(children)) element.append(node);
  return element;
}

/** A missing child keeps its place, so that its siblings keep theirs. @param {Children} children @returns {Node[]} */
function nodes(children) {
  return children.flatMap((child) => {
    if (Array.isArray(child)) return nodes(child);
    return child instanceof Node ? child : new Text(child === false ? "" : String(child ?? ""));
  });
}

/** @param {Node} old @param {Node} fresh */
function reusable(old, fresh) {
  const key = (/** @type {Node} */ node) => (node instanceof Element ? node.getAttribute("data-key") : null);
  return old.nodeName === fresh.nodeName && key(old) === key(fresh);
}

/** @param {Node} old @param {Node} fresh */
function update(old, fresh) {
  if (!(old instanceof HTMLElement || old instanceof SVGElement) || !(fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The content security policy forbids setting this one as an attribute.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name in handlers.get(old)) Object.assign(old, { [name]: null });
  const own = handlers.get(fresh) ?? {};
  handlers.set(Object.assign(old, own), own);
  render(old, [...fresh.childNodes]);
}
