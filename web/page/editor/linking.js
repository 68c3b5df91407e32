// Dragging in the editor: from a task's dot to another task makes a dependency; an arrow can be pulled to another task,
// or away to remove it.

import { pointedAt } from "../graph/canvas.js";
import { drag } from "../graph/drag.js";
import { NODE, curve } from "../graph/layout.js";
import { render, svg } from "../lib/dom.js";

/** @import { Edge } from "../graph/topology.js" */
/** @import { Session } from "./session.js" */

/** @param {Session} session */
export function enableLinking(session) {
  const press = (/** @type {PointerEvent} */ event) => {
    const onPort = event.target instanceof Element && event.target.matches(".port");
    const edge = session.canvas.graph.edges[pointedAt(event, "edge") ?? -1];
    const from = onPort ? pointedAt(event, "node") : edge?.from;
    if (from == null || event.button !== 0) return;
    event.stopPropagation();
    pull(session, event, from, edge);
  };
  // In the capturing phase, so that the canvas does not take the press for a pan.
  session.canvas.element.addEventListener("pointerdown", press, { capture: true });
}

/** @param {Session} session @param {PointerEvent} press @param {number} from @param {Edge} [old] The arrow that was taken hold of. */
function pull(session, press, from, old) {
  const { canvas, draft } = session;
  const forbidden = draft.upstream(from);
  const { x, y } = canvas.layout.points[from];
  drag(press, {
    click: () => canvas.select(old?.to ?? from),
    move(event) {
      const to = pointedAt(event, "node");
      const refused = to !== null && to !== from && forbidden.has(to);
      const pointer = canvas.camera.locate(event);
      const words = refused ? "This would make a cycle" : old && to === null && "Let go to remove the dependency";
      render(
        canvas.overlay,
        svg("path", {
          class: `rubber ${refused ? "failed" : "running"}`,
          d: curve([{ x: x + NODE.width, y }, pointer]),
        }),
        svg(
          "text",
          { class: `whisper ${refused ? "failed" : "waiting"}`, x: pointer.x, y: pointer.y - NODE.height },
          words,
        ),
      );
    },
    drop(event) {
      const to = pointedAt(event, "node");
      if (to === from || to === old?.to || (to === null && !old)) return;
      session.change(() => {
        if (to !== null) draft.link({ from, to, any: old?.any });
        if (old) draft.unlink(old.to, draft.job.tasks[from].name);
      });
    },
    end: () => render(canvas.overlay),
  });
}
