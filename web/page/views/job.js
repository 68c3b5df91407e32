// A job as a graph, with the chosen task beside it.

import { Canvas, MAX_EDGES, MAX_NODES } from "../graph/canvas.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, total } from "../lib/format.js";
import { live } from "../lib/live.js";
import { href } from "../lib/route.js";
import { STATES } from "../lib/states.js";
import { jobActions } from "../parts/orders.js";
import { empty, header, muted, state, stateBar } from "../parts/basics.js";
import { planSummary } from "../parts/plan.js";
import { showTask } from "../parts/task-detail.js";

/** @import { Job, JobPlan, Status } from "../../types.js" */

/** @param {import("../lib/route.js").Visit} visit */
export function job({ root, signal, id }) {
  /** @type {JobPlan | undefined} */
  let plan;
  let watching = new AbortController();
  const panel = h("aside", { class: "panel", hidden: true, "aria-label": "Task" });
  const canvas = new Canvas({
    onselect(node) {
      watching.abort();
      watching = new AbortController();
      panel.hidden = node === null;
      if (plan && node !== null) showTask(panel, AbortSignal.any([signal, watching.signal]), plan.ids[node]);
    },
  });
  const [top, stage] = [
    h("div", { class: "stack" }),
    h("div", { class: "stage", hidden: true }, canvas.element, panel),
  ];
  root.classList.add("fill");
  root.append(top, stage);

  let drawn = "";
  live(top, signal, async () => {
    /** @type {Job} */
    const job = await get(`jobs/${id}`);
    // The plan is the large answer, and is out of date only if the counts have changed, or tasks have swapped states.
    const counts = JSON.stringify(job.tasks);
    if (total(job.tasks) <= MAX_NODES && (counts !== drawn || job.tasks.running > 0)) {
      /** @type {Status} */
      const { cpus_budget } = await get("status");
      /** @type {JobPlan} */
      const fresh = await get(`jobs/${id}/plan`, { cpus: cpus_budget });
      const graph = graphOf(fresh);
      stage.hidden = graph.edges.length > MAX_EDGES;
      if (!stage.hidden && fresh.states.join() !== plan?.states.join()) canvas.draw(graph);
      [plan, drawn] = [fresh, counts];
    }
    const list = h("a", { class: "button", href: href("tasks", { job: id }) }, "List its tasks");
    return [
      header([job.name ?? "Job", muted(` #${id}`)], state(job.state), jobActions(job), list),
      stateBar(job.tasks),
      h("div", { class: "legend" }, legend(job), h("span", { class: "spring" }), plan && planSummary(plan)),
      stage.hidden &&
        empty("Too large to draw", `Graphs have up to ${count(MAX_NODES)} tasks and ${count(MAX_EDGES)} dependencies.`),
    ];
  });
}

/** @param {Job} job */
const legend = ({ id, tasks }) =>
  STATES.filter((state) => tasks[state]).map((state) =>
    h("a", { class: `state ${state}`, href: href("tasks", { job: id, state }) }, `${count(tasks[state])} ${state}`),
  );

/** @param {JobPlan} plan @returns {import("../graph/picture.js").Graph} */
const graphOf = ({ tasks, states }) => ({
  nodes: tasks.map(({ name, critical }, index) => ({ name, critical, style: states[index], note: states[index] })),
  edges: tasks.flatMap(({ after, after_any }, to) => [
    ...after.map((from) => ({ from, to })),
    ...after_any.map((from) => ({ from, to, any: true })),
  ]),
});
