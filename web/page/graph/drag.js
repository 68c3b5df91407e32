/** A press that moves less than this many pixels is a click. */
const SLACK = 4;

/**
 * Follows the pointer from a press until it is released. Escape calls the drag off. `end` always comes last.
 * @param {PointerEvent} press
 * @param {{move?: (event: PointerEvent) => void, drop?: (event: PointerEvent) => void, click?: () => void, end?: () => void}} on
 */
export function drag(press, on) {
  const dragging = new AbortController();
  const { signal } = dragging;
  let moved = false;
  const move = (/** @type {PointerEvent} */ event) => {
    moved ||= Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) > SLACK;
    if (moved) on.move?.(event);
  };
  const release = (/** @type {PointerEvent} */ event) => {
    if (moved) on.drop?.(event);
    else on.click?.();
    dragging.abort();
  };
  addEventListener("pointermove", move, { signal });
  addEventListener("pointerup", release, { signal });
  addEventListener("pointercancel", () => dragging.abort(), { signal });
  addEventListener("keydown", (event) => event.key === "Escape" && dragging.abort(), { signal });
  signal.addEventListener("abort", () => on.end?.());
}
