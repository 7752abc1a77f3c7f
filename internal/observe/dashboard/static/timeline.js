// @ts-check
// Steps along their time: the parts, and a saga's.

import { h, svg } from "./dom.js";
import { duration, percent } from "./format.js";
import { badge, muted } from "./parts.js";

/** @typedef {import("./api.js").Saga} Saga */
/** @typedef {import("./api.js").Step} Step */

// Cluster time moves in steps of this, so a quicker step has no length.
const grainMs = 250;
const leastShare = 0.02;

/** @param {number} ms */
const length = (ms) => (ms < grainMs ? `< ${grainMs} ms` : duration(ms));

/** @param {number} tries */
export const triesOf = (tries) => (tries > 1 ? `, ${tries} tries` : "");

/** @param {Step} step */
const isUndone = (step) => step.state === "compensating" || step.state === "compensated";

/** @type {(from: number, to: number, spanMs: number, tone: string) => Element} */
export function bar(from, to, spanMs, tone) {
  const width = Math.max(leastShare, (to - from) / spanMs);
  return svg("rect", { class: tone, x: percent(Math.min(from / spanMs, 1 - width)), width: percent(width), height: "100%", rx: 3 });
}

/** @type {(label: string, summary: string, mark: Element | false) => Element[]} */
export const lane = (label, summary, mark) => [
  svg("svg", { class: "track", role: "img", "aria-label": label }, mark),
  h("span", { class: "summary muted" }, summary),
];

/** @param {number} spanMs */
export const scale = (spanMs) => h("li", { "aria-hidden": "true" }, h("span", { class: "scale" }, muted("start"), muted(duration(spanMs))));

/** @type {(saga: Saga, step: Step, spanMs: number) => Element} */
function stepRow(saga, step, spanMs) {
  const stuck = saga.state === "stuck" && saga.step === step.name;
  const acting = step.state === "running";
  const actionTone = saga.failed_step === step.name || (acting && stuck) ? "bad" : acting ? "busy" : "good";
  const begun = step.state !== "pending";
  const overcome = step.state === "done" || (step.state === "compensated" && saga.failed_step !== step.name);
  return h("li", { "data-step": step.name, "data-key": step.name },
    h("span", { class: "name" }, step.name),
    h("span", {}, badge(step.state, stuck ? "bad" : undefined)),
    ...lane("action", begun ? length(step.ended_ms - step.began_ms) + triesOf(step.tries) : "",
      begun && bar(step.began_ms, step.ended_ms, spanMs, actionTone)),
    ...(isUndone(step)
      ? lane("compensation", `undo ${length(step.compensation_ended_ms - step.compensation_began_ms)}${triesOf(step.compensation_tries)}`,
        bar(step.compensation_began_ms, step.compensation_ended_ms, spanMs, stuck ? "bad" : "warn"))
      : []),
    step.resolved && h("span", { class: "remark muted" }, "Resolved by hand."),
    step.result !== null && h("code", { class: "remark", "data-key": "result" }, JSON.stringify(step.result)),
    step.error && h("code", { class: overcome ? "remark" : "remark reply" }, (overcome ? "earlier: " : "") + step.error));
}

/** @param {Saga} saga */
export function timeline(saga) {
  const spanMs = Math.max(grainMs, ...saga.steps.flatMap((step) => [step.ended_ms, step.compensation_ended_ms]));
  return h("ol", { class: "timeline" }, scale(spanMs), ...saga.steps.map((step) => stepRow(saga, step, spanMs)));
}
