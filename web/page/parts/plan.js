import { h } from "../lib/dom.js";
import { duration, plural } from "../lib/format.js";

/** The figures of a plan, and the key to its critical path. @param {import("../../types.js").Plan} plan */
export function planSummary({ tasks, waves, critical_path, makespan_seconds }) {
  const guessed = tasks.filter((task) => task.guessed).length;
  return [
    h("span", {}, `${plural(tasks.length, "task")} in ${plural(waves.length, "wave")}`),
    h("span", { class: "critical-key" }, `critical path of ${critical_path.length}`),
    h(
      "span",
      { title: guessed > 0 && `The run time of ${plural(guessed, "task")} is a guess: neither stated nor learned.` },
      `takes ${guessed ? "roughly" : "about"} ${duration(makespan_seconds)}`,
    ),
  ];
}
