// The pieces that views are made of.

import { h } from "./dom.js";
import { absolute, relative } from "./format.js";
import { href } from "./routes.js";

const TONES = {
  good: ["succeeded", "done", "serving", "active"],
  busy: ["running", "begun"],
  warn: ["retrying", "paused", "expired", "stopping", "cancelling", "full", "held", "overdue"],
  bad: ["failed", "failing", "diverged", "aborted", "unowned"],
  wait: ["waiting", "scheduled", "sleep", "expect"],
};

export function toneOf(state) {
  return Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "plain";
}

export function badge(state) {
  return h("span", { class: `badge ${toneOf(state)}` }, state);
}

export function keyLink(key) {
  return h("a", { class: "name", href: href("key", { key }) }, key);
}

export function when(time) {
  return time ? h("time", { datetime: time, title: absolute(time) }, relative(time)) : null;
}

export function heading(title, ...controls) {
  return h("div", { class: "heading" }, h("h1", {}, title), actions(controls));
}

export function card(title, content, ...controls) {
  return h(
    "section",
    { class: "card", "aria-label": title, "data-name": title },
    h("div", { class: "heading" }, h("h2", {}, title), actions(controls)),
    content,
  );
}

export function actions(...controls) {
  return h("div", { class: "actions" }, controls);
}

export function empty(text) {
  return h("p", { class: "empty" }, text);
}

export function errorText(error) {
  return error ? h("div", { class: "error" }, error) : null;
}

export function folded(summary, text) {
  return h("details", {}, h("summary", {}, summary), h("pre", {}, text));
}

// `columns` maps each title to what a row shows under it. A title that starts with "#" is for numbers.
export function table(rows, nameOf, columns) {
  const classOf = (title) => (title.startsWith("#") ? "number" : title === "Actions" ? "end" : null);
  const entries = Object.entries(columns);
  return h(
    "div",
    { class: "scroll" },
    h(
      "table",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          entries.map(([title]) => h("th", { scope: "col", class: classOf(title) }, title.replace("#", ""))),
        ),
      ),
      h(
        "tbody",
        {},
        rows.map((row) =>
          h(
            "tr",
            { "data-name": JSON.stringify(nameOf(row)) },
            entries.map(([title, cell]) => h("td", { class: classOf(title) }, cell(row))),
          ),
        ),
      ),
    ),
  );
}

export function filterForm(view, ...fields) {
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = href(view, Object.fromEntries(new FormData(event.target)));
  };
  return h("form", { class: "filters", onsubmit }, fields, h("button", {}, "Search"));
}

export function textField(label, name, value) {
  return h("label", {}, label, h("input", { name, value, spellcheck: "false" }));
}

// `options` is a list of [value, text].
export function choice(label, name, chosen, options) {
  return h(
    "label",
    {},
    label,
    h(
      "select",
      { name },
      options.map(([value, text]) => h("option", { value, selected: value === (chosen ?? "") }, text)),
    ),
  );
}
