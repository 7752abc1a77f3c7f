// @ts-check
// The card for one name: a transaction's outcome, a saga's timeline, or both.

import { Failure } from "./api.js";
import { h } from "./dom.js";
import { transactionTable } from "./doubt.js";
import { duration } from "./format.js";
import { badge, empty, failure, heading, muted, recalledNote } from "./parts.js";
import { timeline } from "./timeline.js";

/** @typedef {import("./api.js").Saga} Saga */
/** @typedef {"sending" | "sent" | Failure | null} Retry How the latest press of the button went. */

/** @type {(kind: string, name: string, state: string, ...aside: import("./dom.js").Child[]) => Element} */
const title = (kind, name, state, ...aside) =>
  h("div", { class: "heading" }, h("h2", {}, muted(kind, " "), name, " ", badge(state)), ...aside);

/** @param {Retry} retry */
function retryReport(retry) {
  if (!(retry instanceof Failure)) return retry === "sent" && h("p", { class: "muted", role: "status" }, "The retry is logged.");
  if (retry.status === 403) return failure(`This token may not retry a saga (403): ${retry.message}`);
  return failure(`The retry is not confirmed: ${retry.message}`);
}

/** @type {(saga: Saga, retry: Retry, recalled: boolean) => import("./dom.js").Child[]} */
function sagaPart(saga, retry, recalled) {
  const pausing = saga.next_try_ms > 0;
  const hindrance = recalled ? "A retry needs a majority." : !pausing && saga.state !== "stuck" && "It is not waiting for a next try.";
  const button = h("button", { id: "retry", class: "primary", disabled: Boolean(hindrance || retry === "sending") && "", title: hindrance }, "Retry now");
  const explained = saga.steps.some((step) => step.error === saga.error);
  return [
    title("Saga", saga.name, saga.state, (saga.step || saga.callback === "pending") &&
      h("span", { class: "actions" }, pausing && !recalled && muted(`next try in ${duration(saga.next_try_ms)}`), button)),
    retryReport(retry),
    saga.failed_step && h("p", {}, "Turned back at ", h("strong", {}, saga.failed_step),
      saga.steps.some((step) => step.error === saga.reason) ? "." : `: ${saga.reason}`),
    saga.error && !explained && h("p", { class: "error" }, saga.error),
    timeline(saga),
    saga.callback && h("p", { class: "muted" }, `The callback is ${saga.callback}.`),
  ];
}

export const noLookup = () => [heading("Lookup"), empty("Choose a saga, or look up a name above.")];

/**
 * @param {string} name
 * @param {import("./api.js").Lookup | Failure} answer
 * @param {import("./api.js").Transaction[]} underWay
 * @param {Retry} retry
 */
export function lookup(name, answer, underWay, retry) {
  if (answer instanceof Failure) return [heading("Lookup"), failure(`It cannot be looked up: ${answer.message}.`)];
  const { transaction, saga, recalled } = answer;
  const attempts = underWay.filter((t) => t.name === name);
  const state = transaction?.outcome ?? attempts[0]?.state;
  return [
    ...(saga ? sagaPart(saga, retry, recalled) : []),
    state && title("Transaction", name, state),
    transaction?.reason && h("p", {}, muted(transaction.cause, ": "), h("code", {}, transaction.reason)),
    transaction?.outcome === "committed" && h("p", { class: "muted" }, "Its name is used up, so sending it again changes nothing."),
    attempts.length > 0 && transactionTable(attempts),
    !saga && !state && heading("Lookup"),
    !saga && !state && empty(`Nothing is on record under “${name}”. It never arrived, is still under way, or is past its retention.`),
    recalled && recalledNote(),
  ];
}
