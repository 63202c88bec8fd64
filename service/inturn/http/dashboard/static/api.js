// Calls to the HTTP API. Addresses are relative, so that they hold under any prefix.

import { parseJson } from "./json.js";
import { token } from "./token.js";

// A browser has few connections to a host, so those that hang must be given up.
const PATIENCE_MS = 30_000;
// For a change, and for whatever reads the whole dead queue.
export const LONG_PATIENCE_MS = 30 * 60_000;

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// A tag for templates, which escapes each value as one segment: path`v1/keys/${key}`.
export function path(parts, ...segments) {
  // A browser resolves these two however they are escaped, and would call another route.
  if (segments.some((segment) => segment === "." || segment === "..")) {
    throw new ApiError('A browser cannot address a key or id that is "." or "..". Use the command line for it.');
  }
  return String.raw(parts, ...segments.map(encodeURIComponent));
}

export function withQuery(address, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return query.size ? `${address}?${query}` : address;
}

export async function get(address, parameters, patience = PATIENCE_MS) {
  return parseJson(await (await send("GET", withQuery(address, parameters), undefined, patience)).text());
}

export async function getIfThere(address, parameters) {
  try {
    return await get(address, parameters);
  } catch (error) {
    if (error.status !== 404) throw error;
  }
}

export async function call(method, address, parameters, body) {
  return parseJson((await (await send(method, withQuery(address, parameters), body)).text()) || "null");
}

// A plain link would carry no token.
export async function download(address, name) {
  const href = URL.createObjectURL(await (await send("GET", address)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

async function send(method, address, value, patience = LONG_PATIENCE_MS) {
  const body = JSON.stringify(value);
  const headers = new Headers(body && { "Content-Type": "application/json" });
  try {
    headers.set("Authorization", `Bearer ${token.get()}`);
  } catch {
    throw new ApiError("A token is plain ASCII.", 401);
  }
  let response;
  try {
    const signal = AbortSignal.timeout(patience);
    response = await fetch(address, { method, headers, body, signal, cache: "no-store" });
  } catch {
    throw new ApiError(`The API does not answer.${method === "GET" ? "" : " It may have acted, so look first."}`);
  }
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  throw new ApiError(problem?.detail ?? `The API answered ${response.status}.`, response.status);
}
