// Every key that is paused or held up.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, plural } from "../format.js";
import { why } from "../job_parts.js";
import { FINAL_STATES, resumeKey, retryJob } from "../operations.js";
import { actions, heading, keyLink, muted, pageCard, table } from "../parts.js";

const PAGE_SIZE = 50;
// The API sends only the start of an error. The key's page has the whole.
const ERROR_CHARS = 160;
export const NONE_STUCK = "No key is paused or held up.";

export const everyMs = 5000;

export function load({ after }) {
  return get("v1/stuck", { after, limit: PAGE_SIZE });
}

export function render({ keys, total, next }) {
  return [heading("Stuck keys"), pageCard("By key", keys, stuckKeys, NONE_STUCK, next, muted(plural(total, "key")))];
}

// A row also tells of the job that holds the key, or whose end has paused it.
export function stuckKeys(rows) {
  const causeOf = (row) => (FINAL_STATES.includes(row.state) ? row : null);
  const start = ({ error, diverged }) =>
    !diverged && (error?.length > ERROR_CHARS ? `${error.slice(0, ERROR_CHARS)}…` : error);
  const shortened = rows.map((row) => ({ ...row, error: start(row) }));
  return table(shortened, (row) => row.key, {
    Key: (row) => keyLink(row.key),
    "#Behind": (row) => count(row.queued),
    Why: (row) => [h("div", { class: "why" }, why(row.reason)), row.error && h("div", { class: "error" }, row.error)],
    Actions: (row) => actions(retryJob(row), row.pause && resumeKey(row, row.queued, causeOf(row))),
  });
}
