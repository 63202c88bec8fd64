// What is wrong with the app as a whole, shown above every view.

import { refresh } from "./action.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { resumeApp } from "./operations.js";
import { when } from "./parts.js";
import { totalOf } from "./samples.js";

function banner(tone, text, ...controls) {
  return h("p", { class: `banner ${tone}`, "data-name": text }, text, controls);
}

// Of a poller that has an error.
export function failure({ error, value, at }) {
  return h(
    "p",
    { class: "banner bad", "data-name": "failure" },
    h("span", {}, error.message, value && [" What you see is out of date. It was read ", when(at), "."]),
    h("button", { onclick: refresh }, "Try again"),
  );
}

export function banners(overview) {
  const { app, broker_problem, declared, workers, workers_silent, partitions, partition_count } = overview;
  if (broker_problem) return banner("bad", `The broker cannot be used. ${broker_problem}`);
  if (workers_silent) return banner("bad", "No worker answers. One is connected, so it may be frozen or overloaded.");
  if (!workers.length) {
    const consequence = declared
      ? "Jobs wait in the broker until one does. Only a worker can count those that one had read."
      : `None has declared "${app}" yet.`;
    return banner("bad", `No worker is running. ${consequence}`);
  }
  const unowned = partition_count - partitions.length;
  const diverged = totalOf(overview, "diverged");
  return [
    diverged > 0 && banner("bad", `Diverged: ${plural(diverged, "job")}. Each holds its key and runs no step.`),
    unowned > 0 && banner("warn", `No owner answers for ${plural(unowned, "partition")}, whose jobs are not counted.`),
    partitions.some(({ paused }) => paused) &&
      banner("warn", "The app is paused. No further job begins.", resumeApp(overview)),
    [...new Set(workers.flatMap(({ problems }) => problems))].map((problem) => banner("bad", problem)),
  ];
}
