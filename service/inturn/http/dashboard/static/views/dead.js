// Failed jobs and unreadable messages, to retry or drop.

import { action, confirmed, confirmedAction } from "../action.js";
import { LONG_PATIENCE_MS, call, get } from "../api.js";
import { h } from "../dom.js";
import { count, plural } from "../format.js";
import { filterForm, hasUnappliedFilter, refreshButton } from "../forms.js";
import {
  actions,
  card,
  clipped,
  empty,
  errorText,
  folded,
  heading,
  jobLink,
  keyLink,
  link,
  muted,
  table,
  when,
} from "../parts.js";
import { hrefWith } from "../routes.js";

const PAGE_SIZE = 50;
const FILTERS = { key: "Key", job: "Job", run: "Campaign run", reason: "Error contains" };
const VERBS = {
  retry: { label: "Retry", route: "v1/dead/retry", done: "Retried", effect: "Each job starts over." },
  resume: {
    label: "Resume from step",
    route: "v1/dead/retry",
    options: { resume: true },
    done: "Resumed",
    effect: "The job goes on from its failed step.",
  },
  drop: { label: "Drop", route: "v1/dead/drop", done: "Dropped", effect: "That cannot be undone." },
};

export const needs = "broker";
// A look reads the whole queue.
export const everyMs = null;

// If the page has been emptied, it gives the last one that has letters.
export async function load({ key, job, run, reason, offset: given = 0 }) {
  const read = async (offset) => {
    const query = { key, job, run, reason, offset, limit: PAGE_SIZE, with_refs: true };
    return { ...(await get("v1/dead", query, LONG_PATIENCE_MS)), offset };
  };
  const page = await read(Number(given));
  if (page.letters.length || !page.matched) return page.matched ? page : { ...page, offset: 0 };
  return read(Math.floor((page.matched - 1) / PAGE_SIZE) * PAGE_SIZE);
}

export function render(page, parameters) {
  const { letters, matched, total, offset } = page;
  const end = offset + letters.length;
  const turn = (label, to) => h("a", { href: hrefWith({ offset: Math.max(to, 0) }) }, label);
  return [
    heading(
      "Dead letters",
      refreshButton(),
      matched > 0 && [VERBS.retry, VERBS.drop].map((verb) => forAll(verb, page, parameters)),
    ),
    filterForm(FILTERS),
    card(
      "Oldest first",
      letters.length ? list(letters) : empty(total ? "No dead letter matches." : "There are no dead letters."),
      end > offset && muted(`${count(offset + 1)} to ${count(end)} of ${count(matched)}`),
      offset > 0 && turn("Previous page", offset - PAGE_SIZE),
      end < matched && turn("Next page", end),
    ),
  ];
}

function list(letters) {
  return table(letters, (letter) => letter.ref, {
    Key: ({ key }) => key && keyLink(key),
    Job: ({ key, job, id, run }) => [
      clipped(job),
      id && h("div", {}, key && !run ? jobLink({ key, id }) : h("span", { class: "name muted" }, id)),
      run && h("div", {}, link(`Run ${run}`, "dead", { job, run })),
    ],
    When: ({ at }) => when(at),
    Error: ({ reason, body, traceback }) => [
      errorText(reason),
      folded("Message", body),
      traceback && folded("Traceback", traceback),
    ],
    Actions: (letter) =>
      actions(
        letter.resumable && forOne(VERBS.resume, letter),
        letter.retryable && forOne(VERBS.retry, letter),
        forOne(VERBS.drop, letter),
      ),
  });
}

function forOne(verb, { ref, key, id, job, reason }) {
  const what = `the dead letter of ${id ? `job "${id}"` : "a message"}${job ? ` (${job})` : ""} of key "${key}"`;
  const question = [`${verb.label}: ${what}? ${verb.effect}`, errorText(reason)];
  return confirmedAction(verb.label, ref, question, async () => {
    await apply(verb, { refs: [ref], confirm: true });
    return `${verb.done} ${what}.`;
  });
}

// It reaches only the letters that the list counted, and none that came since.
function forAll(verb, { refs, matched }, parameters) {
  const used = Object.keys(FILTERS).filter((name) => parameters[name]);
  const filter = used.map((name) => `${FILTERS[name].toLowerCase()} "${parameters[name]}"`).join(", ");
  const scope = filter ? `The filter is: ${filter}.` : "There is no filter, so they are of every key and job.";
  const label = `${verb.label} ${refs.length < matched ? "the first" : "all"} ${count(refs.length)}`;
  return action(label, "", async () => {
    if (hasUnappliedFilter()) throw new Error("The list does not have the filter that you typed. Press Search first.");
    const plan = await apply(verb, { refs });
    const left = plan.skipped.length ? ` ${count(plan.skipped.length)} more cannot be retried, and stay.` : "";
    const what = `${verb.label} ${plural(plan.count, "dead letter")}`;
    if (!(await confirmed(`${what}? ${scope} ${verb.effect}${left}`, what))) return;
    const report = await apply(verb, { refs: plan.refs, confirm: true });
    return `${verb.done} ${plural(report.count, "dead letter")}.`;
  });
}

async function apply(verb, order) {
  const report = await call("POST", verb.route, {}, { ...order, ...verb.options });
  if (!report.count) throw new Error(report.skipped[0]?.why ?? "Somebody has retried or dropped that already.");
  return report;
}
