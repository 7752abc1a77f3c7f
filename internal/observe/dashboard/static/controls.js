// @ts-check
// Buttons that act, and the dialog that confirms. No refresh touches the dialog, so it acts on what was on show at the press.

import { Failure } from "./api.js";
import { byId, h, inputById, render } from "./dom.js";

/**
 * @typedef {object} Action
 * @property {string} key Its kind, a space, and its subject.
 * @property {string} label
 * @property {import("./api.js").Role} role The least that the node takes it from.
 * @property {string} deed Completes "This token may not".
 * @property {{question: string, effect: string, field?: string}} [confirm] Without it, a press acts at once.
 * @property {boolean} [additive] It may take effect twice if it is sent twice.
 * @property {(value: string) => Promise<string | Failure>} send Resolves to a report.
 */

const roles = ["read", "write", "admin"];
const reportMs = 6000;
const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));

/** @type {Map<string, Action>} The latest for each button. */
const offered = new Map();
/** @type {{action: Action, sending: boolean} | null} */
let asking = null;
/** @type {{key: string, text: string} | null} How the last press failed, if it had no dialog to say so. */
let failed = null;
let [role, reportTimer] = ["admin", 0];

/** @param {import("./api.js").Role} given */
export function setRole(given) {
  if (given !== role) [role, failed] = [given, null];
}

/** @param {Action} action */
const barred = (action) => roles.indexOf(role) < roles.indexOf(action.role) &&
  `This token may not ${action.deed}: that takes the role ${action.role}, and the token has ${role}.`;

/** @type {(action: Action, attributes?: import("./dom.js").Attributes) => Element} */
export function control(action, attributes = {}) {
  offered.set(action.key, action);
  const bar = barred(action);
  return h("button", { ...attributes, ...(bar && { class: "barred", title: bar }), "data-key": action.key, "data-action": action.key.split(" ")[0] },
    action.label + (action.confirm ? "…" : ""));
}

/** Drops the actions whose buttons have left the page. */
export function forgetControls() {
  const shown = new Set([...document.querySelectorAll("[data-action]")].map((button) => button.getAttribute("data-key")));
  for (const key of offered.keys()) if (!shown.has(key)) offered.delete(key);
}

/** @param {Action} action */
export const failureOf = ({ key }) => failed?.key === key && failed.text;

/** @type {(action: Action, failure: Failure) => string} */
function explain({ deed, additive }, { status, message }) {
  if (status === 401 || status === 403) return `This token may not ${deed} (${status}): ${message}.`;
  const advice = additive ? "Look before you send it again." : "It is safe to try again.";
  if (status === 0 || status >= 500) return `Not confirmed, so it may or may not have taken effect: ${message}. ${advice}`;
  return `Nothing changed: ${message}.`;
}

/** @param {string} text */
function report(text) {
  render(byId("report"), text);
  clearTimeout(reportTimer);
  reportTimer = setTimeout(() => render(byId("report")), reportMs);
}

/** @type {(action: Action, confirm: NonNullable<Action["confirm"]>) => void} */
function ask(action, { question, effect, field }) {
  const bar = barred(action);
  asking = { action, sending: false };
  render(byId("confirm-title"), h("span", { class: "name" }, question));
  render(byId("confirm-text"), effect);
  render(byId("confirm-label"), field);
  render(byId("confirm-error"), bar);
  render(byId("confirm-yes"), action.label);
  byId("confirm-yes").toggleAttribute("disabled", Boolean(bar));
  byId("confirm-yes").ariaDisabled = null;
  [byId("confirm-field").hidden, inputById("confirm-value").value] = [!field || Boolean(bar), ""];
  dialog.showModal();
}

async function confirmed() {
  const mine = asking;
  if (!mine || mine.sending) return;
  [mine.sending, byId("confirm-yes").ariaDisabled] = [true, "true"];
  render(byId("confirm-error"));
  const result = await mine.action.send(inputById("confirm-value").value);
  const text = result instanceof Failure ? explain(mine.action, result) : result;
  if (asking !== mine || !dialog.open) return report(text);
  [mine.sending, byId("confirm-yes").ariaDisabled] = [false, null];
  if (result instanceof Failure) return render(byId("confirm-error"), text);
  dialog.close();
  report(text);
}

/** @param {Action} action */
async function actAtOnce(action) {
  failed = null;
  const result = await action.send("");
  if (result instanceof Failure) failed = { key: action.key, text: explain(action, result) };
  else report(result);
}

/** @param {() => void} acted Is called after each call to the node. */
export function takePresses(acted) {
  byId("main").addEventListener("click", ({ target }) => {
    const action = target instanceof HTMLButtonElement && !target.ariaDisabled && offered.get(target.dataset.key ?? "");
    if (action && action.confirm) ask(action, action.confirm);
    else if (action) actAtOnce(action).then(acted);
  });
  byId("confirm-no").addEventListener("click", () => dialog.close());
  byId("confirm-form").addEventListener("submit", (event) => {
    event.preventDefault();
    confirmed().then(acted);
  });
}
