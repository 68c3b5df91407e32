// The stretch of time that the timeline shows.

import { day } from "../lib/format.js";

/** @import { Row, Span } from "./rows.js" */

const [MINUTE, HOUR, DAY] = [60e3, 3600e3, 86400e3];
const STEPS = [
  10e3,
  30e3,
  MINUTE,
  2 * MINUTE,
  5 * MINUTE,
  15 * MINUTE,
  30 * MINUTE,
  HOUR,
  2 * HOUR,
  4 * HOUR,
  6 * HOUR,
  12 * HOUR,
  DAY,
];
const MOST_TICKS = 12;

/** @type {Record<string, number>} */
export const RANGES = {
  "5m": 5 * MINUTE,
  "30m": 30 * MINUTE,
  "2h": 2 * HOUR,
  "8h": 8 * HOUR,
  "24h": DAY,
  "7d": 7 * DAY,
};

/** A third of it is past. @param {string} range @param {number} now @returns {Span} */
export const windowOf = (range, now) => ({ from: now - RANGES[range] / 3, to: now + (2 * RANGES[range]) / 3 });

/** The shortest range in which nine in ten of the tasks ahead start or, with none ahead, of those that ended. @param {Row[]} rows @param {number} now */
export function fittingRange(rows, now) {
  const ahead = rows.filter(({ start }) => start > now);
  const starts = (ahead.length ? ahead : rows).map(({ start }) => start);
  const fits = (/** @type {Span} */ { from, to }) =>
    starts.filter((start) => start >= from && start <= to).length >= 0.9 * starts.length;
  return Object.keys(RANGES).find((range) => fits(windowOf(range, now))) ?? "7d";
}

/** At round local times. @param {Span} window */
export function ticks({ from, to }) {
  const step = STEPS.find((step) => (to - from) / step <= MOST_TICKS) ?? DAY;
  const zone = new Date(from).getTimezoneOffset() * MINUTE;
  const first = Math.ceil((from - zone) / step) * step + zone;
  return Array.from({ length: Math.ceil((to - first) / step) }, (_, index) => {
    const time = first + index * step;
    const hour = new Date(time).toTimeString().slice(0, step < MINUTE ? 8 : 5);
    return { time, label: step === DAY || hour === "00:00" ? day(time) : hour };
  });
}
