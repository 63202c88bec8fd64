// The pieces that views are made of.

import { h } from "./dom.js";
import { absolute, count, relative } from "./format.js";
import { currentRoute, href, hrefWith } from "./routes.js";

const TONES = {
  good: ["succeeded", "done", "serving", "active"],
  busy: ["running", "begun"],
  warn: ["retrying", "paused", "expired", "stopping", "cancelling", "full", "held", "overdue", "unknown"],
  bad: ["failed", "failing", "diverged", "aborted", "unowned"],
  wait: ["waiting", "scheduled", "sleep", "expect"],
};
const UNFOLDED = /^[^\n]{0,240}/u;

export function toneOf(state) {
  return Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "plain";
}

export function badge(state) {
  return h("span", { class: `badge ${toneOf(state)}` }, state);
}

export function link(text, view, parameters) {
  return h("a", { href: href(view, parameters) }, text);
}

// In quotes if it has something that cannot be seen, so that it does not pass for another key.
export function visible(key) {
  return /^\s|\s$|\p{C}/u.test(key) ? JSON.stringify(key) : key;
}

export function keyLink(key) {
  return h("a", { class: "name", href: href("key", { key }) }, visible(key));
}

export function jobLink({ key, id }) {
  return h("a", { class: "name", href: href("job", { key, id }) }, id);
}

export function clipped(name) {
  return name && h("b", { class: "clipped", title: name }, name);
}

export function muted(...text) {
  return h("span", { class: "muted" }, text);
}

export function when(time) {
  return time ? h("time", { datetime: time, title: absolute(time) }, relative(time)) : null;
}

export function date(time) {
  return h("time", { datetime: time, title: relative(time) }, absolute(time));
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

// One page of a list. `next` is the cursor that the following page takes as `after`.
export function pageCard(title, rows, list, nothing, next, ...controls) {
  const { after } = currentRoute().parameters;
  return card(
    title,
    rows.length ? list(rows) : empty(after ? "Nothing is left on this page." : nothing),
    controls,
    after && h("a", { href: hrefWith({ after: null }) }, "First page"),
    next && h("a", { href: hrefWith({ after: next }) }, "Next page"),
  );
}

export function actions(...controls) {
  return h("div", { class: "actions" }, controls);
}

export function facts(...items) {
  return h("div", { class: "facts" }, items);
}

export function empty(...text) {
  return h("p", { class: "empty" }, text);
}

// A long text shows its start, and opens to the whole.
export function long(text, style) {
  const [start] = text.match(UNFOLDED);
  if (start === text) return h("div", { class: style }, text);
  return folded([h("span", { class: style }, `${start}…`), ` ${count(text.length)} characters`], text);
}

export function jsonText(value) {
  return long(JSON.stringify(value), "code");
}

export function errorText(error) {
  return error ? long(error, "error") : null;
}

export function folded(summary, text) {
  return h("details", {}, h("summary", {}, summary), h("pre", { tabindex: 0 }, text));
}

// `columns` maps each title to what a row shows under it. A title that starts with "#" is for numbers.
export function table(rows, nameOf, columns) {
  const cells = Object.entries(columns).map(([name, content]) => ({
    title: name.replace("#", ""),
    style: name.startsWith("#") ? "number" : name === "Actions" ? "end" : null,
    content,
  }));
  const header = ({ title, style }) => h("th", { scope: "col", class: style }, title);
  const line = (row) =>
    h(
      "tr",
      { "data-name": JSON.stringify(nameOf(row)) },
      cells.map(({ title, style, content }) => h("td", { class: style, "data-title": title }, content(row))),
    );
  return h(
    "div",
    { class: "scroll" },
    h("table", {}, h("thead", {}, h("tr", {}, cells.map(header))), h("tbody", {}, rows.map(line))),
  );
}
