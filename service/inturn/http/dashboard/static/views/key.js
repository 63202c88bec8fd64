// One key: why it waits, its jobs and their steps in order of time, and its state.

import { get, path } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { stateOf, timeline, why } from "../job_parts.js";
import { pauseKey, resumeKey } from "../operations.js";
import { badge, card, empty, facts, heading, jsonText, keyLink, link, muted, table, visible, when } from "../parts.js";
import { may } from "../rights.js";

const FINISHED_SHOWN = 5;

export const section = "jobs";
export const everyMs = 2000;

// For an unknown key, `history` makes every partition look for keys like it. Once is enough.
export async function load({ key = "" }, _, previous) {
  const address = path`v1/keys/${key}`;
  const status = previous?.known === false && (await get(address));
  return status && !status.known ? { ...status, near: previous.near } : get(address, { history: true });
}

export function render(status) {
  const { key, known, running, paused_by, queued, queued_count, scheduled, values } = status;
  const inTurn = queued.map((job) => ({ ...job, reason: null }));
  return [
    heading(
      visible(key),
      may("submit") && link("Submit a job", "submit", { key }),
      status.pause ? resumeKey(status, queued_count, paused_by) : pauseKey(status),
    ),
    facts(
      !known && badge("unknown"),
      (known || status.paused) && badge(stateOf(status)),
      status.reason && h("span", {}, why(status.reason)),
      muted(`Partition ${status.partition}`),
      link("Its history", "history", { key }),
      link("Operators' actions", "actions", { key }),
      link("Its dead letters", "dead", { key }),
    ),
    status.unread && empty("More jobs of this key may be in the broker's backlog."),
    !known && card("Unknown key", unknownKey(status)),
    paused_by && card("Paused by", timeline([paused_by])),
    finishedJobs(status),
    known && card("Now", running ? timeline([running]) : empty("No job holds this key.")),
    upcoming("Next in turn", inTurn, queued_count),
    upcoming("Delayed", scheduled, status.scheduled_count),
    Object.keys(values).length > 0 && card("State", state(values)),
  ];
}

function unknownKey({ key, near }) {
  return [
    empty(`Key "${key}" has no job and no state, and no job of it has ended lately.`),
    near.length > 0 && facts("Did you mean:", near.map(keyLink)),
  ];
}

function finishedJobs({ key, finished, finished_count, paused_by }) {
  const others = finished.filter((job) => job.id !== paused_by?.id || job.since !== paused_by.since);
  const earlier = others.slice(FINISHED_SHOWN).reverse();
  if (!others.length) return null;
  return card(
    "Finished",
    [
      earlier.length > 0 && h("details", {}, h("summary", {}, `${earlier.length} earlier`), timeline(earlier)),
      timeline(others.slice(0, FINISHED_SHOWN).reverse()),
    ],
    finished_count > finished.length && [
      muted(`The last ${finished.length} of ${count(finished_count)}`),
      link("More in the history", "history", { key }),
    ],
  );
}

function upcoming(title, jobs, total) {
  const tally = total > jobs.length ? `The first ${jobs.length} of ${count(total)}` : total;
  return total > 0 && card(title, timeline(jobs), muted(tally));
}

function state(values) {
  return table(Object.entries(values), ([name]) => name, {
    Name: ([name]) => h("span", { class: "name" }, name),
    Value: ([, { value }]) => (may("payloads") ? jsonText(value) : muted("hidden from this token")),
    Expires: ([, { expires }]) => when(expires) ?? "never",
  });
}
