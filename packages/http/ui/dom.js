// Builds elements. A string becomes a text node, so nothing is ever parsed as markup.

export const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Leaves equal text alone, so that a screen reader does not repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const drawn = new WeakMap();

/** Rebuilds the children only if `data` has changed. That keeps focus and selection, and saves work on a large grid. */
export function redraw(element, data, build) {
  const key = JSON.stringify(data);
  if (drawn.get(element) === key) return;
  drawn.set(element, key);
  element.replaceChildren(...build());
}

/** Puts `child` first, and removes the children beyond `max`. */
export function prependBounded(parent, child, max) {
  parent.prepend(child);
  while (parent.children.length > max) parent.lastElementChild.remove();
}
