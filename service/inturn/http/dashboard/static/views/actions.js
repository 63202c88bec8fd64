// Searching the archive for what operators did.

import { filterForm } from "../forms.js";
import { date, errorText, heading, jobLink, jsonText, keyLink, link, pageCard, table } from "../parts.js";
import { PERIOD, searchArchive } from "./history.js";

export const section = "history";
export const needs = "api";
export const everyMs = null;

export function load(parameters) {
  return searchArchive("v1/actions", parameters);
}

export function render({ actions, next, refusal }, { key, since, before }) {
  return [
    heading("Operators' actions", link("History of jobs", "history", { key, since, before })),
    filterForm({ key: "Key", action: ["Action", "resume"], by: "By", ...PERIOD }),
    refusal ? errorText(refusal) : pageCard("Latest first", actions, list, "No action matches.", next),
  ];
}

function list(actions) {
  return table(actions, (action) => action, {
    When: ({ at }) => date(at),
    Action: ({ action }) => action,
    By: ({ by }) => by,
    Key: ({ key }) => key && keyLink(key),
    Job: (action) => action.key && action.id && jobLink(action),
    Details: ({ details }) => Object.keys(details).length > 0 && jsonText(details),
  });
}
