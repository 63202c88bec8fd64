// Where the user is, kept in the fragment as "#/view?name=value", so that every view can be linked to.

export function href(view, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return `#/${view}${query && `?${query}`}`;
}

export function currentRoute() {
  const [, view = "", query = ""] = location.hash.match(/^#\/(\w*)\??(.*)$/) ?? [];
  return { view, parameters: Object.fromEntries(new URLSearchParams(query)) };
}
