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
 * What makes a node the same one in the next refresh: its data-key or id, or else its kind.
 * @param {Node} node
 */
const identity = (node) =>
  node instanceof Element ? `${node.nodeName} ${node.getAttribute("data-key") ?? (node.id || node.classList[0])}` : node.nodeName;

/** @param {Node} node */
const inUse = (node) => node.contains(document.activeElement) || node.contains(getSelection()?.anchorNode ?? null);

/**
 * Changes only what differs, so that focus, scrolling and selected text stay on the same thing when others come and go.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function render(parent, ...children) {
  const spare = [...parent.childNodes].map((node) => ({ node, identity: identity(node) }));
  const wanted = present(children).map((child) => {
    const next = typeof child === "string" ? new Text(child) : child;
    const sought = identity(next);
    const at = spare.findIndex((each) => each.identity === sought);
    return at < 0 ? next : update(spare.splice(at, 1)[0].node, next);
  });
  for (const { node } of spare) node.remove();
  wanted.forEach((node, i) => {
    // A node that is moved loses its focus and selection, so then the others make way.
    while (parent.childNodes[i] !== node) {
      if (node.parentNode === parent && inUse(node)) parent.append(parent.childNodes[i]);
      else parent.insertBefore(node, parent.childNodes[i] ?? null);
    }
  });
}

/** @type {(shown: Node, next: Node) => Node} */
function update(shown, next) {
  if (shown instanceof Element && next instanceof Element) {
    copyAttributes(next, shown);
    render(shown, ...next.childNodes);
  } else if (shown.nodeValue !== next.nodeValue) {
    shown.nodeValue = next.nodeValue;
  }
  return shown;
}

/**
 * Renders a card. If what had the focus is gone, the card takes it, so that Tab goes on from there.
 * @param {string} id
 * @param {Child[]} children
 */
export function renderCard(id, ...children) {
  const card = byId(id);
  const focused = card.contains(document.activeElement) ? document.activeElement : null;
  render(card, ...children);
  if (focused && (!focused.isConnected || focused.matches(":disabled"))) card.focus({ preventScroll: true });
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
