// The app at a glance: how much is done, how much waits, and what is in the way.

import { get, path } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { count, duration, plural, sum } from "../format.js";
import { situation } from "../job_parts.js";
import { jobActions, pauseApp } from "../operations.js";
import { actions, badge, card, clipped, empty, heading, keyLink, link, muted, table, toneOf, when } from "../parts.js";
import { may } from "../rights.js";
import { href } from "../routes.js";
import { isWhole, jobsIn, samples, totalOf } from "../samples.js";
import { NONE_STUCK, stuckKeys } from "./stuck.js";

const LISTED = 8;

export const everyMs = 5000;

export async function load(_, overview) {
  // A browser cannot address these two keys. They are still listed as stuck.
  const keys = stuckIn(overview).filter(({ key, diverged }) => diverged && key !== "." && key !== "..");
  const [retrying, ...statuses] = await Promise.all([
    get("v1/jobs", { state: "retrying", limit: Math.min(LISTED + keys.length, 100) }),
    ...keys.slice(0, LISTED).map(({ key }) => get(path`v1/keys/${key}`)),
  ]);
  return {
    retrying: retrying.jobs.filter((job) => !job.diverged).slice(0, LISTED),
    diverged: statuses.map(({ running }) => running).filter((job) => job?.diverged),
  };
}

export function render(data, _, overview) {
  const { retrying = [], diverged = [] } = data ?? {};
  const canPause = overview.partitions.some(({ paused }) => !paused);
  const stuck = stuckIn(overview).slice(0, LISTED);
  const divergedCount = totalOf(overview, "diverged");
  const retryingCount = jobsIn(overview, "retrying") - divergedCount;
  const jobList = (title, jobs, total, nothing) =>
    excerpt(title, jobs, failingJobs, total, nothing, "jobs", { state: "retrying" });
  return [
    heading("Overview", may("submit") && link("Submit a job", "submit"), canPause && pauseApp(overview)),
    tiles(overview),
    diverged.length > 0 && jobList("Diverged", diverged, divergedCount),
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
        excerpt("Stuck keys", stuck, stuckKeys, totalOf(overview, "stuck_count"), NONE_STUCK, "stuck"),
        jobList(
          "Retrying",
          retrying,
          retryingCount,
          retryingCount ? "None is listed yet." : "No job is being retried.",
        ),
      ),
    !overview.broker_problem &&
      h("div", { class: "pair" }, card("Workers", workers(overview)), card("Partitions", partitions(overview))),
  ];
}

// Only a partition's owner knows of the jobs that it has read. Without all of them a count is only a floor,
// which may be far too low, and so must not stand where the figure does.
function tiles(overview) {
  const tile = (label, value, isExact, address, tone, lastCounted) =>
    h(
      "a",
      { class: `card tile ${value && tone ? tone : ""}`, href: address },
      label,
      h("b", {}, isExact ? count(value) : "unknown"),
      !isExact && value > 0 && h("small", {}, `at least ${count(value)}, perhaps many more`),
      !isExact && lastCounted,
    );
  const lastCounted = (state) => {
    const sample = samples.findLast((each) => state in each);
    return sample && h("small", {}, `was ${count(sample[state])}, `, when(new Date(sample.at).toISOString()));
  };
  const ofState = (label, state, tone) =>
    tile(label, jobsIn(overview, state), isWhole(overview), href("jobs", { state }), tone, lastCounted(state));
  return h(
    "div",
    { class: "tiles" },
    ofState("Queued", "queued"),
    ofState("Running", "running"),
    ofState("Waiting", "waiting"),
    ofState("Scheduled", "scheduled"),
    ofState("Retrying", "retrying", "warn"),
    tile("Paused keys", totalOf(overview, "paused_keys"), isWhole(overview), href("stuck"), "warn"),
    tile("Dead letters", overview.dead, overview.declared, href("dead"), "bad"),
  );
}

function stuckIn(overview) {
  const stuck = overview.partitions.flatMap((partition) => partition.stuck);
  return stuck.sort((a, b) => b.diverged - a.diverged || b.queued - a.queued);
}

// The first few of a list, with a link to all of it.
function excerpt(title, rows, list, total, nothing, view, parameters) {
  const all = total > rows.length && link(`${rows.length} of ${count(total)}: see all`, view, parameters);
  return card(title, rows.length ? list(rows) : empty(nothing), all);
}

function failingJobs(jobs) {
  return table(jobs, (job) => [job.key, job.id], {
    Key: (job) => keyLink(job.key),
    Job: (job) => clipped(job.job),
    Error: situation,
    Actions: (job) => actions(jobActions(job)),
  });
}

function workers(overview) {
  if (!overview.workers.length) return empty(overview.workers_silent ? "None answers." : "None is running.");
  return table(overview.workers, (worker) => worker.worker, {
    Worker: (worker) => [
      h("span", { class: "name", title: `inturn ${worker.version}` }, worker.worker),
      " ",
      worker.leaving && badge("stopping"),
      worker.tags.length > 0 && h("div", {}, muted(worker.tags.includes("*") ? "every tag" : worker.tags.join(", "))),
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
