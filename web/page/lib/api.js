// Calls to the daemon. Addresses are relative, and so carry the secret token that the page's own address has.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

export class Refusal extends Error {
  /** @param {{code: string, message: string, task_index?: number | null}} failure */
  constructor({ code, message, task_index }) {
    super(message);
    this.code = code;
    /** The place in the job of the task at fault. */
    this.taskIndex = task_index ?? null;
  }
}

/** The path with the parts of the query that have a value. @param {string} path @param {Query} [query] */
export function withQuery(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  const text = String(new URLSearchParams(given.map(([name, value]) => [name, String(value)])));
  return text ? `${path}?${text}` : path;
}

/** An answer with a good status; any other is thrown as a `Refusal`. @param {string} path @param {RequestInit} [init] */
export async function call(path, init) {
  const response = await fetch(`v1/${path}`, init).catch((error) => {
    throw error instanceof TypeError ? new Refusal({ code: "no_server", message: "duly ui has stopped" }) : error;
  });
  if (response.ok) return response;
  const failure = await response.json().catch(() => null);
  throw new Refusal(failure?.error ?? { code: "no_server", message: "duly ui no longer accepts this link" });
}

/** @template T @param {string} path @param {Query} [query] @returns {Promise<T>} */
export const get = async (path, query) => (await call(withQuery(path, query))).json();

/** @param {string} path @param {unknown} body */
export const send = (path, body) =>
  call(path, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });

/** @template T @param {string} path @param {unknown} [body] @returns {Promise<T>} */
export const post = async (path, body = {}) => (await send(path, body)).json();

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** Whether the call failed for want of a daemon, or of `duly ui`. @param {unknown} error */
export const isOutage = (error) =>
  error instanceof Refusal && ["no_server", "unavailable", "outcome_unknown"].includes(error.code);
