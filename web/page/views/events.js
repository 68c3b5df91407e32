import { call, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock } from "../lib/format.js";
import { live } from "../lib/live.js";
import { href } from "../lib/route.js";
import { empty, header, jobLink, muted, table, tag, taskLink } from "../parts/basics.js";

/** @import { Event } from "../../types.js" */

const SHOWN = 200;
const FAILURES = ["failed", "cap", "memory", "lost", "refused"];
const ROUTINE = ["skipped", "merged"];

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

/** The newest first. @param {number} limit @returns {Promise<Event[]>} */
export async function latestEvents(limit) {
  const lines = (await (await call(withQuery("events", { limit }))).text()).split("\n");
  return lines
    .filter(Boolean)
    .map((line) => JSON.parse(line))
    .reverse();
}

/** @param {Event[]} events */
export const eventTable = (events) =>
  table(events, (event) => event.number, [
    ["Time", "9rem", (event) => muted(clock(event.at, { seconds: true }))],
    ["Topic", "6.5rem", ({ topic }) => tag(topic.replace("_", " "), colour(topic))],
    ["What happened", "", (event) => event.summary],
    ["Owner", "6.5rem", (event) => event.owner],
    ["About", "9rem", subject],
  ]);

/** @param {string} topic */
const colour = (topic) => (FAILURES.includes(topic) ? "failed" : ROUTINE.includes(topic) ? "waiting" : "paused");

/** @param {Event} event */
function subject({ task, job, schedule }) {
  if (task) return taskLink(task);
  return job ? jobLink(job) : schedule && h("a", { href: href("schedules") }, schedule);
}
