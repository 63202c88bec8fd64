// The app at a glance: how much is done, how much waits, and what is in the way.

import { get, path } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { count, duration, plural, sum } from "../format.js";
import { situation, why } from "../job_parts.js";
import { jobActions, pauseApp, resumeKey } from "../operations.js";
import { actions, badge, card, empty, heading, keyLink, table, toneOf } from "../parts.js";
import { href } from "../routes.js";
import { divergedIn, jobsIn, samples } from "../samples.js";

const LISTED = 8;

export const everyMs = 5000;

export async function load(_, overview) {
  // A browser cannot address these two keys. They are still listed as stuck.
  const keys = stuckIn(overview).filter(({ key, diverged }) => diverged && key !== "." && key !== "..");
  const [retrying, ...statuses] = await Promise.all([
    get("v1/jobs", { state: "retrying", limit: LISTED }),
    ...keys.slice(0, LISTED).map(({ key }) => get(path`v1/keys/${key}`)),
  ]);
  return { retrying, diverged: statuses.map(({ running }) => running).filter((job) => job?.diverged) };
}

export function render(data, _, overview) {
  const { retrying, diverged = [] } = data ?? {};
  const waiting = overview.unread + jobsIn(overview, "queued");
  const canPause = overview.partitions.some(({ paused }) => !paused);
  return [
    heading("Overview", canPause && pauseApp(overview.app, waiting)),
    tiles(overview, waiting),
    diverged.length > 0 && divergedJobs(diverged, divergedIn(overview)),
    h(
      "div",
      { class: "pair" },
      card(
        "Jobs finished per second",
        chart(samples, [
          { name: "succeeded", tone: "good" },
          { name: "failed", tone: "bad" },
        ]),
      ),
      card(
        "Backlog",
        chart(samples, [
          { name: "queued", tone: "wait" },
          { name: "running", tone: "busy" },
          { name: "retrying", tone: "warn" },
        ]),
      ),
    ),
    overview.partitions.length > 0 &&
      h(
        "div",
        { class: "pair" },
        card("Stuck keys", stuckKeys(overview)),
        card(
          "Retrying",
          retryingJobs(retrying),
          retrying?.next && h("a", { href: href("jobs", { state: "retrying" }) }, "All"),
        ),
      ),
    !overview.broker_problem &&
      h("div", { class: "pair" }, card("Workers", workers(overview)), card("Partitions", partitions(overview))),
  ];
}

function tiles(overview, waiting) {
  const tile = (label, value, link, tone) =>
    h(
      "a",
      { class: `card tile ${value && tone ? tone : ""}`, href: link },
      label,
      h("b", {}, value === null ? "–" : count(value)),
    );
  const ofState = (label, state, tone) =>
    tile(label, overview.partitions.length ? jobsIn(overview, state) : null, href("jobs", { state }), tone);
  return h(
    "div",
    { class: "tiles" },
    tile("Queued", overview.declared ? waiting : null, href("jobs", { state: "queued" })),
    ofState("Running", "running"),
    ofState("Waiting", "waiting"),
    ofState("Scheduled", "scheduled"),
    ofState("Retrying", "retrying", "warn"),
    tile("Dead letters", overview.declared ? overview.dead : null, href("dead"), "bad"),
  );
}

function divergedJobs(jobs, total) {
  return card(
    "Diverged",
    table(jobs, (job) => [job.key, job.id], {
      Key: (job) => keyLink(job.key),
      Job: (job) => job.job,
      Error: situation,
      Actions: (job) => actions(jobActions(job)),
    }),
    total > jobs.length && h("a", { href: href("jobs", { state: "retrying" }) }, `${jobs.length} of ${count(total)}`),
  );
}

function stuckIn(overview) {
  const stuck = overview.partitions.flatMap((partition) => partition.stuck);
  return stuck.sort((a, b) => b.diverged - a.diverged || b.queued - a.queued);
}

function stuckKeys(overview) {
  const stuck = stuckIn(overview);
  if (!stuck.length) return empty("No key is paused or held up.");
  const list = (rows) =>
    table(rows, (row) => row.key, {
      Key: (row) => keyLink(row.key),
      "#Behind": (row) => count(row.queued),
      Why: (row) => h("div", { class: "why" }, why(row.reason)),
      Actions: (row) => actions(row.reason?.startsWith("the key is paused") && resumeKey(row.key)),
    });
  const rest = stuck.slice(LISTED);
  return [
    list(stuck.slice(0, LISTED)),
    rest.length > 0 && h("details", {}, h("summary", {}, `${rest.length} more`), list(rest)),
  ];
}

function retryingJobs(page) {
  if (!page) return empty("Loading…");
  const jobs = page.jobs.filter((job) => !job.diverged);
  if (!jobs.length) return empty(page.jobs.length ? "See the diverged jobs above." : "No job is being retried.");
  return table(jobs, (job) => [job.key, job.id], {
    Key: (job) => keyLink(job.key),
    Job: (job) => job.job,
    "Last error": situation,
    Actions: (job) => actions(jobActions(job)),
  });
}

function workers(overview) {
  if (!overview.workers.length) return empty("None is running.");
  return table(overview.workers, (worker) => worker.worker, {
    Worker: (worker) => [
      h("span", { class: "name", title: `inturn ${worker.version}` }, worker.worker),
      " ",
      worker.leaving && badge("stopping"),
    ],
    Up: (worker) => duration(worker.clock - worker.started),
    "#Partitions": (worker) => worker.owned.length,
    "#Slots in use": (worker) => `${count(worker.running)} / ${count(worker.concurrency)}`,
    "#Finished": (worker) => count(sum(Object.values(worker.finished))),
  });
}

function partitions(overview) {
  return h(
    "ul",
    { class: "partitions" },
    Array.from({ length: overview.partition_count }, (_, number) => {
      const partition = overview.partitions.find((each) => each.partition === number);
      const state = !partition ? "unowned" : partition.full ? "full" : partition.paused ? "paused" : "serving";
      const jobs = partition && plural(sum(Object.values(partition.jobs)), "job");
      return h(
        "li",
        { class: toneOf(state), title: partition && `Owned by ${partition.owner}` },
        h(
          "div",
          { class: "heading" },
          h("b", {}, String(number).padStart(2, "0")),
          h("span", {}, state === "serving" ? jobs : state),
        ),
        h("small", {}, partition?.owner ?? "–"),
      );
    }),
  );
}
