// Numbers, times and commands, as people read them.

/** @import { Command, Counts, Raw, Task } from "../../types.js" */

/** @param {number} number */
export const count = (number) => number.toLocaleString("en", { maximumFractionDigits: 2 });

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} fraction */
export const percent = (fraction) => `${Math.round(fraction * 100)}%`;

/** @param {Counts} counts */
export const total = (counts) => Object.values(counts).reduce((sum, number) => sum + number, 0);

/** @param {string} word */
export const capital = (word) => word.charAt(0).toUpperCase() + word.slice(1);

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Math.round((bytes / 1024 ** power) * 10) / 10}${"BKMGT"[power]}`;
}

/** @type {Record<string, number>} */
const SECONDS = { d: 86400, h: 3600, m: 60, s: 1, ms: 1e-3, us: 1e-6 };

/** In its largest unit and the next: `1h 30m`. @param {number} seconds */
export function duration(seconds) {
  if (seconds > 0 && seconds < 0.9995) return `${Math.round(seconds * 1000)}ms`;
  const whole = Math.round(seconds);
  const units = Object.entries(SECONDS).slice(0, 4);
  const largest = units.findIndex(([, length]) => whole >= length);
  if (largest < 0) return "0s";
  const parts = units.map(
    ([unit, length], i) => `${Math.floor((whole % (units[i - 1]?.[1] ?? Infinity)) / length)}${unit}`,
  );
  return parts
    .slice(largest, largest + 2)
    .filter((part) => !part.startsWith("0"))
    .join(" ");
}

/** Reads a duration as the daemon writes it. @param {string} text */
export const secondsIn = (text) =>
  [...text.matchAll(/(\d+)([a-z]+)/g)].reduce((sum, [, amount, unit]) => sum + Number(amount) * SECONDS[unit], 0);

/** @param {string} from @param {string | null} [to] Now, if missing. */
export const secondsBetween = (from, to) => ((to ? Date.parse(to) : Date.now()) - Date.parse(from)) / 1000;

/** The time of day, with the date unless it is today. @param {string | number} time */
export function clock(time, { seconds = false } = {}) {
  const date = new Date(time);
  const hour = date.toTimeString().slice(0, seconds ? 8 : 5);
  return date.toDateString() === new Date().toDateString() ? hour : `${day(time)} ${hour}`;
}

/** @param {string | number} time */
export const day = (time) => new Date(time).toLocaleDateString("en", { month: "short", day: "numeric" });

/** `3m ago`, or `in 2h 5m`. @param {string} time */
export function relative(time) {
  const past = secondsBetween(time);
  const length = Math.abs(past);
  if (length < 1) return "now";
  const text = duration(length < 60 ? length : Math.floor(length / 60) * 60);
  return past > 0 ? `${text} ago` : `in ${text}`;
}

/** @param {Raw} raw */
function lossy(raw) {
  if (typeof raw === "string") return raw;
  return new TextDecoder().decode(Uint8Array.from(atob(raw.base64), (byte) => byte.charCodeAt(0)));
}

/** As one would type it. @param {Command | null | undefined} command */
export function commandLine(command) {
  const quote = (/** @type {string} */ word) =>
    /^[\p{L}\p{N}\-_./=:,+@%]+$/u.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  return Array.isArray(command) ? command.map((word) => quote(lossy(word))).join(" ") : lossy(command ?? "");
}

/** Another owner's task may have neither a name nor a command to show. @param {Task} task */
export const title = (task) => task.name ?? (commandLine(task.command) || `${task.owner}'s task`);

/** So far, if it has not ended. @param {import("../../types.js").Attempt} attempt */
export const runTime = ({ run_seconds, started_at, finished_at }) =>
  duration(run_seconds ?? secondsBetween(started_at, finished_at));
