// Keeps the recommendations up to date with the model, the person and their ratings.

import { api, asApiError } from "./api.js";
import { categoryField, updateCategories } from "./categories.js";
import { byId, setText } from "./dom.js";
import { digits } from "./format.js";
import { Hold } from "./hold.js";
import { currentPerson, people } from "./people.js";
import { showProfile } from "./profile.js";
import { confirmArrivals } from "./rating.js";
import { reasonInWords } from "./reasons.js";
import { Rows } from "./rows.js";
import { foundRows } from "./search.js";

const STRATEGIES = { personal: "personal", recent_items: "recent items", trending: "trending", fallback: "fallback" };
const LENGTH = 10;
const PERIOD_MS = 2500;
const PERIOD_WHILE_EMPTY_MS = 1000;
const PERIOD_AFTER_RATING_MS = 400;

const rows = new Rows(byId("list"));
const hold = new Hold(byId("list"));
let status = null;
let shown = { user: null, key: "", isLookedUp: false };
let latestRefresh = 0;
let timer;

/** The page leaves out what it has rated, whether or not the model has learned that, or keeps it. */
function currentRequest() {
  const { id, ratings } = currentPerson();
  const categories = categoryField.value ? [categoryField.value] : [];
  return { user: id, n: LENGTH, categories, exclude: ratings.map(({ item }) => item) };
}

/** Null while the user's shard is down. */
function lookUp(user) {
  return api("v1/users", { query: { user } }).catch((error) => {
    if (error.status === 503) return null;
    throw error;
  });
}

async function fetchList(request) {
  const { user } = request;
  const [list, known] = await Promise.all([api("v1/recommendations", { body: request }), lookUp(user)]);
  const pairs = list.items.map(({ item }) => ({ user, item }));
  const canPredict = known?.known && status?.rating_scale;
  const { predictions } = canPredict ? await api("v1/predictions", { body: { pairs } }) : { predictions: [] };
  return { ...list, known, predictions };
}

const predictionInWords = ({ rating, low, high }) => `predicted ${digits(rating, 2)} (${digits(low, 2)}–${digits(high, 2)})`;

function movement(before, place) {
  if (!rows.items.length || before === place) return "";
  if (before < 0) return "▲";
  return `${before > place ? "▲" : "▼"}${Math.abs(before - place)}`;
}

function showList({ items, strategy, predictions }) {
  const entries = items.map((listed, place) => ({
    ...listed,
    place: `${place + 1}`,
    movement: movement(rows.items.indexOf(listed.item), place),
    predicted: predictions[place] && predictionInWords(predictions[place]),
    reason: reasonInWords(listed.reason, currentPerson().isGuest),
  }));
  rows.show(entries);
  setText(byId("strategy"), STRATEGIES[strategy]);
  setText(byId("list-message"), items.length ? "" : `There is nothing to recommend${categoryField.value && " in this category"}.`);
}

function clear(message) {
  shown = { user: currentPerson().id, key: "", isLookedUp: false };
  rows.show([]);
  setText(byId("strategy"), "");
  setText(byId("list-message"), message);
  showProfile(false);
}

/** A list is held only while it answers the same request, which `key` stands for. */
function take(answer, key) {
  const person = currentPerson();
  if (answer.known) person.update(answer.known);
  shown.isLookedUp = answer.known !== null;
  showProfile(shown.isLookedUp);
  const isHeld = key === shown.key && hold.isHeld;
  if (!isHeld && !person.sending.size) {
    showList(answer);
    shown.key = key;
  }
}

function period() {
  if (hold.isJustRated) return PERIOD_AFTER_RATING_MS;
  return rows.items.length ? PERIOD_MS : PERIOD_WHILE_EMPTY_MS;
}

/** It goes on by itself. A later call takes over from it. */
async function refresh() {
  const mine = ++latestRefresh;
  clearTimeout(timer);
  if (status && !document.hidden) {
    const request = currentRequest();
    const answer = await fetchList(request).catch(asApiError);
    if (mine !== latestRefresh) return;
    const key = JSON.stringify(request);
    if (!(answer instanceof Error)) take(answer, key);
    else if (answer.isRefusal || key !== shown.key) clear(`The look-up failed. ${answer.message}`);
  }
  timer = setTimeout(refresh, period());
  confirmArrivals(currentPerson());
}

function followPerson() {
  const person = currentPerson();
  if (person.id !== shown.user) clear("");
  if (person.sending.size) hold.noteRating();
  showProfile(shown.isLookedUp);
  rows.updateButtons();
  foundRows.updateButtons();
  refresh();
}

/** `latest` is the status, or null while the server is away. */
export function updatePanel(latest) {
  const isBack = latest && !status;
  status = latest;
  rows.setStatus(status);
  foundRows.setStatus(status);
  if (!status) return;
  byId("read-only").hidden = status.kafka_reachable !== null;
  if (isBack) followPerson();
  updateCategories();
}

people.addEventListener("change", followPerson);
categoryField.onchange = () => {
  clear("");
  refresh();
};
