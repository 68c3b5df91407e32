/** @import { Queue, State } from "../../types.js" */

/** In the order in which bars and legends show them. @type {State[]} */
export const STATES = ["succeeded", "failed", "cancelled", "blocked", "running", "paused", "queued", "waiting", "held"];

/** @type {State[]} */
export const UNSTARTED = ["queued", "waiting", "held"];

/** @type {State[]} */
export const UNFINISHED = ["running", "paused", ...UNSTARTED];

/** @type {Record<Queue, string>} */
export const QUEUES = {
  urgent: "Starts as soon as there is room",
  deferrable: "Starts off-peak, or when its time runs short",
  periodic: "Submitted by schedules",
};

/** The state whose colour an attempt with this outcome takes. @param {string} outcome @returns {State} */
export const stateAfter = (outcome) =>
  outcome === "success" ? "succeeded" : ["cancelled", "preempted"].includes(outcome) ? "cancelled" : "failed";
