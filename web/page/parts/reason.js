// Why a task is not running at full speed, and how its attempts ended, in words and with links.

import { capital, clock, count, percent } from "../lib/format.js";
import { taskLink, taskLinks } from "./basics.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Attempt, Cause, Task } from "../../types.js" */

/** @param {number[]} ids */
const links = (ids) => [ids.length > 1 ? "tasks " : "task ", taskLinks(ids)];

/** @param {string} what @param {{free: string | number, holders: number[]}} shortage */
const short = (what, { free, holders }) => [
  `Needs ${what}, with ${free} free`,
  holders.length > 0 && ["; the rest is held by ", links(holders)],
];

/** @param {{by: number[], outside: boolean}} why */
const beneficiaries = ({ by, outside }) =>
  by.length > 0
    ? [links(by), outside && ", and to programs outside duly"]
    : outside
      ? "programs outside duly"
      : "other tasks";

/** @param {Cause} why @returns {Child} */
export function cause(why) {
  switch (why.cause) {
    case "at":
      return `Not before ${clock(why.until)}`;
    case "backoff":
      return `Tries again at ${clock(why.until, { seconds: true })}`;
    case "dependencies":
      return [
        "Waits for ",
        links(why.tasks),
        why.count > why.tasks.length && ` and ${count(why.count - why.tasks.length)} more`,
      ];
    case "blocked":
      return ["Depends on ", links(why.tasks), ", which did not succeed"];
    case "dependency_removed":
      return "A task that it depends on was removed without having succeeded";
    case "held":
      return "Held until it is released";
    case "unfit":
      return capital(why.detail);
    case "disk_full":
      return "The store's disk is full, and nothing starts until it has room";
    case "drained":
      return "The daemon is drained, and starts nothing new";
    case "measuring":
      return "The machine's load is being measured";
    case "starting":
      return "About to start";
    case "no_runner":
      return "No node that could run it is connected";
    case "runner_silent":
      return why.node === "local" ? "The runner does not answer" : `The runner of ${why.node} does not answer`;
    case "peak_hours":
      return why.until ? `Peak hours last until ${clock(why.until)}` : "These are peak hours";
    case "peak_load":
      return `Other work uses ${percent(why.used)} of the ${why.resource} (peak is above ${percent(why.threshold)})`;
    case "cpus":
      return short(`${why.needed} CPU${why.needed === 1 ? "" : "s"}`, why);
    case "memory":
      return short(`${why.needed} of memory`, why);
    case "resource":
      return short(`${why.needed} ${why.name}`, why);
    case "lock":
      return [`The lock “${why.name}” is held by `, taskLink(why.holder)];
    case "slots":
      return `${count(why.limit)} tasks are running, which is the most at once`;
    case "share":
      return `Its owner holds ${percent(why.held)} of the machine, with a share of ${percent(why.share)}`;
    case "tier_limit":
      return `Its owner's tier allows ${why.max_cpus} CPUs at once`;
    case "reserved":
      return ["The free room is reserved for ", taskLink(why.task)];
    case "behind":
      return ["In line behind ", taskLink(why.task)];
    case "headroom":
      return "It would slow other tasks, and the last of the memory is kept for urgent ones";
    case "outside":
      return `Programs outside duly are using ${why.cpus} of the CPUs`;
    case "paused":
      return ["Gives way to ", beneficiaries(why)];
    case "slowed":
      return [`At ${percent(why.speed)} of its speed: gives way to `, beneficiaries(why)];
    case "crowded":
      return "Memory is running out, and it was still growing";
    case "lending":
      return "Waits for other tasks, and lends them its CPUs";
  }
}

/** What comes next for a task that is not running. @param {Task} task */
export function outlook({ reason, start_by }) {
  const ended = start_by && Date.parse(start_by) < Date.now();
  return [
    reason?.expected_start && `It is expected to start at about ${clock(reason.expected_start)}. `,
    reason?.promotes_at && `It moves to the urgent queue by ${clock(reason.promotes_at)}. `,
    start_by && `Its tolerance ${ended ? "ended" : "ends"} at ${clock(start_by)}.`,
  ];
}

/** @param {Attempt} attempt */
export function outcome({ outcome, exit_code, signal }) {
  const words = {
    success: "Succeeded",
    exit: `Exit status ${exit_code}`,
    signal: `Killed by signal ${signal}`,
    cap: "Ran past its cap",
    memory: "Ran out of memory",
    spawn: "Could not start",
    lost: "Lost with its runner",
    cancelled: "Cancelled",
    leftovers: "Its leftovers were cut off",
    preempted: "Stopped to make room",
  };
  return outcome ? words[outcome] : "Running";
}
