// Finding jobs across all keys.

import { get } from "../api.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { filterForm } from "../forms.js";
import { labels, sinceOf, situation, stateOf } from "../job_parts.js";
import { FINAL_STATES, UNFINISHED, jobActions } from "../operations.js";
import { actions, badge, clipped, empty, heading, jobLink, keyLink, link, pageCard, table } from "../parts.js";
import { may } from "../rights.js";

const PAGE_SIZE = 50;

// Each search reads through all that the partitions hold.
export const everyMs = 10_000;

export function load({ state, job, tenant, after }) {
  return get("v1/jobs", { state, job, tenant, after, limit: PAGE_SIZE });
}

export function render(page, { state, job }, overview) {
  const names = new Set([...overview.job_names, ...(job ? [job] : [])]);
  const missesSome = overview.unread > 0 && ["queued", "scheduled", undefined].includes(state);
  return [
    heading("Jobs", may("submit") && link("Submit a job", "submit")),
    filterForm({
      state: ["State", [["", "unfinished"], ...UNFINISHED, ...FINAL_STATES]],
      job: ["Job", [["", "any"], ...names]],
      tenant: "Tenant",
    }),
    pageCard("By key and id", page.jobs, list, "No job matches.", page.next),
    missesSome && empty(`Not searched: ${plural(overview.unread, "job")} still in the broker's backlog.`),
  ];
}

function list(jobs) {
  return table(jobs, (job) => [job.key, job.id], {
    Key: (job) => keyLink(job.key),
    Job: (job) => [clipped(job.job), h("div", {}, jobLink(job))],
    State: (job) => badge(stateOf(job)),
    Since: sinceOf,
    Details: (job) => [labels(job), situation(job)],
    Actions: (job) => actions(jobActions(job)),
  });
}
