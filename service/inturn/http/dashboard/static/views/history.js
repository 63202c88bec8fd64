// Searching the archive for jobs that have ended.

import { get } from "../api.js";
import { h } from "../dom.js";
import { filterForm } from "../forms.js";
import { labels, situation } from "../job_parts.js";
import { FINAL_STATES } from "../operations.js";
import { badge, clipped, date, errorText, heading, keyLink, link, pageCard, table } from "../parts.js";
import { may } from "../rights.js";

const PAGE_SIZE = 50;
export const PERIOD = { since: ["Since", "7d"], before: ["Before", "2030-01-31T12:00Z"] };

export const needs = "api";
export const everyMs = null;

// A mistake in a filter is shown under the form, where it can be put right.
export function searchArchive(address, parameters) {
  return get(address, { ...parameters, limit: PAGE_SIZE }).catch((error) => {
    if (error.status !== 422 && error.status !== 409) throw error;
    return { refusal: error.message };
  });
}

export function load(parameters) {
  return searchArchive("v1/history", parameters);
}

export function render({ jobs, next, refusal }, { key, since, before }) {
  return [
    heading("History of jobs", link("Operators' actions", "actions", { key, since, before })),
    filterForm({
      key: "Key",
      id: "Id",
      job: "Job",
      state: ["State", [["", "any"], ...FINAL_STATES]],
      tenant: "Tenant",
      submitter: "Submitted by",
      ...(may("payloads") && { meta: ["Meta", "name=text"] }),
      ...PERIOD,
    }),
    refusal ? errorText(refusal) : pageCard("Latest first", jobs, list, "No job matches.", next),
  ];
}

function list(jobs) {
  return table(jobs, (job) => job.ref, {
    Ended: (job) => date(job.ended),
    Key: (job) => keyLink(job.key),
    Job: ({ job, id, ref }) => [
      clipped(job),
      h("div", {}, h("span", { class: "name" }, link(id, "archived", { ref }))),
    ],
    State: (job) => badge(job.state),
    Details: (job) => [labels(job), situation(job)],
  });
}
