// Fits a name into a node.

import { NODE } from "./layout.js";

const ROOM = NODE.width - 16;
/** No node has room for more, however narrow they are. */
const MOST_CHARACTERS = 32;

const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
ruler.font = `500 12px ${getComputedStyle(document.body).fontFamily}`;

/** @type {Map<string, string>} */
const fitted = new Map();

/** @param {string} name */
export function label(name) {
  const text = fitted.get(name) ?? fit(name);
  fitted.set(name, text);
  return text;
}

/** A qualified name loses its qualifiers first, and any name its middle: long names tend to differ at their end. @param {string} name */
function fit(name) {
  const fits = (/** @type {string} */ text) => text.length <= MOST_CHARACTERS && ruler.measureText(text).width <= ROOM;
  if (fits(name)) return name;
  const last = name.slice(Math.max(name.lastIndexOf("."), name.lastIndexOf("/")) + 1);
  const whole = name.includes(" ") || last.length < 6 ? name : last;
  let text = whole;
  for (let kept = Math.min(whole.length, MOST_CHARACTERS) - 1; kept > 2 && !fits(text); kept--) {
    const tail = Math.ceil(kept / 3);
    text = `${whole.slice(0, kept - tail)}…${whole.slice(-tail)}`;
  }
  return text;
}
