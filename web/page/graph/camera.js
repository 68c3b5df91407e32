// Panning and zooming.

/** @import { Point } from "./layout.js" */

const MARGIN = 36;
const [FARTHEST, NEAREST, LARGEST_FIT] = [0.02, 2.5, 1.2];
const READABLE = 0.6;
/** Further away than this, labels are specks, and only slow the drawing down. */
const LEGIBLE = 0.3;

export class Camera {
  #frame;
  #scene;
  #view = { x: 0, y: 0, scale: 1 };
  #size = { width: 0, height: 0 };
  /** Until the user moves it, the camera keeps the whole scene in view. */
  #fitting = true;

  /** @param {SVGSVGElement} frame @param {SVGGElement} scene */
  constructor(frame, scene) {
    this.#frame = frame;
    this.#scene = scene;
    new ResizeObserver(() => this.resize(this.#size)).observe(frame);
    frame.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY / (event.ctrlKey ? 100 : 500)), this.#inFrame(event));
    });
  }

  /** @param {{width: number, height: number}} size Of the scene. */
  resize(size) {
    this.#size = size;
    if (this.#fitting) this.fit();
  }

  fit() {
    const { width, height } = this.#size;
    const [across, down] = [this.#frame.clientWidth - 2 * MARGIN, this.#frame.clientHeight - 2 * MARGIN];
    this.#centre(
      { x: width / 2, y: height / 2 },
      Math.max(FARTHEST, Math.min(LARGEST_FIT, across / width, down / height) || 1),
    );
    this.#fitting = true;
  }

  /** @param {number} factor @param {Point} [about] In the frame. */
  zoom(factor, about = this.#middle) {
    const { x, y, scale } = this.#view;
    const by = Math.min(NEAREST, Math.max(FARTHEST, scale * factor)) / scale;
    this.#set(about.x - (about.x - x) * by, about.y - (about.y - y) * by, scale * by);
  }

  /** @param {number} right @param {number} down */
  pan(right, down) {
    this.#set(this.#view.x + right, this.#view.y + down, this.#view.scale);
  }

  /** Goes to a point of the scene, unless it can be read from here. @param {Point} point */
  reveal(point) {
    const { x, y, scale } = this.#view;
    const inside = (/** @type {number} */ at, /** @type {number} */ length) => at > MARGIN && at < length - MARGIN;
    const seen =
      inside(x + point.x * scale, this.#frame.clientWidth) && inside(y + point.y * scale, this.#frame.clientHeight);
    if (!seen || scale < READABLE) this.#centre(point, scale < READABLE ? 1 : scale);
  }

  /** Where in the scene the pointer is. @param {MouseEvent} event */
  locate(event) {
    const { x, y } = this.#inFrame(event);
    return { x: (x - this.#view.x) / this.#view.scale, y: (y - this.#view.y) / this.#view.scale };
  }

  get #middle() {
    return { x: this.#frame.clientWidth / 2, y: this.#frame.clientHeight / 2 };
  }

  /** @param {MouseEvent} event */
  #inFrame({ clientX, clientY }) {
    const { left, top } = this.#frame.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  /** @param {Point} point @param {number} scale */
  #centre({ x, y }, scale) {
    this.#set(this.#middle.x - x * scale, this.#middle.y - y * scale, scale);
  }

  /** @param {number} x @param {number} y @param {number} scale */
  #set(x, y, scale) {
    this.#view = { x, y, scale };
    this.#fitting = false;
    this.#scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    this.#scene.classList.toggle("far", scale < LEGIBLE);
  }
}
