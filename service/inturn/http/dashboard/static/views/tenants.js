// How many jobs each tenant has.

import { get } from "../api.js";
import { count, plural, sentence } from "../format.js";
import { refreshButton } from "../forms.js";
import { card, empty, heading, link, muted, table } from "../parts.js";

const LISTED = 200;
const STATES = ["queued", "running", "waiting", "retrying"];

// Each look makes every partition count its jobs.
export const everyMs = null;

export function load() {
  return get("v1/tenants", { limit: LISTED });
}

export function render({ tenants, total, uncounted }, _, overview) {
  const missed = uncounted + overview.unread;
  return [
    heading("Tenants", refreshButton()),
    card(
      "Most jobs first",
      tenants.length ? list(tenants) : empty("No job is queued or has begun."),
      total > tenants.length && muted(`The first ${tenants.length} of ${count(total)}`),
    ),
    missed > 0 && empty(`Not counted: ${plural(missed, "job")} further back in the backlog.`),
  ];
}

function list(tenants) {
  const column = (state) => [
    `#${sentence(state)}`,
    ({ tenant, jobs: { [state]: jobs = 0 } }) =>
      tenant && jobs ? link(count(jobs), "jobs", { tenant, state }) : count(jobs),
  ];
  return table(tenants, ({ tenant }) => tenant, {
    Tenant: ({ tenant }) => (tenant ? link(tenant, "jobs", { tenant }) : muted("no tenant")),
    ...Object.fromEntries(STATES.map(column)),
  });
}
