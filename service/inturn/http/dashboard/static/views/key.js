// One key: why it waits, and its jobs and their steps in order of time.

import { get, path } from "../api.js";
import { h } from "../dom.js";
import { absolute, count, duration } from "../format.js";
import { situation, stateOf, why } from "../job_parts.js";
import { jobActions, pauseKey, resumeKey } from "../operations.js";
import { actions, badge, card, empty, folded, heading, toneOf, when } from "../parts.js";
import { href } from "../routes.js";

const FINISHED_SHOWN = 5;
const STEP_WORDS = { sleep: "began", expect: "opened" };

export const everyMs = 2000;

export function load({ key = "" }) {
  return get(path`v1/keys/${key}`, { history: true });
}

export function render(status) {
  const { key, running, queued, scheduled, finished } = status;
  const earlier = finished.slice(FINISHED_SHOWN);
  const pausedByApp = status.reason === "the app is paused";
  return [
    heading(key, status.paused && !pausedByApp ? resumeKey(key) : pauseKey(key)),
    h(
      "p",
      { class: "facts" },
      badge(stateOf(status)),
      h("span", {}, why(status.reason)),
      h("span", { class: "muted" }, `Partition ${status.partition}`),
      h("a", { href: href("dead", { key }) }, "Dead letters of this key"),
    ),
    status.unread && empty("More jobs of this key may be in the broker's backlog."),
    finished.length > 0 &&
      card("Finished", [
        earlier.length > 0 &&
          h("details", {}, h("summary", {}, `${earlier.length} earlier`), timeline(earlier.reverse())),
        timeline(finished.slice(0, FINISHED_SHOWN).reverse()),
      ]),
    card("Now", running ? timeline([running]) : empty("No job holds this key.")),
    upcoming(
      "Next in turn",
      queued.map((job) => ({ ...job, reason: null })),
      status.queued_count,
    ),
    upcoming("Delayed", scheduled, status.scheduled_count),
  ];
}

function upcoming(title, jobs, total) {
  const tally = h(
    "span",
    { class: "muted" },
    total > jobs.length ? `The first ${jobs.length} of ${count(total)}` : total,
  );
  return total > 0 && card(title, timeline(jobs), tally);
}

function timeline(jobs) {
  return h(
    "ol",
    { class: "timeline" },
    jobs.map((job) =>
      h(
        "li",
        { class: `job ${toneOf(stateOf(job))}`, "data-name": job.id },
        h(
          "div",
          { class: "heading" },
          h(
            "div",
            { class: "facts" },
            h("b", {}, job.job),
            h("span", { class: "name muted" }, job.id),
            badge(stateOf(job)),
            h("span", { class: "muted" }, when(job.since ?? (job.state === "queued" && job.due))),
          ),
          actions(jobActions(job)),
        ),
        job.steps.length > 0 &&
          h(
            "ol",
            { class: "steps", "aria-label": "Steps" },
            job.steps.map((each) => step(each, job)),
          ),
        situation(job),
        job.result !== null && job.result !== undefined && folded("Result", JSON.stringify(job.result, null, 2)),
      ),
    ),
  );
}

function step({ step: name, state, at }, job) {
  const offset = job.started && ` at +${duration(Math.max(new Date(at) - new Date(job.started), 0))}`;
  return h(
    "li",
    { class: toneOf(state), title: `${name}, ${absolute(at)}` },
    h("b", {}, name.split("/").at(-1).split("#")[0]),
    " ",
    h("span", { class: "muted" }, STEP_WORDS[state] ?? state, offset),
  );
}
