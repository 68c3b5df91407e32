import { get, post, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { live } from "../lib/live.js";
import { action } from "../parts/actions.js";
import { budgetMeters, card, empty, facts, header, meter, tag } from "../parts/basics.js";
import { cause } from "../parts/reason.js";

/** @param {import("../lib/route.js").Visit} visit */
export function nodes({ root, signal }) {
  live(root, signal, async () => {
    /** @type {import("../../types.js").Status} */
    const { nodes, drained } = await get("status");
    return [
      header("Nodes", drainButton(drained)),
      nodes.length
        ? h(
            "div",
            { class: "columns" },
            nodes.map((node) => nodeCard(node, nodes.length > 1 && !drained)),
          )
        : h("section", { class: "card" }, empty("No node has connected", "Tasks stay queued until a runner does.")),
    ];
  });
}

/** @param {boolean} drained @param {string} [node] All of them, if missing. */
function drainButton(drained, node) {
  return action(drained ? "Resume" : "Drain", async () => {
    await post(withQuery(drained ? "resume" : "drain", { node }));
    return drained ? "Tasks start again" : "Running tasks carry on, and nothing new starts";
  });
}

/** @param {import("../../types.js").Machine} node @param {boolean} drainsAlone */
function nodeCard(node, drainsAlone) {
  const resources = Object.entries(node.resources).map(([name, { reserved, budget }]) => meter(name, reserved, budget));
  return card(
    node.name,
    h(
      "div",
      { class: "tools" },
      node.drained && tag("drained", "paused"),
      node.connected ? tag("connected", "succeeded") : tag("unreachable", "failed"),
      drainsAlone && drainButton(node.drained, node.name),
    ),
    h("div", { class: "card-body" }, budgetMeters(node), resources),
    facts([
      ["running", plural(node.running, "task")],
      [
        "slowed",
        node.slowed > 0 ? `${plural(node.slowed, "task")}, giving up ${node.cpus_yielded} of the CPUs` : "None",
      ],
      ["peak", node.peak ? cause(node.peak) : "Off-peak"],
      ["limits by", node.cgroups ? "cgroups" : "process groups"],
    ]),
  );
}
