// Job files. The daemon reads and writes them, so they mean here just what they mean to `duly submit`.

import { MAX_NODES } from "../graph/canvas.js";
import { call, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";

/** @import { JobSpec } from "../../types.js" */

/** @param {File} file @returns {Promise<JobSpec>} */
export async function readJob(file) {
  const response = await call("job-files/read", {
    method: "POST",
    headers: { "content-type": "application/toml" },
    body: file,
  });
  const job = await response.json();
  if (job.tasks.length <= MAX_NODES) return job;
  throw new Error(`${file.name} has more than the ${count(MAX_NODES)} tasks that the editor draws; use duly submit.`);
}

/** Hands the job to the browser as a download, and returns the file's name. @param {JobSpec} job */
export async function saveJob(job) {
  const href = URL.createObjectURL(await (await send("job-files/write", job)).blob());
  const download = `${job.name ?? "job"}.toml`;
  h("a", { href, download }).click();
  URL.revokeObjectURL(href);
  return download;
}
