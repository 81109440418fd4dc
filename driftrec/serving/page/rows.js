// A list of items with buttons to rate them. The search's results and the recommendations are one each.

import { element, fill, setText } from "./dom.js";
import { nameOf } from "./format.js";
import { say } from "./note.js";
import { currentPerson } from "./people.js";
import { choicesOn, labelOf, obstacleIn, rate } from "./rating.js";

const isCalm = matchMedia("(prefers-reduced-motion: reduce)");
const PARTS = ["place", "name", "about", "predicted", "reason", "rate"];

/** An item keeps its row while it is listed, so a click or the focus outlasts an update. */
export class Rows {
  #list;
  #rows = new Map();
  #choices = [];
  #obstacle = null;

  constructor(list) {
    this.#list = list;
    // A key that is held down would follow the focus from row to row, and rate them all.
    list.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
  }

  get items() {
    return [...this.#rows.keys()];
  }

  /** `status` is null while the server is away. */
  setStatus(status) {
    if (status) this.#choices = choicesOn(status.rating_scale);
    this.#obstacle = obstacleIn(status);
    this.updateButtons();
  }

  /** Each entry is an item of the API. It may have texts for `place`, `movement`, `predicted` and `reason`. */
  show(entries) {
    const tops = new Map([...this.#rows.values()].map(({ row }) => [row, row.offsetTop]));
    const restoreFocus = this.#noteFocus();
    this.#rows = new Map(entries.map((entry) => [entry.item, this.#filledRow(entry)]));
    const rows = [...this.#rows.values()].map(({ row }) => row);
    for (const row of tops.keys()) if (!rows.includes(row)) row.remove();
    rows.forEach((row, place) => this.#list.children[place] === row || this.#list.insertBefore(row, this.#list.children[place] ?? null));
    this.updateButtons();
    restoreFocus();
    if (tops.size && !isCalm.matches) rows.forEach((row) => slide(row, tops.get(row)));
  }

  updateButtons() {
    for (const { entry, parts } of this.#rows.values()) {
      const given = currentPerson().ratingOf(entry.item);
      fill(parts.rate, this.#choices, (rating) => this.#button(entry.item, rating));
      this.#choices.forEach((rating, place) =>
        Object.assign(parts.rate.children[place], {
          ariaLabel: `Rate ${nameOf(entry)}: ${labelOf(rating)}`,
          ariaPressed: rating === given,
          ariaDisabled: this.#obstacle !== null, // unlike `disabled`, it keeps the focus and can say why
        }),
      );
    }
  }

  #filledRow(entry) {
    const { row, parts } = this.#rows.get(entry.item) ?? emptyRow();
    setText(parts.name, nameOf(entry));
    setText(parts.about, entry.categories.join(", "));
    for (const part of ["place", "predicted", "reason"]) setText(parts[part], entry[part] ?? "");
    parts.place.dataset.movement = entry.movement ?? "";
    return { entry, row, parts };
  }

  #button(item, rating) {
    const onclick = (event) => {
      if (this.#obstacle) say(this.#obstacle);
      else if (event.detail <= 1) rate(this.#rows.get(item).entry, rating);
    };
    return element("button", { onclick }, labelOf(rating));
  }

  /** Returns a function that puts the focus back: on the same button, or else on the one in its place. */
  #noteFocus() {
    const button = document.activeElement;
    if (!this.#list.contains(button)) return () => {};
    const place = [...this.#list.children].indexOf(button.closest("li"));
    const column = [...button.parentElement.children].indexOf(button);
    return () => {
      const row = this.#list.children[place] ?? this.#list.lastElementChild;
      const heir = button.isConnected ? button : row?.querySelectorAll("button")[column];
      heir?.focus({ preventScroll: true });
    };
  }
}

function emptyRow() {
  const parts = Object.fromEntries(PARTS.map((className) => [className, element("div", { className })]));
  return { row: element("li", {}, ...Object.values(parts)), parts };
}

function slide(row, topBefore) {
  if (topBefore === row.offsetTop) return;
  const start = topBefore === undefined ? { opacity: 0 } : { translate: `0 ${topBefore - row.offsetTop}px` };
  row.animate([{ ...start, offset: 0 }], { duration: 350, easing: "ease-out" });
}
