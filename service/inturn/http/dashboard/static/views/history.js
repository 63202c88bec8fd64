// Searching the archive for jobs that have ended.

import { get } from "../api.js";
import { h } from "../dom.js";
import { filterForm } from "../forms.js";
import { labels, situation } from "../job_parts.js";
import { FINAL_STATES } from "../operations.js";
import { badge, clipped, date, errorText, heading, keyLink, link, pageCard, table } from "../parts.js";
import { may } from "../rights.js";

const PAGE_SIZE = 50;
const LOCAL_TIME = /^(\d{4}-\d\d-\d\d)(?:[T ]+(\d\d:\d\d(?::\d\d)?))?$/;
export const PERIOD = { since: ["Since", "7d"], before: ["Before", "2030-01-31"] };

export const needs = "api";
export const everyMs = null;

// The list shows times in the browser's zone, so a date or time with no offset is meant in that.
// The API gets the text as typed, so that it still refuses a day that does not exist.
function withOffset(text) {
  const [, day, time = "00:00"] = LOCAL_TIME.exec(text?.trim()) ?? [];
  const minutes = -new Date(`${day}T${time}`).getTimezoneOffset();
  if (!day || Number.isNaN(minutes)) return text;
  const size = new Date(Math.abs(minutes) * 60_000).toISOString().slice(11, 16);
  return `${day}T${time}${minutes < 0 ? "-" : "+"}${size}`;
}

// A mistake in a filter is shown under the form, where it can be put right.
export function searchArchive(address, parameters) {
  const period = { since: withOffset(parameters.since), before: withOffset(parameters.before) };
  return get(address, { ...parameters, ...period, limit: PAGE_SIZE }).catch((error) => {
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
    refusal ? errorText(refusal) : pageCard("Latest first", jobs, list, nothing(key), next),
  ];
}

function nothing(key) {
  if (!key) return "No job matches.";
  return ["No job matches. See ", keyLink(key), " for its unfinished jobs, or for keys like it if it is unknown."];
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
