// A message at the foot of the window, wherever the page is scrolled to.

import { byId } from "./dom.js";

const SHOWN_MS = 4000;

let timer;

/** A problem stays until it is closed or another message comes. */
export function say(text, { isProblem = false } = {}) {
  clearTimeout(timer);
  byId("note").textContent = text;
  byId("toast").classList.toggle("problem", isProblem);
  if (text && !isProblem) timer = setTimeout(() => say(""), SHOWN_MS);
}

byId("close-note").onclick = () => say("");
