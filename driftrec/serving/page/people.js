// Whose list is shown: the guest, whom the browser keeps, or a user who has been looked up.

const KEPT_RATINGS = 1000;

/** A user, with the ratings that this page has given in their name. */
class Person {
  /** Ratings by item: those on their way, and those that went out without an answer. */
  sending = new Map();
  unconfirmed = new Map();
  /** The latest items that the model knows them to like. */
  liked = [];

  constructor({ id, ratings = [], isKnown = false }) {
    this.id = id;
    this.ratings = ratings;
    this.isKnown = isKnown;
  }

  get isGuest() {
    return this === guest;
  }

  /** Undefined if there is none. A like is null. */
  ratingOf(item) {
    if (this.sending.has(item)) return this.sending.get(item);
    return this.ratings.find((rated) => rated.item === item)?.rating;
  }

  remember(rated) {
    this.unconfirmed.delete(rated.item);
    this.ratings = [...this.ratings.filter(({ item }) => item !== rated.item), rated].slice(-KEPT_RATINGS);
    if (this.isGuest) keepGuest();
  }

  /** Takes what the model knows of them. */
  update({ known, recent }) {
    this.liked = recent;
    if (known === this.isKnown) return;
    if (!known) this.ratings = []; // they were erased, or this is another model
    this.isKnown = known;
    if (this.isGuest) keepGuest();
  }
}

function newGuest() {
  const letters = Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) => (byte % 32).toString(32));
  return { id: `guest-${letters.join("")}` };
}

function keepGuest() {
  const { id, ratings, isKnown } = guest;
  localStorage.setItem("guest", JSON.stringify({ id, ratings, isKnown }));
}

const keptGuest = () => new Person(JSON.parse(localStorage.getItem("guest")) ?? newGuest());
const others = new Map();
let guest = keptGuest();
let chosenId = "";
keepGuest();

/** It has a "change" when another person is chosen, and when one's ratings change. */
export const people = new EventTarget();
export const announceChange = () => people.dispatchEvent(new Event("change"));

export function currentPerson() {
  if (!chosenId || chosenId === guest.id) return guest;
  if (!others.has(chosenId)) others.set(chosenId, new Person({ id: chosenId }));
  return others.get(chosenId);
}

/** An empty id is the guest. */
export function choosePerson(id) {
  chosenId = id;
  announceChange();
}

export function replaceGuest() {
  guest = new Person(newGuest());
  keepGuest();
  announceChange();
}

// Another tab has rated, or has started again.
addEventListener("storage", () => {
  const kept = keptGuest();
  if (kept.id !== guest.id) guest = kept;
  guest.ratings = kept.ratings;
  announceChange();
});
