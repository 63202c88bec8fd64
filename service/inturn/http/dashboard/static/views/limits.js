// The limits in use, with who holds them and who waits.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, duration } from "../format.js";
import { filterForm } from "../forms.js";
import { clipped, facts, heading, keyLink, muted, pageCard, table, when } from "../parts.js";

const PAGE_SIZE = 50;

export const everyMs = 5000;

export function load({ name, after }) {
  return get("v1/limits", { name, after, limit: PAGE_SIZE });
}

export function render({ limits, next }) {
  return [
    heading("Limits"),
    filterForm({ name: "Limit or job" }),
    pageCard("In use", limits, list, "No limit is held or waited for.", next),
  ];
}

function list(limits) {
  return table(limits, ({ name, own, value }) => [name, own, value], {
    Limit: ({ name, own }) => [own && muted("job "), clipped(name)],
    Value: ({ value }) => value && h("span", { class: "name" }, value),
    Use: use,
    "Held by": ({ holders, held }) => users(holders, held),
    Waiting: ({ waiters, waiting }) => users(waiters, waiting),
  });
}

function use({ concurrency, held, rate, attempts, period, slowed_until }) {
  const line = (...text) => h("div", { class: "figure" }, text);
  return [
    concurrency && line(`${count(held)} of ${count(concurrency)} held`),
    rate && line(`${count(attempts)} of ${count(rate)} in ${duration(period * 1000)}`),
    slowed_until && line("slowed down, goes on ", when(slowed_until)),
  ];
}

function users(listed, total) {
  const user = ({ key, job }) => h("span", {}, keyLink(key), " ", muted(job));
  return total > 0 && facts(listed.map(user), total > listed.length && muted(`${count(total - listed.length)} more`));
}
