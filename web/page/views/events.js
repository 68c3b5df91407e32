import { h } from "../lib/dom.js";
import { live } from "../lib/live.js";
import { empty, header, muted } from "../parts/basics.js";
import { eventTable, latestEvents } from "../parts/event-table.js";

const SHOWN = 200;

/** @param {import("../lib/route.js").Visit} visit */
export function events({ root, signal }) {
  live(root, signal, async () => {
    const events = await latestEvents(SHOWN);
    const none = empty("Nothing to report", "Failures, late tasks and skipped runs appear here as they happen.");
    return [
      header("Events", events.length === SHOWN && muted(`The latest ${SHOWN}`)),
      h("section", { class: "card" }, events.length ? eventTable(events) : none),
    ];
  });
}
