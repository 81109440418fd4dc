// The filter of the list by category.

import { api, asApiError } from "./api.js";
import { byId, element, fill } from "./dom.js";

const MOST = 200;
const PERIOD_MS = 3000;

let askedAt = -Infinity;
export const categoryField = byId("category");

/** The chosen category stays on offer even if it has lost its items. */
export async function updateCategories() {
  if (!categoryField.hidden && performance.now() < askedAt + PERIOD_MS) return;
  askedAt = performance.now();
  const { categories } = await api("v1/categories", { query: { n: MOST } }).catch(asApiError);
  if (!categories || categoryField.matches(":hover:focus")) return; // or the menu may change while it is open
  const chosen = categoryField.value;
  const names = [...new Set(["", chosen, ...categories.map(({ category }) => category)])];
  names.sort((one, other) => one.localeCompare(other));
  fill(categoryField, names, (name) => element("option", { value: name }, name || "All categories"));
  categoryField.value = chosen;
  categoryField.hidden = names.length === 1;
}
