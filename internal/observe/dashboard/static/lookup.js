// @ts-check
// The card for one name: a transaction's outcome, and the timeline of a run or a saga.

import { abortByName, cancel, resolveCompensation, resolveDone, resolveFailed, retry, signal } from "./actions.js";
import { Failure } from "./api.js";
import { control, failureOf } from "./controls.js";
import { h } from "./dom.js";
import { transactionTable } from "./doubt.js";
import { duration } from "./format.js";
import { empty, failure, heading, line, muted, nameLink, note, recalledNote, title } from "./parts.js";
import { runPart } from "./run.js";
import { timeline } from "./timeline.js";

/** @typedef {import("./api.js").Saga} Saga */
/** @typedef {import("./dom.js").Child} Child */

// As api.ReservationPrefix. A reservation ends as its transaction does.
const reservationPrefix = "tcc/";

/** @type {(saga: Saga, recalled: boolean) => Element[]} */
function steering(saga, recalled) {
  const backward = saga.state === "compensating" || saga.failed_step !== "";
  const failing = saga.step !== "" && (saga.state === "stuck" || saga.error !== "");
  const ownCourse = saga.step !== "" && !backward && !saga.name.startsWith(reservationPrefix);
  const unsafe = { disabled: recalled && "", title: recalled && "That needs a majority." };
  // A try under way comes and goes, and "disabled" would take the focus each time.
  const idle = saga.next_try_ms === 0 && saga.state !== "stuck" && { "aria-disabled": "true", title: "It is not waiting for a next try." };
  return [
    saga.awaited_signal && control(signal(saga, saga.awaited_signal), { class: "primary", ...unsafe }),
    (saga.step ? !saga.awaited_signal || failing : saga.callback === "pending") && control(retry(saga), { id: "retry", class: "primary", ...unsafe, ...idle }),
    failing && control(backward ? resolveCompensation(saga) : resolveDone(saga), unsafe),
    failing && ownCourse && !saga.cannot_fail && control(resolveFailed(saga), unsafe),
    ownCourse && !saga.cannot_cancel && control(cancel(saga), unsafe),
  ].filter((each) => each instanceof Element);
}

/** @type {(saga: Saga, recalled: boolean) => Child[]} */
function sagaPart(saga, recalled) {
  const explained = saga.steps.some((step) => step.error === saga.error);
  const [controls, refusal, labels] = [steering(saga, recalled), failureOf(retry(saga)), Object.entries(saga.labels ?? {})];
  return [
    title("Saga", saga.name, saga.state, saga.next_try_ms > 0 && !recalled && !saga.awaited_signal && muted(`next try in ${duration(saga.next_try_ms)}`)),
    labels.length > 0 && h("p", { class: "labels" }, ...labels.map(([key, value]) => h("code", {}, `${key}=${value}`))),
    saga.awaited_signal && line("awaits", "It awaits the signal ", h("strong", { class: "name" }, saga.awaited_signal), "."),
    saga.cannot_cancel && !saga.name.startsWith(reservationPrefix) && line("pivot", muted("It cannot be cancelled, since its pivot may have taken effect.")),
    controls.length > 0 && h("div", { class: "actions" }, ...controls),
    refusal && failure(refusal),
    saga.failed_step && line("turned", "Failed at ", h("strong", {}, saga.failed_step),
      saga.steps.some((step) => step.error === saga.reason) ? "." : `: ${saga.reason}`),
    saga.error && !explained && h("p", { class: "error", "data-key": "saga" }, saga.error),
    timeline(saga),
    saga.callback && line("callback", muted(`The callback is ${saga.callback}.`)),
  ];
}

/** @param {{cause: string, reason: string}} refusal */
const why = ({ cause, reason }) => line("why", muted(cause, ": "), h("code", {}, reason));

/** @type {(lookup: import("./api.js").Lookup) => Child[]} */
function transactionPart({ name, transaction, under_way: underWay, recalled }) {
  const latest = transaction?.latest_attempt;
  const rows = underWay.length > 0 && transactionTable(underWay);
  if (latest) {
    const state = !latest.open ? "last attempt aborted" : recalled ? "unknown" : "open";
    return [
      title("Transaction", name, state, !recalled && control(abortByName(name))),
      !latest.open && why(latest),
      !recalled && line("name", muted(latest.open ? "It has no outcome yet." : "Its name is still free, so another attempt may commit.")),
      rows,
    ];
  }
  if (!transaction) return [rows && title("Transaction", name, underWay[0].state), rows];
  const byName = transaction.name === name;
  const decided = transaction.outcome !== "unknown";
  return [
    title("Transaction", name, decided ? transaction.outcome : recalled ? "unknown" : "open"),
    transaction.outcome === "aborted" && why(transaction),
    byName && line("name", muted("Its name is consumed, so sending it again changes nothing.")),
    !byName && transaction.name && line("name", muted("It is an attempt under the name "), nameLink(transaction.name)),
    rows,
  ];
}

export const noLookup = () => [heading("Lookup"), empty("Choose a run, a saga or a transaction, or look up a name above.")];

/**
 * @param {string} asked
 * @param {import("./api.js").Lookup | Failure} answer
 */
export function lookup(asked, answer) {
  if (answer instanceof Failure) return [heading("Lookup"), failure(`“${asked}” cannot be looked up: ${answer.message}.`)];
  const { name, run, saga, recalled } = answer;
  const parts = [...(run ? runPart(run) : []), ...(saga ? sagaPart(saga, recalled) : []), ...transactionPart(answer)];
  const nothing = `Nothing is on record under “${name}”. Check its spelling; a request may also be under way, or no longer on record.`;
  const unasked = answer.run_unknown && note("A run of that name would not show, since its shard does not answer.");
  return [...(parts.some(Boolean) ? parts : [heading("Lookup"), empty(nothing), unasked]), recalled && recalledNote()];
}
