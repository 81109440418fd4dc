// The ratings that may be given, and sending one.

import { api, asApiError, pause } from "./api.js";
import { digits, nameOf } from "./format.js";
import { say } from "./note.js";
import { announceChange, currentPerson } from "./people.js";

const MOST_BUTTONS = 7;
// A rated row keeps its place this long, or the second click of two would rate the next one.
const SETTLE_MS = 600;

export const labelOf = (rating) => (rating === null ? "Like" : digits(rating, 3));
const inWords = ({ name, rating }) => `${name}, ${rating === null ? "liked" : `rated ${labelOf(rating)}`}`;

/** The whole numbers of a short scale, five steps across any other, or a like if there is none. */
export function choicesOn(scale) {
  if (!scale) return [null];
  const [low, high] = scale;
  const first = Math.ceil(low);
  const count = Math.floor(high) - first + 1;
  if (count >= 2 && count <= MOST_BUTTONS) return Array.from({ length: count }, (_, step) => first + step);
  const stepOf = (step) => (count < 2 ? +(low + (step * (high - low)) / 4).toPrecision(3) : Math.round(first + (step * (count - 1)) / 4));
  return [...new Set([0, 1, 2, 3, 4].map(stepOf))];
}

/** Why nothing can be rated, if that is so. `status` is null while the server is away. */
export function obstacleIn(status) {
  if (!status) return "Nothing can be rated while the server is not answering.";
  if (status.kafka_reachable === null) return "This server is read-only, so nothing can be rated.";
  return status.kafka_reachable ? null : "Nothing can be rated while Kafka is away.";
}

function noteSaved(person, rated) {
  person.remember(rated);
  say(`Saved for ${person.isGuest ? "you" : person.id}: ${inWords(rated)}.`);
}

function noteFailure(person, rated, error) {
  if (error.isRefusal) return say(`Not saved: ${inWords(rated)}. ${error.message}`, { isProblem: true });
  if (!person.liked.some(({ item }) => item === rated.item)) person.unconfirmed.set(rated.item, rated);
  say(`Not confirmed: ${inWords(rated)}. It may have been saved all the same. ${error.message}`, { isProblem: true });
}

export async function rate(listed, rating) {
  const person = currentPerson();
  const { item } = listed;
  if (person.sending.has(item) || person.ratingOf(item) === rating) return;
  const rated = { item, name: nameOf(listed), rating };
  const settled = pause(SETTLE_MS);
  person.sending.set(item, rating);
  announceChange();
  try {
    await api("v1/events", { body: { events: [{ user: person.id, item, rating }] } });
    noteSaved(person, rated);
  } catch (error) {
    noteFailure(person, rated, asApiError(error));
  }
  await settled;
  person.sending.delete(item);
  announceChange();
}

/** A rating that got no answer has arrived if its item turns up among the person's likes. */
export function confirmArrivals(person) {
  const arrived = person.liked.map(({ item }) => person.unconfirmed.get(item)).filter(Boolean);
  for (const rated of arrived) noteSaved(person, rated);
  if (arrived.length) announceChange();
}
