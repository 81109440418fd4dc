// Why an item is on a list, in plain words.

import { nameOf } from "./format.js";

export function reasonInWords(reason, isGuest) {
  if (!reason) return "";
  const [they, their] = isGuest ? ["You", "your"] : ["They", "their"];
  const other = reason.item === null ? null : nameOf(reason);
  const wordings = new Map([
    ["own", `${they} have had this before`],
    ["bought", `${they} have bought this before`],
    ["covisits", `People who chose ${other ?? `${their} items`} also chose this`],
    ["embedding", `Fits ${their} taste${other ? `, like ${other}` : ""}`],
    ["content", `Described much like ${other ?? `${their} items`}`],
    ["trends", "Popular now"],
    ["new", "New, and getting its chance"],
    ["together", `Often bought with ${other ?? `${their} items`}`],
    ["rating", `${they} would probably rate it well`],
    ["candidate", "One of the given candidates"],
  ]);
  return wordings.get(reason.source) ?? "";
}
