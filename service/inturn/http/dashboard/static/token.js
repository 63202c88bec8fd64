// The API's token. It is kept for this tab, and travels only in the Authorization header.

const SLOT = `inturn-token:${location.pathname}`;

export const token = {
  get: () => sessionStorage.getItem(SLOT),
  set: (value) => sessionStorage.setItem(SLOT, value),
  forget: () => sessionStorage.removeItem(SLOT),
};

// From a link that ends in "#token=…". It must not stay in the address bar, where it would be shared.
export function takeTokenFromFragment() {
  const given = location.hash.match(/^#token=(.*)$/);
  if (!given) return;
  token.set(new URLSearchParams(`token=${given[1].replaceAll("+", "%2B")}`).get("token"));
  history.replaceState(null, "", "#/");
}
