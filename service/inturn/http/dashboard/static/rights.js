// What the token may do. The API decides; the page only leaves out what would be refused.

let granted = null;

export const may = (right) => Boolean(granted?.rights.includes(right));
export const maySubmit = (job) => granted?.jobs?.includes(job) ?? true;

// From `v1/token`, or null once the user has signed out.
export function setRights(token) {
  granted = token;
}
