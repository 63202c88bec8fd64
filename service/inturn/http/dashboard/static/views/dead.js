// Failed jobs and unreadable messages, to retry or drop.

import { action, confirmed } from "../action.js";
import { call, get } from "../api.js";
import { h } from "../dom.js";
import { count, plural } from "../format.js";
import {
  actions,
  card,
  empty,
  errorText,
  filterForm,
  folded,
  heading,
  keyLink,
  table,
  textField,
  when,
} from "../parts.js";
import { href } from "../routes.js";

const PAGE_SIZE = 50;
const VERBS = {
  retry: { label: "Retry", route: "v1/dead/retry", options: {}, done: "Retried", warning: "Each job starts over." },
  resume: { label: "Resume from step", route: "v1/dead/retry", options: { resume: true }, done: "Resumed" },
  drop: { label: "Drop", route: "v1/dead/drop", options: {}, done: "Dropped", warning: "That cannot be undone." },
};

export const needsNoWorker = true;
// A look reads the whole queue, so it is taken only when the user asks.
export const everyMs = null;

export function load({ key, job, run, reason, offset }) {
  return get("v1/dead", { key, job, run, reason, offset, limit: PAGE_SIZE });
}

export function render(page, { key, job, run, reason, offset: given = 0 }) {
  const filters = { key: key || undefined, job: job || undefined, run: run || undefined, reason: reason || undefined };
  const offset = Number(given);
  const end = offset + page.letters.length;
  const turn = (label, to) => h("a", { href: href("dead", { ...filters, offset: Math.max(to, 0) }) }, label);
  return [
    heading(
      "Dead letters",
      action("Refresh", "", async () => {}, "read"),
      page.matched > 0 && [forAll(VERBS.retry, filters, page.matched), forAll(VERBS.drop, filters, page.matched)],
    ),
    filterForm(
      "dead",
      textField("Key", "key", key),
      textField("Job", "job", job),
      textField("Campaign run", "run", run),
      textField("Error contains", "reason", reason),
    ),
    card(
      "Oldest first",
      page.letters.length
        ? list(page.letters)
        : empty(page.total ? "No dead letter matches." : "There are no dead letters."),
      end > offset && h("span", { class: "muted" }, `${count(offset + 1)} to ${count(end)} of ${count(page.matched)}`),
      offset > 0 && turn("Previous page", offset - PAGE_SIZE),
      end < page.matched && turn("Next page", end),
    ),
  ];
}

function list(letters) {
  return table(letters, (letter) => letter.ref, {
    Key: ({ key }) => key && keyLink(key),
    Job: ({ job, id, run }) => [
      h("div", {}, job),
      h("span", { class: "name muted" }, id),
      run && h("div", {}, h("a", { href: href("dead", { job, run }) }, "Only this run")),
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

function forOne(verb, { ref, key }) {
  return action(verb.label, ref, async () => {
    if (verb === VERBS.drop && !(await confirmed(`Drop this dead letter of key "${key}"? ${verb.warning}`, verb.label)))
      return;
    return apply(verb, [ref]);
  });
}

// The letters that were counted are the ones touched, and none that came since.
function forAll(verb, filters, matched) {
  return action(`${verb.label} all ${count(matched)}`, "", async () => {
    const plan = await call("POST", verb.route, { ...filters, ...verb.options });
    if (!plan.count) throw nothingDone(plan);
    const left = plan.skipped.length ? ` ${count(plan.skipped.length)} more cannot be retried, and stay.` : "";
    const what = `${verb.label} ${plural(plan.count, "dead letter")}`;
    if (await confirmed(`${what}? ${verb.warning}${left}`, what)) return apply(verb, plan.refs);
  });
}

async function apply(verb, refs) {
  const report = await call("POST", verb.route, { refs, ...verb.options, confirm: true });
  if (!report.count) throw nothingDone(report);
  return `${verb.done} ${plural(report.count, "dead letter")}.`;
}

function nothingDone(report) {
  return new Error(report.skipped[0]?.why ?? "Somebody has retried or dropped that already.");
}
