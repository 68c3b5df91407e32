// What surrounds every view: the sidebar, the shortcuts, and the banner that reports an outage.

import { Refusal, get, messageOf } from "./lib/api.js";
import { h, isTyping, render, svg } from "./lib/dom.js";
import { capital } from "./lib/format.js";
import { poll } from "./lib/live.js";
import { href } from "./lib/route.js";

/** @import { Status } from "../types.js" */
/** @typedef {(visit: import("./lib/route.js").Visit) => void} View */
/** @typedef {{name: string, view: View, detail?: View, icon: string}} Section */

/** Returns the function that marks a section as the open one. @param {Section[]} sections */
export function startShell(sections) {
  const links = h("div", { class: "links" });
  const connection = h("div", { class: "connection" });
  const brand = h("div", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), "duly");
  document.getElementById("sidebar")?.append(brand, links, connection);
  watchConnection(connection);
  addEventListener("keydown", (event) => shortcut(event, sections));

  return (/** @type {Section} */ open) => {
    document.title = `${capital(open.name)} · duly`;
    const link = (/** @type {Section} */ { name, icon }, /** @type {number} */ index) =>
      h(
        "a",
        { href: href(name), "aria-current": name === open.name && "page", "aria-keyshortcuts": index + 1 },
        svg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: icon })),
        capital(name),
        h("kbd", { "aria-hidden": "true" }, index + 1),
      );
    render(links, sections.map(link));
  };
}

/** @param {KeyboardEvent} event @param {Section[]} sections */
function shortcut(event, sections) {
  if (isTyping(event) || event.ctrlKey || event.metaKey || event.altKey) return;
  const section = sections[Number(event.key) - 1];
  if (section) location.hash = href(section.name);
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
}

/** @param {HTMLElement} connection */
function watchConnection(connection) {
  const banner = /** @type {HTMLElement} */ (document.getElementById("banner"));
  poll(new AbortController().signal, async () => {
    try {
      /** @type {Status} */
      const { user, version } = await get("status");
      render(connection, h("span", { class: "state succeeded" }, "Live"), h("small", {}, `${user} · duly ${version}`));
      render(banner);
    } catch (error) {
      render(connection, h("span", { class: "state failed" }, "Disconnected"));
      render(banner, h("p", { class: "note failed" }, outage(error)));
    }
    document.body.classList.toggle("stale", banner.hasChildNodes());
  });
}

/** @param {unknown} error */
function outage(error) {
  const advice =
    error instanceof Refusal && error.code === "no_server"
      ? "Run duly ui again, and open the link that it prints."
      : "Running tasks carry on, and this page catches up by itself when the daemon is back.";
  return [h("strong", {}, "Disconnected: "), `${messageOf(error)}. ${advice}`];
}
