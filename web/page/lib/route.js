// The part of the address after `#` names the view and its filters, so that links, reloading and Back all work.

import { withQuery } from "./api.js";

/**
 * What a view is given. Its work must stop when `signal` says so.
 * @typedef {{root: HTMLElement, signal: AbortSignal, id: number, query: Record<string, string>}} Visit
 */

/** @param {string} path @param {import("./api.js").Query} [query] */
export const href = (path, query) => withQuery(`#/${path}`, query);

export function currentRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [view, id] = path.split("/");
  return { view, id: Number(id), query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Notes a view's own change in the address, without opening the view anew. @param {string} address */
export const remember = (address) => history.replaceState(null, "", address);
