// The history behind the charts. The API keeps none, so it begins when the page is opened.

import { sum } from "./format.js";

const KEPT_MS = 30 * 60_000;

export const samples = [];
let previous = null;

export function divergedIn(overview) {
  return sum(overview.partitions, (partition) => partition.diverged);
}

export function jobsIn(overview, state) {
  return sum(overview.partitions, (partition) => partition.jobs[state]);
}

// Null stands for a moment at which nothing could be learned.
export function addSample(overview) {
  const sample = { at: Date.now() };
  if (overview && !overview.broker_problem) {
    sample.queued = overview.unread + jobsIn(overview, "queued");
    sample.running = jobsIn(overview, "running");
    sample.retrying = jobsIn(overview, "retrying");
    if (previous) {
      sample.succeeded = rate(overview, "succeeded");
      sample.failed = rate(overview, "failed");
    }
  }
  previous = "queued" in sample ? overview : null;
  samples.push(sample);
  while (samples[0].at < sample.at - KEPT_MS) samples.shift();
}

// Worker by worker and on its own clock, so that one which comes or goes makes no spike.
function rate(overview, state) {
  return sum(overview.workers, (worker) => {
    const before = previous.workers.find((other) => other.worker === worker.worker);
    if (!before || worker.clock <= before.clock) return 0;
    return (1000 * ((worker.finished[state] ?? 0) - (before.finished[state] ?? 0))) / (worker.clock - before.clock);
  });
}
