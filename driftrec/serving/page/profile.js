// Says whose list is shown and what they like, and lets another user be chosen.

import { api, asApiError } from "./api.js";
import { byId, element, fill, setText } from "./dom.js";
import { nameOf } from "./format.js";
import { say } from "./note.js";
import { choosePerson, currentPerson, replaceGuest } from "./people.js";
import { labelOf } from "./rating.js";

const SHOWN = 16;

const field = byId("user");

/** Up to three that more than half of these items have. */
function commonCategories(items) {
  const groups = Map.groupBy(items.flatMap(({ categories }) => categories), (name) => name);
  const common = [...groups.values()].filter(({ length }) => length > Math.max(1, items.length / 2));
  common.sort((one, other) => other.length - one.length);
  return common.slice(0, 3).map(([name]) => name).join(", ");
}

function chip({ name, rating }) {
  const mark = rating === undefined ? [] : [element("b", {}, rating === null ? "♥" : labelOf(rating))];
  return element("li", {}, name, ...mark);
}

function inPlaceOfHistory(person, isLookedUp) {
  if (person.isGuest) return "Nothing yet. Rate a few items, and watch the list change.";
  if (!isLookedUp) return "";
  return person.isKnown ? "The model keeps no likes of this user." : "No events from this user yet.";
}

/** Until the person `isLookedUp`, it shows nothing that comes from the model. */
export function showProfile(isLookedUp) {
  const person = currentPerson();
  const { isGuest } = person;
  setText(byId("whose"), isGuest ? "you" : person.id);
  setText(byId("guest-id"), isGuest ? person.id : "");
  setText(byId("own-list"), isGuest ? "Start again" : "My list");
  byId("warning").hidden = isGuest;

  const liked = isLookedUp ? person.liked : [];
  const latest = isGuest ? person.ratings : liked.map((item) => ({ name: nameOf(item) }));
  setText(byId("recent-label"), isGuest ? "You rated" : "Last liked");
  fill(byId("recent"), latest.slice(-SHOWN).reverse(), chip);
  setText(byId("no-recent"), latest.length ? "" : inPlaceOfHistory(person, isLookedUp));
  const common = commonCategories(liked);
  setText(byId("taste"), common && `${isGuest ? "and like " : ""}mostly ${common}`);
}

function choose(id) {
  field.value = id;
  choosePerson(id);
}

// The field always names the person who is shown, so a rating cannot go to an earlier one.
field.oninput = () => choosePerson(field.value);

byId("own-list").onclick = () => {
  if (currentPerson().isGuest) replaceGuest();
  choose("");
};

byId("random-user").onclick = async () => {
  try {
    const { users } = await api("v1/users/sample", { query: { n: 1 } });
    if (users.length) choose(users[0]);
    else say("The model has no users yet.");
  } catch (error) {
    say(asApiError(error).message, { isProblem: true });
  }
};
