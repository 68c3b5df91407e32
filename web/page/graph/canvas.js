// A graph on the screen, which can be moved, searched and chosen from, by pointer or keyboard.

import { h, render, svg } from "../lib/dom.js";
import { button } from "../parts/basics.js";
import { Camera } from "./camera.js";
import { drag } from "./drag.js";
import { NODE, layout } from "./layout.js";
import { edgesAt, picture } from "./picture.js";
import { neighbours } from "./topology.js";

/** @import { Graph } from "./picture.js" */

/** Past these a drawing helps nobody, and the browser labours. */
export const MAX_NODES = 5000;
export const MAX_EDGES = 50_000;
const ZOOM_STEP = 1.4;

/** The number in `data-node` or `data-edge` of what is under the pointer. @param {MouseEvent} event @param {"node" | "edge"} kind */
export function pointedAt({ clientX, clientY }, kind) {
  const index = document.elementFromPoint(clientX, clientY)?.closest(`[data-${kind}]`)?.getAttribute(`data-${kind}`);
  return index ? Number(index) : null;
}

export class Canvas {
  /** @type {Graph} */
  graph = { nodes: [], edges: [] };
  layout = layout(0, []);
  /** @type {number | null} */
  selected = null;
  /** For what is drawn over the graph, in its coordinates. */
  overlay = svg("g");
  #drawing = svg("g");
  #highlight = svg("g");
  #shape = "";
  #options;

  /** @param {{onselect: (node: number | null) => void, editable?: boolean}} options */
  constructor(options) {
    this.#options = options;
    const scene = svg("g", {}, this.#drawing, this.#highlight, this.overlay);
    const label = "Graph. Arrow keys move among its tasks.";
    this.frame = svg("svg", { class: "graph", tabindex: 0, role: "listbox", "aria-label": label }, scene);
    this.frame.onpointerdown = (event) => this.#press(event);
    this.frame.onkeydown = (event) => this.#key(event);
    this.camera = new Camera(this.frame, scene);
    const onkeydown = (/** @type {KeyboardEvent & {target: HTMLInputElement}} */ { key, target }) => {
      if (key === "Enter") this.#find(target.value);
    };
    const controls = h(
      "div",
      { class: "controls" },
      h("input", { type: "search", placeholder: "Find a task", "aria-label": "Find a task", onkeydown }),
      button("−", () => this.camera.zoom(1 / ZOOM_STEP), { "aria-label": "Zoom out" }),
      button("+", () => this.camera.zoom(ZOOM_STEP), { "aria-label": "Zoom in" }),
      button("Fit", () => this.camera.fit()),
    );
    this.element = h("div", { class: "canvas" }, this.frame, controls);
  }

  /** @param {Graph} graph @param {number | null} [selected] */
  draw(graph, selected = this.selected) {
    const shape = JSON.stringify([graph.nodes.length, graph.edges]);
    if (shape !== this.#shape) {
      this.#shape = shape;
      this.layout = layout(graph.nodes.length, graph.edges);
      this.camera.resize(this.layout);
    }
    this.graph = graph;
    render(this.#drawing, picture(graph, this.layout, this.#options.editable ?? false));
    this.#mark(selected);
  }

  /** Apart from `draw`, so that moving through a large graph is quick. @param {number | null} node */
  #mark(node) {
    this.selected = node;
    this.frame.setAttribute("aria-activedescendant", node === null ? "" : `node-${node}`);
    this.#drawing.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
    this.#drawing.querySelector(`#node-${node}`)?.setAttribute("aria-selected", "true");
    render(this.#highlight, edgesAt(this.graph, this.layout, node));
  }

  /** @param {number | null} node */
  select(node) {
    if (node !== this.selected) {
      this.#mark(node);
      this.#options.onselect(node);
    }
    if (node === null) return;
    // The choice may have opened a panel, and so narrowed the frame.
    this.camera.resize(this.layout);
    const { x, y } = this.layout.points[node];
    this.camera.reveal({ x: x + NODE.width / 2, y });
  }

  /** @param {PointerEvent} press */
  #press(press) {
    if (press.button !== 0) return;
    let last = press;
    drag(press, {
      click: () => this.select(pointedAt(press, "node")),
      move: (event) => {
        this.camera.pan(event.clientX - last.clientX, event.clientY - last.clientY);
        last = event;
      },
    });
  }

  /** Goes to the next task whose name has the text. @param {string} text */
  #find(text) {
    const { nodes } = this.graph;
    const matches = [...nodes.keys()].filter((node) => nodes[node].name.toLowerCase().includes(text.toLowerCase()));
    this.select(matches.find((node) => node > (this.selected ?? -1)) ?? matches[0] ?? null);
  }

  /** @param {KeyboardEvent} event */
  #key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key.startsWith("Arrow") && this.graph.nodes.length) this.select(this.#neighbour(event.key));
    else if (event.key === "Escape") this.select(null);
    else if (event.key === "+" || event.key === "=") this.camera.zoom(ZOOM_STEP);
    else if (event.key === "-") this.camera.zoom(1 / ZOOM_STEP);
    else if (event.key === "0") this.camera.fit();
    else return;
    event.preventDefault();
  }

  /** The nearest node that way. Sideways, it follows an edge if there is one. @param {string} key */
  #neighbour(key) {
    if (this.selected === null) return 0;
    const { points } = this.layout;
    const here = points[this.selected];
    const { parents, children } = neighbours(points.length, this.graph.edges);
    const sign = key === "ArrowLeft" || key === "ArrowUp" ? -1 : 1;
    const sideways = key === "ArrowLeft" || key === "ArrowRight";
    const linked = sideways ? (sign < 0 ? parents : children)[this.selected] : [];
    const thatWay = (/** @type {number} */ node) =>
      sideways
        ? sign * (points[node].x - here.x) > 0
        : points[node].x === here.x && sign * (points[node].y - here.y) > 0;
    const distance = (/** @type {number} */ node) => Math.hypot(points[node].x - here.x, points[node].y - here.y);
    const candidates = linked.length ? linked : [...points.keys()].filter(thatWay);
    return candidates.sort((a, b) => distance(a) - distance(b))[0] ?? this.selected;
  }
}
