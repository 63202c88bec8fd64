// One ending of a job, whole, from the archive.

import { get, path } from "../api.js";
import { timeline } from "../job_parts.js";
import { card, date, facts, heading, keyLink, link, muted } from "../parts.js";

export const section = "history";
export const needs = "api";

export function load({ ref = "" }) {
  return get(path`v1/history/${ref}`);
}

export function render(job) {
  const { key, id, ended } = job;
  return [
    heading(`Job ${id}`),
    facts("Key", keyLink(key), muted("ended ", date(ended)), link("Operators' actions", "actions", { key })),
    card("From the archive", timeline([job], { isWhole: true })),
  ];
}
