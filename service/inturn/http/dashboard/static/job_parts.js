// How a job's status is shown.

import { h } from "./dom.js";
import { absolute, count, duration, plural, sentence } from "./format.js";
import { FINAL_STATES, jobActions } from "./operations.js";
import {
  actions,
  badge,
  clipped,
  errorText,
  facts,
  folded,
  jobLink,
  jsonText,
  keyLink,
  link,
  muted,
  toneOf,
  when,
} from "./parts.js";
import { may } from "./rights.js";

const STEP_WORDS = { sleep: "began", expect: "opened", children: "sent" };
const CHILDREN_LISTED = 10;

// Of a job, or of the key that it holds.
export function stateOf({ state, diverged, running }) {
  return diverged || running?.diverged ? "diverged" : state;
}

export function sinceOf(job) {
  return when(job.since ?? (job.state === "queued" && job.due));
}

export function why(reason) {
  return reason && `${sentence(reason)}.`;
}

// What it does or waits for, and until when.
export function situation(job) {
  const all = [
    job.step && ["step ", h("b", {}, job.step)],
    job.progress && h("b", {}, job.progress),
    job.attempt && `attempt ${job.attempt}`,
    job.worker && `on ${job.worker}`,
    job.state !== "retrying" && job.reason,
    job.until && [job.state === "retrying" ? "next try " : "goes on ", when(job.until)],
    job.state === "scheduled" && ["due ", when(job.due)],
    job.cancelling && "being cancelled",
    job.retries && `retried ${plural(job.retries, "time")} by an operator`,
    job.forgotten && ["its details are no longer kept here; ", historyLink(job)],
  ].filter(Boolean);
  const line = all.map((fact, position) => [position > 0 && " · ", fact]);
  return [all.length > 0 && h("div", { class: "muted" }, line), errorText(job.error)];
}

export function historyLink({ key, id }) {
  return link("look in the history", "history", { key, id });
}

// What it was submitted with, and by whom.
export function labels(job) {
  const { args, args_count, omitted_args, meta, tenant, priority, submitter, parent } = job;
  const shown = Object.keys(args ?? {}).length;
  const omitted = args ? args_count - shown : 0;
  const names = `${omitted_args.join(", ")}${omitted > omitted_args.length ? ", …" : ""}`;
  const rows = Object.entries({
    arguments: (shown > 0 || omitted > 0) && [shown > 0 && jsonText(args), omitted > 0 && tooLong(job, names)],
    meta: meta && jsonText(meta),
    tenant: tenant && link(tenant, "jobs", { tenant }),
    priority,
    "submitted by": submitter,
    parent: parent && relative(parent),
  }).filter(([, value]) => value);
  if (!args && args_count !== 0 && !job.forgotten && !job.job?.startsWith("inturn.")) {
    rows.unshift(["arguments", muted(may("payloads") ? "not at hand" : "hidden from this token")]);
  }
  const pair = ([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return rows.length > 0 && h("dl", {}, rows.map(pair));
}

function tooLong({ key, id, ref, state, isWhole }, what) {
  const page = ref ? link("Open the job", "archived", { ref }) : link("Open the job", "job", { key, id });
  const archive = !ref && FINAL_STATES.includes(state) && ["You can ", historyLink({ key, id }), "."];
  return h("div", { class: "muted" }, `Too long to show here: ${what}. `, isWhole ? archive : page);
}

function relative(job) {
  return h("span", {}, keyLink(job.key), muted(" / "), jobLink(job));
}

// `isWhole` says that these are not from a list, so there is no page with more of them.
export function timeline(jobs, { isWhole = false } = {}) {
  const entry = (job) =>
    h(
      "li",
      { class: `job ${toneOf(stateOf(job))}`, "data-name": job.id },
      h(
        "div",
        { class: "heading" },
        facts(clipped(job.job), jobLink(job), badge(stateOf(job)), muted(sinceOf(job))),
        // The archive tells of the past, and the job may have been retried since.
        !job.ref && actions(jobActions(job)),
      ),
      labels(job),
      steps(job),
      situation(job),
      children(job),
      result(job),
    );
  const entries = jobs.map((job) => entry({ ...job, isWhole }));
  return h("ol", { class: "timeline" }, entries);
}

function result(job) {
  if (job.omitted_result_chars) return tooLong(job, `a result of ${count(job.omitted_result_chars)} characters`);
  return job.result !== null && folded("Result", JSON.stringify(job.result, null, 2));
}

function children({ children, isWhole }) {
  if (!children) return null;
  const listed = isWhole ? children.waiting_for : children.waiting_for.slice(0, CHILDREN_LISTED);
  return h(
    "div",
    { class: "facts", role: "group", "aria-label": "Children" },
    muted(`${count(children.count - children.unfinished)} of ${plural(children.count, "child job")} ended`),
    listed.length > 0 && [muted("still to end:"), listed.map(relative)],
    children.unfinished > listed.length && muted(`and ${count(children.unfinished - listed.length)} more`),
  );
}

function steps(job) {
  const nameOf = ({ step }) => step.split("/").at(-1).split("#")[0];
  const offset = (at) => job.started && ` at +${duration(Math.max(new Date(at) - new Date(job.started), 0))}`;
  const item = (step) =>
    h(
      "li",
      { class: toneOf(step.state), title: `${step.step}, ${absolute(step.at)}` },
      h("b", {}, nameOf(step)),
      " ",
      muted(STEP_WORDS[step.state] ?? step.state, offset(step.at)),
      errorText(step.error),
      step.result !== null && step.result !== undefined && jsonText(step.result),
      step.omitted_result_chars && h("div", {}, muted(`a result of ${count(step.omitted_result_chars)} characters`)),
    );
  const { length } = job.steps;
  if (!length) return null;
  return [
    job.step_count > length && muted(`The last ${count(length)} of ${count(job.step_count)} steps:`),
    h("ol", { class: "steps", "aria-label": "Steps" }, job.steps.map(item)),
  ];
}
