import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, secondsBetween } from "../lib/format.js";
import { live } from "../lib/live.js";
import { href } from "../lib/route.js";
import { empty, header, jobLink, muted, progress, state, table, tag, when } from "../parts/basics.js";
import { Pager } from "../parts/pager.js";

/** @param {import("../lib/route.js").Visit} visit */
export function jobs({ root, signal }) {
  const pager = new Pager();
  live(root, signal, async () => {
    /** @type {import("../../types.js").JobPage} */
    const { jobs, next } = await get("jobs", { limit: 50, cursor: pager.cursor });
    const list = table(jobs, (job) => job.id, [
      ["Id", "5.5rem", (job) => muted(job.id)],
      ["Job", "", (job) => [jobLink(job.id, job.name ?? undefined), job.periodic && tag("scheduled")]],
      ["State", "8rem", (job) => state(job.state)],
      ["Succeeded", "", (job) => progress(job.tasks)],
      ["Owner", "7rem", (job) => job.owner],
      ["Took", "6rem", (job) => job.finished_at && duration(secondsBetween(job.submitted_at, job.finished_at))],
      ["Submitted", "7.5rem", (job) => muted(when(job.submitted_at))],
    ]);
    const none = empty(
      "No jobs yet",
      "A job is a set of tasks with dependencies among them.",
      "duly submit nightly.toml",
    );
    return [
      header("Jobs", h("a", { class: "button", href: href("editor") }, "Draw a job")),
      h("section", { class: "card" }, jobs.length || pager.cursor ? [list, pager.controls(next)] : none),
    ];
  });
}
