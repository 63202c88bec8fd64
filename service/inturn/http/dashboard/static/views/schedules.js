// Everything that has a cron expression.

import { get } from "../api.js";
import { h } from "../dom.js";
import { card, empty, heading, keyLink, table, when } from "../parts.js";
import { href } from "../routes.js";

export const everyMs = 5000;

export function load() {
  return get("v1/schedules");
}

export function render(schedules) {
  const list = table(schedules, (schedule) => schedule.name, {
    Name: ({ name }) => h("b", {}, name),
    Starts: ({ kind, job, key }) =>
      kind === "job" ? [job, " on ", keyLink(key)] : h("a", { href: href("campaigns") }, `a ${kind}`),
    Cron: ({ cron }) => h("span", { class: "name" }, cron),
    "Time zone": ({ timezone }) => timezone,
    Last: ({ last }) => when(last) ?? "never",
    Next: ({ next }) => when(next),
  });
  return [heading("Schedules"), card("By name", schedules.length ? list : empty("The app has no schedules."))];
}
