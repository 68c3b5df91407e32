import { get, post, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock, commandLine, plural } from "../lib/format.js";
import { live } from "../lib/live.js";
import { href } from "../lib/route.js";
import { action } from "../parts/actions.js";
import { empty, header, muted, table, tag, when } from "../parts/basics.js";

/** @import { Job, Schedule } from "../../types.js" */

/** @param {import("../lib/route.js").Visit} visit */
export function schedules({ root, signal }) {
  live(root, signal, async () => {
    /** @type {{schedules: Schedule[]}} */
    const { schedules } = await get("schedules");
    const list = table(schedules, (it) => `${it.owner}/${it.name}`, [
      [
        "Schedule",
        "",
        (it) => [
          h("strong", {}, it.name),
          h("code", {}, it.tasks > 1 ? plural(it.tasks, "task") : commandLine(it.command)),
        ],
      ],
      ["Times", "16rem", (it) => [h("span", { class: "mono" }, it.schedule), " ", muted(it.timezone)]],
      ["Next", "14rem", next],
      [
        "Recent runs",
        "12rem",
        (it) => (it.runs.length ? it.runs.slice(0, 10).toReversed().map(run) : muted("None yet")),
      ],
      ["Owner", "6.5rem", (it) => it.owner],
      ["", "12.5rem", actions],
    ]);
    const example = "duly schedule add reindex '0 1 * * *' --within 5h -- ./reindex";
    const none = empty("No schedules yet", "A schedule submits a job at cron times.", example);
    return [header("Schedules"), h("section", { class: "card" }, schedules.length ? list : none)];
  });
}

/** @param {Schedule} schedule */
function next({ paused, pending, next }) {
  if (paused) return tag("paused", "paused");
  if (pending) return muted("When its last run ends");
  return next && [clock(next), " ", muted(when(next))];
}

/** @param {Job} job */
function run({ id, state, submitted_at }) {
  const title = `${clock(submitted_at)}: ${state}`;
  return h("a", { class: `run ${state}`, href: href(`jobs/${id}`), title, "aria-label": title });
}

/** @param {Schedule} schedule */
function actions({ name, owner, paused }) {
  const ask = (/** @type {string} */ verb, /** @type {string} */ done) => async () => {
    await post(withQuery(`schedules/${encodeURIComponent(name)}/${verb}`, { owner }));
    return `${done} ${name}`;
  };
  return h(
    "div",
    { class: "tools" },
    action("Run now", ask("run", "Submitted")),
    paused ? action("Resume", ask("resume", "Resumed")) : action("Pause", ask("pause", "Paused")),
  );
}
