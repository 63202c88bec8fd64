// How a job's status is put into words.

import { h } from "./dom.js";
import { sentence } from "./format.js";
import { errorText, when } from "./parts.js";

// Of a job, or of the key that it holds.
export function stateOf({ state, diverged, running }) {
  return diverged || running?.diverged ? "diverged" : state;
}

// What it does or waits for, and until when.
export function situation(job) {
  const facts = [
    job.step && ["step ", h("b", {}, job.step)],
    job.progress,
    job.attempt && `attempt ${job.attempt}`,
    job.worker && `on ${job.worker}`,
    job.state !== "retrying" && job.reason,
    job.until && [job.state === "retrying" ? "next try " : "goes on ", when(job.until)],
    job.state === "scheduled" && ["due ", when(job.due)],
    job.cancelling && "being cancelled",
    job.forgotten && "its details are no longer kept",
  ].filter(Boolean);
  const line = facts.map((fact, position) => [position > 0 && " · ", fact]);
  return [facts.length > 0 && h("div", { class: "muted" }, line), errorText(job.error)];
}

export function why(reason) {
  return reason && `${sentence(reason)}.`;
}
