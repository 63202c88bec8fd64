// The items that failed in one run of a campaign or rollout.

import { action } from "../action.js";
import { download, get, path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { card, empty, errorText, heading, keyLink, table, when } from "../parts.js";
import { href } from "../routes.js";

const LISTED = 200;

// A look reads the whole dead queue, so it is taken only when the user asks.
export const everyMs = null;

export function load({ name, instance, run }) {
  return get(path`v1/campaigns/${name}/failures`, { instance, run, limit: LISTED + 1 });
}

export function render({ name, run, failed, failures }, { instance }) {
  const csv = withQuery(path`v1/campaigns/${name}/failures.csv`, { instance, run });
  const isCut = failures.length > LISTED;
  const gone = isCut || failed === null ? 0 : failed - failures.length;
  const isRollout = failures[0]?.key;
  return [
    heading(
      `Failures of ${name}${instance ? ` / ${instance}` : ""}`,
      action("Refresh", "", async () => {}, "read"),
      action("Download CSV", run, () => download(csv, `${name}-failures.csv`), "payloads"),
    ),
    card(
      `Run ${run}`,
      failures.length ? list(failures.slice(0, LISTED)) : empty("It has no dead letters."),
      failures.length > 0 &&
        !isRollout &&
        h("a", { href: href("dead", { job: `inturn.item.${name}`, run }) }, "Retry or drop them"),
    ),
    isCut && empty(`These are the first ${LISTED}. The CSV has them all.`),
    gone > 0 && empty(`${count(gone)} more failed, and have been retried or dropped since.`),
  ];
}

function list(failures) {
  return table(failures, ({ ref, position }) => [ref, position], {
    Item: ({ key, item }) => [key && h("div", {}, keyLink(key)), h("span", { class: "name" }, JSON.stringify(item))],
    When: ({ at }) => when(at),
    Error: ({ error }) => errorText(error),
  });
}
