// The history behind the charts. The API keeps none, so it begins when the page is opened.

import { sum } from "./format.js";

const KEPT_MS = 30 * 60_000;

export const samples = [];
let previous = null;

export function totalOf(overview, field) {
  return sum(overview.partitions, (partition) => partition[field]);
}

export function jobsIn(overview, state) {
  return sum(overview.partitions, (partition) => partition.jobs[state]) + (state === "queued" ? overview.unread : 0);
}

// Whether every partition's owner has answered.
export function isWhole(overview) {
  return overview.partitions.length === overview.partition_count;
}

export function forgetSamples() {
  samples.length = 0;
  previous = null;
}

// Null stands for a moment at which the API did not answer.
export function addSample(overview) {
  const sample = { at: Date.now() };
  if (overview && isWhole(overview)) {
    sample.queued = jobsIn(overview, "queued");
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
