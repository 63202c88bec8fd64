// The items that failed in one run of a campaign or rollout.

import { action } from "../action.js";
import { LONG_PATIENCE_MS, download, get, path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { refreshButton } from "../forms.js";
import { card, empty, errorText, heading, jsonText, keyLink, link, table, when } from "../parts.js";

const LISTED = 200;

// A look reads the whole dead queue.
export const everyMs = null;
export const section = "campaigns";

export function load({ name, instance, run }) {
  return get(path`v1/campaigns/${name}/failures`, { instance, run, limit: LISTED + 1 }, LONG_PATIENCE_MS);
}

export function render({ name, run, failed, failures }, { instance }) {
  const csv = withQuery(path`v1/campaigns/${name}/failures.csv`, { instance, run });
  const isCut = failures.length > LISTED;
  const gone = isCut || failed === null ? 0 : failed - failures.length;
  const isRollout = failures[0]?.key;
  return [
    heading(
      `Failures of ${name}${instance ? ` / ${instance}` : ""}`,
      refreshButton(),
      action("Download CSV", run, () => download(csv, `${name}-failures.csv`), "payloads"),
    ),
    card(
      `Run ${run}`,
      failures.length ? list(failures.slice(0, LISTED)) : empty("It has no dead letters."),
      failures.length > 0 && !isRollout && link("Retry or drop them", "dead", { job: `inturn.item.${name}`, run }),
    ),
    isCut && empty(`These are the first ${LISTED}. The CSV has them all.`),
    gone > 0 && empty(`${count(gone)} more failed, and have been retried or dropped since.`),
  ];
}

function list(failures) {
  return table(failures, ({ ref, position }) => [ref, position], {
    Item: ({ key, item }) => [key && h("div", {}, keyLink(key)), jsonText(item)],
    When: ({ at }) => when(at),
    Error: ({ error }) => errorText(error),
  });
}
