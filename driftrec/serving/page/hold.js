// When the list holds still, so that a row does not move from under somebody who is aiming at it.

const FOLLOW_MS = 2000;

/** It holds under the pointer or the keyboard's focus. After a rating it follows the model
 * until the pointer or the keys move again, since the model may take a while to learn it. */
export class Hold {
  #list;
  #ratedAt = null;

  constructor(list) {
    this.#list = list;
    const aim = () => this.isJustRated || (this.#ratedAt = null);
    list.addEventListener("pointermove", aim);
    list.addEventListener("keydown", aim);
  }

  noteRating() {
    this.#ratedAt = performance.now();
  }

  get isJustRated() {
    return this.#ratedAt !== null && performance.now() < this.#ratedAt + FOLLOW_MS;
  }

  get isHeld() {
    // On a touch screen, the last row that was tapped counts as hovered for good.
    const isPointedAt = matchMedia("(hover: hover)").matches && this.#list.matches(":hover");
    return this.#ratedAt === null && (isPointedAt || this.#list.matches(":has(:focus-visible)"));
  }
}
