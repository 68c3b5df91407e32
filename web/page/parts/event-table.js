import { call, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock } from "../lib/format.js";
import { href } from "../lib/route.js";
import { jobLink, muted, table, tag, taskLink } from "./basics.js";

/** @import { Event } from "../../types.js" */

const FAILURES = ["failed", "cap", "memory", "lost", "refused"];
const ROUTINE = ["skipped", "merged"];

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
