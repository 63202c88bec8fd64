// Finding jobs across all keys.

import { get } from "../api.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { situation, stateOf } from "../job_parts.js";
import { jobActions } from "../operations.js";
import { actions, badge, card, choice, empty, filterForm, heading, keyLink, table, when } from "../parts.js";
import { href } from "../routes.js";

const PAGE_SIZE = 50;
const STATES = ["scheduled", "queued", "running", "waiting", "retrying", "succeeded", "failed", "cancelled", "expired"];

// Each search reads through all that the partitions hold.
export const everyMs = 10_000;

export function load({ state, job, after }) {
  return get("v1/jobs", { state, job, after, limit: PAGE_SIZE });
}

export function render(page, { state, job, after }, overview) {
  const options = (names) => names.map((name) => [name, name]);
  const names = new Set([...overview.job_names, ...(job ? [job] : [])]);
  const missesSome = overview.unread > 0 && ["queued", "scheduled", undefined].includes(state);
  return [
    heading("Jobs"),
    filterForm(
      "jobs",
      choice("State", "state", state, [["", "any unfinished"], ...options(STATES)]),
      choice("Job", "job", job, [["", "any"], ...options([...names])]),
    ),
    card(
      "By key and id",
      page.jobs.length ? list(page.jobs) : empty("No job matches."),
      after && h("a", { href: href("jobs", { state, job }) }, "First page"),
      page.next && h("a", { href: href("jobs", { state, job, after: page.next }) }, "Next page"),
    ),
    missesSome && empty(`Not searched: ${plural(overview.unread, "job")} still in the broker's backlog.`),
  ];
}

function list(jobs) {
  return table(jobs, (job) => [job.key, job.id], {
    Key: (job) => keyLink(job.key),
    Job: (job) => job.job,
    Id: (job) => h("span", { class: "name muted" }, job.id),
    State: (job) => badge(stateOf(job)),
    Since: (job) => when(job.since ?? (job.state === "queued" && job.due)),
    Details: situation,
    Actions: (job) => actions(jobActions(job)),
  });
}
