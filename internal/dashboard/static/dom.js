// @ts-check
// Builds elements, and updates the page in place. A string is always a text node.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | false>} Attributes */

/** @param {Child[]} children */
const present = (children) => children.filter(/** @returns {child is Node | string} */ (child) => Boolean(child));

/**
 * @param {Element} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) element.setAttribute(name, String(value));
  }
  element.append(...present(children));
  return element;
}

/** @type {(tag: string, attributes: Attributes, ...children: Child[]) => Element} */
export const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {typeof h} */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * Changes only what differs, so that focus, scrolling and selected text outlast a refresh.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function render(parent, ...children) {
  const wanted = present(children).map((child) => (typeof child === "string" ? new Text(child) : child));
  wanted.forEach((next, i) => {
    const shown = parent.childNodes[i];
    if (!shown) {
      parent.append(next);
    } else if (shown.nodeName !== next.nodeName) {
      shown.replaceWith(next);
    } else if (shown instanceof Element && next instanceof Element) {
      copyAttributes(next, shown);
      render(shown, ...next.childNodes);
    } else if (shown.nodeValue !== next.nodeValue) {
      shown.nodeValue = next.nodeValue;
    }
  });
  for (const surplus of [...parent.childNodes].slice(wanted.length)) surplus.remove();
}

/** @type {(from: Element, to: Element) => void} */
function copyAttributes(from, to) {
  for (const name of to.getAttributeNames()) {
    if (!from.hasAttribute(name)) to.removeAttribute(name);
  }
  for (const { name, value } of from.attributes) {
    if (to.getAttribute(name) !== value) to.setAttribute(name, value);
  }
}
