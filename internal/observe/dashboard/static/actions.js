// @ts-check
// What an operator can do: each action's words, its role and its call.

import { abort, Failure, steerSaga } from "./api.js";

/** @typedef {import("./api.js").Saga} Saga */
/** @typedef {import("./controls.js").Action} Action */

/** @type {(answer: import("./api.js").Answer | Failure, subject: string) => string | Failure} */
function abortReport(answer, subject) {
  if (answer instanceof Failure) return answer;
  if (answer.outcome === "aborted") return `“${subject}” is aborted.`;
  return answer.outcome === "committed" ? new Failure(409, "it has already committed, and stays so") : new Failure(504, answer.reason);
}

/** @type {(answer: Saga | Failure, report: string) => string | Failure} */
const sagaReport = (answer, report) => (answer instanceof Failure ? answer : report);

/** @type {(transaction: import("./api.js").Transaction) => Action} */
export const abortById = ({ id, name }) => ({
  key: `abort ${id}`, label: "Abort", role: "write", deed: "abort a transaction",
  confirm: {
    question: `Abort “${name || id}”?`,
    effect: `All that it has prepared rolls back, and its locks are freed.${name && " Its name stays free, so its owner may try again."}`,
  },
  send: async () => abortReport(await abort({ transaction: id }), name || id),
});

/** @type {(name: string) => Action} */
export const abortByName = (name) => ({
  key: `abort-name ${name}`, label: "Abort for good", role: "write", deed: "abort a transaction",
  confirm: { question: `Abort “${name}” for good?`, effect: "All that is open under this name rolls back. The name is consumed, so a retry under it is aborted too." },
  send: async () => abortReport(await abort({ name }), name),
});

/** @type {(saga: Saga) => Action} */
export const retry = ({ name }) => ({
  key: `retry ${name}`, label: "Retry now", role: "write", deed: "retry a saga",
  send: async () => sagaReport(await steerSaga("retry", { name }), "The retry is logged."),
});

/** @type {(saga: Saga) => Action} */
export const cancel = ({ name }) => ({
  key: `cancel ${name}`, label: "Cancel saga", role: "write", deed: "cancel a saga",
  confirm: { question: `Cancel the saga “${name}”?`, effect: "It stops, and compensates every step that may have run." },
  send: async () => sagaReport(await steerSaga("cancel", { name }), `“${name}” is cancelled.`),
});

/** @type {(saga: Saga, awaited: string) => Action} */
export const signal = ({ name }, awaited) => ({
  key: `signal ${name}`, label: "Send signal", role: "write", deed: "signal a saga",
  confirm: { question: `Send the signal “${awaited}” to “${name}”?`, effect: "The saga goes on with its next step.", field: "Its value, as JSON (optional)" },
  send: async (value) => sagaReport(await steerSaga("signal", { name, signal_name: awaited }, value), "The signal is logged."),
});

/**
 * It names the step and the direction that were on show, so it is refused if the saga has moved on.
 * @param {Saga} saga
 * @param {"done" | "failed"} as
 * @param {Record<string, string>} query
 * @param {Action["confirm"]} confirm
 * @returns {Action}
 */
function resolve({ name, step }, as, query, confirm) {
  const nonce = String(crypto.getRandomValues(new BigUint64Array(1))[0] | 1n); // makes a second press harmless
  return {
    key: `resolve-${as} ${name}`, label: `Resolve as ${as}`, role: "admin", deed: "resolve a step", confirm,
    send: async (value) => sagaReport(await steerSaga("resolve", { name, step, nonce, ...query }, value), `${query.compensation ? "The compensation of" : "The step"} “${step}” is resolved as ${as}.`),
  };
}

/** @param {Saga} saga */
export const resolveDone = (saga) => resolve(saga, "done", {}, {
  question: `Resolve the step “${saga.step}” of “${saga.name}” as done?`, field: "The step's result, as JSON (optional)",
  effect: "Do this only if the action has happened, or you have done it by hand. The saga goes on, and does not call it again.",
});

/** @param {Saga} saga */
export const resolveFailed = (saga) => resolve(saga, "failed", { failed: "true" }, {
  question: `Resolve the step “${saga.step}” of “${saga.name}” as failed?`,
  effect: "Do this only if you know that the action has not happened, and will not. The saga compensates.",
});

/** @param {Saga} saga */
export const resolveCompensation = (saga) => resolve(saga, "done", { compensation: "true" }, {
  question: `Resolve the compensation of “${saga.step}” in “${saga.name}” as done?`,
  effect: "Do this only if you have undone the step by hand. The saga goes on compensating, and does not call it again.",
});
