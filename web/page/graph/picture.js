// A laid-out graph as SVG.

import { svg } from "../lib/dom.js";
import { label } from "./label.js";
import { NODE, curve } from "./layout.js";

/** @import { Edge } from "./topology.js" */
/** @import { Layout } from "./layout.js" */
/** @typedef {{name: string, style: string, note?: string, critical?: boolean}} GraphNode */
/** @typedef {{nodes: GraphNode[], edges: Edge[]}} Graph */

const ARROW = "m-5-3l5 3-5 3";

/** @param {Graph} graph @param {Layout} layout @param {boolean} editable */
export function picture({ nodes, edges }, { points, routes, waves }, editable) {
  const path = [...nodes.keys()].filter((node) => nodes[node].critical).sort((a, b) => points[a].x - points[b].x);
  const nextOnPath = new Map(path.map((node, step) => [node, path[step + 1]]));
  const curves = routes.map(curve);
  // One element for each kind of edge draws far faster than one for each edge.
  const bundle = (/** @type {string} */ style, /** @type {(edge: Edge) => unknown} */ has) =>
    svg("path", {
      class: `edges ${style}`,
      d: curves
        .filter((_, index) => has(edges[index]))
        .map((d) => d + ARROW)
        .join(""),
    });

  return [
    svg(
      "g",
      {},
      waves.map((x, wave) => svg("text", { class: "wave", x, y: -16 }, `Wave ${wave + 1}`)),
    ),
    bundle("", (edge) => !edge.any),
    bundle("any", (edge) => edge.any),
    bundle("critical", (edge) => nextOnPath.get(edge.from) === edge.to),
    svg("g", {}, editable && curves.map((d, index) => svg("path", { class: "grip", d, "data-edge": index }))),
    svg(
      "g",
      {},
      nodes.map(({ name, style, note, critical }, index) =>
        svg(
          "g",
          {
            id: `node-${index}`,
            class: `node ${style}${critical ? " critical" : ""}`,
            transform: `translate(${points[index].x} ${points[index].y})`,
            role: "option",
            "data-node": index,
          },
          svg("title", {}, note ? `${name}: ${note}` : name),
          svg("rect", { y: -NODE.height / 2, ...NODE, rx: 5 }),
          svg("text", { x: 8, y: 4 }, label(name)),
          editable && svg("circle", { class: "port", cx: NODE.width, r: 6 }),
        ),
      ),
    ),
  ];
}

/** The edges at a node, to be drawn over the picture. @param {Graph} graph @param {Layout} layout @param {number | null} node */
export function edgesAt({ edges }, { routes }, node) {
  const own = routes.filter((_, index) => edges[index].from === node || edges[index].to === node);
  return svg("path", { class: "edges selected", d: own.map((route) => curve(route) + ARROW).join("") });
}
