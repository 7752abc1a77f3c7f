// @ts-check
// The pieces that several cards are made of.

import { h } from "./dom.js";
import { linkTo } from "./view.js";

/** @typedef {import("./dom.js").Child} Child */

/** @type {Record<string, string>} */
const tones = {
  committed: "good", completed: "good", done: "good", reachable: "good", delivering: "good",
  running: "busy", open: "busy", undecided: "busy",
  compensating: "warn", compensated: "warn", aborted: "warn", "last attempt aborted": "warn", unknown: "warn",
  stuck: "bad", diverged: "bad", held: "bad", failed: "bad", failing: "bad", unreachable: "bad",
};

/** @type {(word: string, tone?: string) => Element} */
export const badge = (word, tone = tones[word] ?? "") => h("span", { class: `badge ${tone}` }, word);

/** @type {(title: string, ...aside: Child[]) => Element} */
export const heading = (title, ...aside) => h("div", { class: "heading" }, h("h2", {}, title), ...aside);

/** @type {(...text: Child[]) => Element} */
export const muted = (...text) => h("span", { class: "muted" }, ...text);

/** @param {string} text */
export const empty = (text) => h("p", { class: "empty" }, text);

/** @param {string} text */
export const note = (text) => h("p", { class: "note" }, text);

/** @param {string} text */
export const failure = (text) => h("p", { class: "error", role: "alert" }, text);

export const recalledNote = () => note("No leader answers. This is the node's own replica, which may be behind.");

/** @param {string} name */
export const nameLink = (name) => h("a", { href: linkTo({ name }), class: "name" }, name);

/**
 * The key tells which row is the same in the next refresh.
 * @type {(key: string, ...cells: Child[]) => Element}
 */
export const row = (key, ...cells) => h("tr", { "data-key": key }, ...cells.map((cell) => h("td", {}, cell)));

/**
 * Each cell has its column's name, for a screen too narrow for columns.
 * @type {(columns: (string | Element)[], rows: Element[]) => Element}
 */
export function table(columns, rows) {
  const labels = columns.map((column) => (typeof column === "string" ? column : (column.textContent ?? "")));
  for (const { children } of rows) [...children].forEach((cell, i) => i > 0 && labels[i] && cell.setAttribute("data-label", labels[i]));
  return h("div", { class: "scroll", "data-key": labels.slice(0, 2).join() }, h("table", {},
    h("thead", {}, h("tr", {}, ...columns.map((column) => h("th", { scope: "col" }, column)))),
    h("tbody", {}, ...rows)));
}

/** @type {(kind: string, name: string, state: string, ...aside: Child[]) => Element} */
export const title = (kind, name, state, ...aside) =>
  h("div", { class: "heading", "data-key": kind }, h("h2", {}, muted(kind, " "), h("span", { class: "name" }, name), " ", badge(state)), ...aside);

/** @type {(key: string, ...text: Child[]) => Element} */
export const line = (key, ...text) => h("p", { "data-key": key }, ...text);
