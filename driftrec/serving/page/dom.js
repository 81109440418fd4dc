// Making and changing elements. Strings become text, never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Leaves equal text alone, so that a selection stays and a screen reader does not repeat it. */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

const filledWith = new WeakMap();

/** Gives `target` a child for each of `values`, unless it has those already. */
export function fill(target, values, makeChild) {
  const picture = JSON.stringify(values);
  if (filledWith.get(target) === picture) return;
  filledWith.set(target, picture);
  target.replaceChildren(...values.map(makeChild));
}
