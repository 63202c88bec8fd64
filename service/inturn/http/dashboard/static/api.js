// Calls to the HTTP API. Addresses are relative, so that they hold under any prefix.

import { token } from "./token.js";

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

export function get(address, parameters) {
  return call("GET", withQuery(address, parameters));
}

// A plain link would carry no token.
export async function download(address, name) {
  const href = URL.createObjectURL(await (await send("GET", address)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

// Unlike JSON.parse alone, it does not round a 64-bit id.
export function parseJson(text) {
  return JSON.parse(text, keepDigits);
}

export function parseArguments(typed) {
  const text = typed.trim();
  try {
    if (text === "" || text.startsWith("{")) return parseJson(text || "{}");
  } catch {
    // The browser's own message shows no example.
  }
  throw new Error('Arguments are a JSON object, such as {"version": "2"}.');
}

function keepDigits(_, value, context) {
  return Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value;
}

export async function call(method, address, body) {
  return answerIn(await send(method, address, body));
}

async function send(method, address, body) {
  const headers = new Headers(body && { "Content-Type": "application/json" });
  try {
    headers.set("Authorization", `Bearer ${token.get()}`);
  } catch {
    throw new ApiError("A token is plain ASCII.", 401);
  }
  let response;
  try {
    response = await fetch(address, { method, headers, body: body && JSON.stringify(body), cache: "no-store" });
  } catch {
    throw new ApiError("The API does not answer.");
  }
  if (response.ok) return response;
  throw new ApiError((await answerIn(response))?.detail ?? `The API answered ${response.status}.`, response.status);
}

function answerIn(response) {
  return response
    .text()
    .then(parseJson)
    .catch(() => null);
}
