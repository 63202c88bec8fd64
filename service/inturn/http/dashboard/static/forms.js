// Fields, and the form that filters a list.

import { refresh } from "./action.js";
import { h } from "./dom.js";
import { currentRoute, href } from "./routes.js";

const FILTERS = "filters";

export function textField(label, name, value, attributes = {}) {
  return h("label", {}, label, h("input", { name, value, spellcheck: "false", ...attributes }));
}

// Each option is a value, or [value, text].
export function choice(label, name, chosen, options, attributes = {}) {
  const option = (each) => {
    const [value, text = value] = [each].flat();
    return h("option", { value, selected: value === (chosen ?? "") }, text);
  };
  return h("label", {}, label, h("select", { name, "aria-label": label, ...attributes }, options.map(option)));
}

export function valuesIn(id) {
  return Object.fromEntries(new FormData(document.getElementById(id)));
}

// `fields` maps each parameter to its label, or to [label, placeholder], or to [label, options].
export function filterForm(fields) {
  const { parameters } = currentRoute();
  const field = ([name, given]) => {
    const [label, more] = [given].flat();
    return Array.isArray(more)
      ? choice(label, name, parameters[name], more)
      : textField(label, name, parameters[name], { placeholder: more });
  };
  const onsubmit = (event) => {
    event.preventDefault();
    search();
  };
  const attributes = { id: FILTERS, "data-name": FILTERS, class: "filters", onsubmit };
  return h("form", attributes, Object.entries(fields).map(field), h("button", {}, "Search"));
}

// Whether the form shows another filter than the list was read with.
export function hasUnappliedFilter() {
  const { parameters } = currentRoute();
  const typed = document.getElementById(FILTERS) ? valuesIn(FILTERS) : {};
  return Object.entries(typed).some(([name, value]) => value !== (parameters[name] ?? ""));
}

export function refreshButton() {
  return h("button", { onclick: () => (hasUnappliedFilter() ? search() : refresh()) }, "Refresh");
}

function search() {
  const address = new URL(href(currentRoute().view, valuesIn(FILTERS)), location).href;
  if (address === location.href) refresh();
  else location.assign(address);
}
