// What the token may do. The API decides; the page only leaves out what would be refused.

import { get } from "./api.js";

let rights = [];

export const may = (right) => rights.includes(right);

// Each time, since a token's rights can change while the page is open.
export async function getWithRights(address) {
  const [token, answer] = await Promise.all([get("v1/token"), get(address)]);
  rights = token.rights;
  return answer;
}
