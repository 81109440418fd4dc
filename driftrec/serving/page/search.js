// Finding an item by its title, in order to rate it.

import { api, asApiError } from "./api.js";
import { byId, setText } from "./dom.js";
import { Rows } from "./rows.js";

const LENGTH = 5;
const PERIOD_MS = 3000;

const field = byId("search");
export const foundRows = new Rows(byId("found"));
let isSearching = false;
let shownText = "";

async function find(text) {
  if (!text) return { items: [], message: "" };
  try {
    const { items } = await api("v1/items/search", { query: { text, n: LENGTH } });
    return { items, message: items.length ? "" : "No title has all of those words." };
  } catch (error) {
    return { items: [], message: `The search failed. ${asApiError(error).message}` };
  }
}

/** The same search keeps its order, so that no row moves from under a finger. */
function inShownOrder(items) {
  const placeOf = ({ item }) => [...foundRows.items, item].indexOf(item);
  return items.toSorted((one, other) => placeOf(one) - placeOf(other));
}

/** One request at a time, so that fast typing does not queue searches of a large catalogue. */
async function search() {
  if (isSearching) return;
  const text = field.value.trim();
  isSearching = true;
  const { items, message } = await find(text).finally(() => (isSearching = false));
  if (text !== field.value.trim()) return search();
  foundRows.show(text === shownText ? inShownOrder(items) : items);
  shownText = text;
  setText(byId("found-message"), message);
}

field.oninput = search;
// Titles and categories may change while they are shown.
setInterval(() => document.hidden || search(), PERIOD_MS);
