// What is wrong with the app as a whole, shown above every view.

import { h } from "./dom.js";
import { plural } from "./format.js";
import { resumeApp } from "./operations.js";
import { divergedIn } from "./samples.js";

export function banner(tone, text, ...controls) {
  return h("p", { class: `banner ${tone}`, "data-name": text }, text, controls);
}

export function banners(overview, error) {
  if (error) return banner("bad", `${error.message} What you see may be out of date.`);
  const { app, broker_problem, declared, workers, partitions, partition_count } = overview;
  if (broker_problem) return banner("bad", `The broker cannot be used. ${broker_problem}`);
  if (!workers.length) {
    const consequence = declared ? "Jobs wait in the broker until one does." : `None has declared "${app}" yet.`;
    return banner("bad", `No worker is running. ${consequence}`);
  }
  const unowned = partition_count - partitions.length;
  const diverged = divergedIn(overview);
  return [
    diverged > 0 && banner("bad", `Diverged: ${plural(diverged, "job")}. Each holds its key and runs no step.`),
    unowned > 0 && banner("warn", `No owner answers for ${plural(unowned, "partition")}, whose jobs are not counted.`),
    partitions.some(({ paused }) => paused) && banner("warn", "The app is paused. No further job begins.", resumeApp()),
    [...new Set(workers.flatMap(({ problems }) => problems))].map((problem) => banner("bad", problem)),
  ];
}
