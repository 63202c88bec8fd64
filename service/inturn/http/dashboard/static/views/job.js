// One job, with the long arguments and result that lists leave out.

import { getIfThere, path } from "../api.js";
import { historyLink, timeline } from "../job_parts.js";
import { card, empty, facts, heading, keyLink, link } from "../parts.js";

export const section = "jobs";
export const everyMs = 2000;

export async function load({ key = "", id = "" }) {
  return { job: await getIfThere(path`v1/keys/${key}/jobs/${id}`, { history: true }) };
}

export function render({ job }, { key, id }) {
  const gone = ["The key has no such job, or it ended too long ago. You can ", historyLink({ key, id }), "."];
  return [
    heading(`Job ${id}`),
    facts("Key", keyLink(key), link("This job in the history", "history", { key, id })),
    card("Status", job ? timeline([job], { isWhole: true }) : empty(gone)),
  ];
}
