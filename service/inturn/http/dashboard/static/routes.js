// Where the user is, kept in the fragment as "#/view?name=value", so that every view can be linked to.

import { withQuery } from "./api.js";

export function href(view, parameters) {
  return withQuery(`#/${view}`, parameters);
}

export function currentRoute() {
  const [, view = "", query = ""] = location.hash.match(/^#\/(\w*)\??(.*)$/) ?? [];
  return { view, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

export function hrefWith(changes) {
  const { view, parameters } = currentRoute();
  return href(view, { ...parameters, ...changes });
}
