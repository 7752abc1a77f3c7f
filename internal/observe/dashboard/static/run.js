// @ts-check
// One run of a workflow: how it stands, its controls and its timeline.

import { Failure, steerRun } from "./api.js";
import { control, failureOf } from "./controls.js";
import { h } from "./dom.js";
import { duration } from "./format.js";
import { badge, failure, line, muted, nameLink, note, title } from "./parts.js";
import { bar, lane, scale, triesOf } from "./timeline.js";
import { waitsFor } from "./workflows.js";

/** @typedef {import("./api.js").Workflow} Workflow */
/** @typedef {import("./api.js").Run} Run */
/** @typedef {import("./controls.js").Action} Action */

/** @type {(answer: Workflow | Failure, report: string) => string | Failure} */
const reported = (answer, report) => (answer instanceof Failure ? answer : report);

/** @type {(run: Workflow) => Action} */
const retry = ({ name }) => ({
  key: `retry-run ${name}`, label: "Retry now", role: "write", deed: "retry a run",
  send: async () => reported(await steerRun("retry", { name }), "The retry is logged."),
});

/** @type {(run: Workflow) => Action} */
const cancel = ({ name }) => ({
  key: `cancel-run ${name}`, label: "Cancel run", role: "write", deed: "cancel a run",
  confirm: { question: `Cancel the run “${name}”?`, effect: "It stops, and undoes every step that may have run." },
  send: async () => reported(await steerRun("cancel", { name }), `“${name}” is cancelled.`),
});

/** @type {(run: Workflow) => Action} */
const signal = ({ name, awaited_signal: awaited }) => ({
  key: `signal-run ${name}`, label: "Send signal", role: "write", deed: "signal a run", additive: true,
  confirm: { question: `Send the signal “${awaited}” to “${name}”?`, effect: "The run goes on with it.", field: "Its value, as JSON (optional)" },
  send: async (value) => reported(await steerRun("signal", { name, signal_name: awaited }, value), "The signal is logged."),
});

/** @type {(run: Workflow) => Action} */
const resolveDone = ({ name, step }) => ({
  key: `resolve-run ${name}`, label: "Resolve as done", role: "admin", deed: "resolve a step", additive: true,
  confirm: {
    question: `Resolve “${step}” in “${name}” as done?`, field: "The step's result, as JSON (optional)",
    effect: "Do this only if the step or its undo has happened, or you have done it by hand. The run goes on, and does not call it again.",
  },
  send: async (value) => reported(await steerRun("resolve", { name, step }, value), `“${step}” is resolved as done.`),
});

/** @type {(run: Workflow) => Action} */
const resolveFailed = ({ name, step }) => ({
  key: `fail-run ${name}`, label: "Resolve as failed", role: "admin", deed: "resolve a step", additive: true,
  confirm: { question: `Resolve “${step}” in “${name}” as failed?`, effect: "Do this only if you know that it has not happened, and will not. The function gets a refusal." },
  send: async () => reported(await steerRun("resolve-failed", { name, step }), `“${step}” is resolved as failed.`),
});

/** @param {Workflow} run */
function steering(run) {
  const forward = run.reason === "" && run.cancel === "";
  const resolvable = run.state === "stuck" && run.step !== "" && run.step !== run.awaited_signal;
  return run.ended_ms > 0 ? [] : [
    run.awaited_signal && control(signal(run), { class: "primary" }),
    run.error && control(retry(run), { class: "primary" }),
    resolvable && control(resolveDone(run)),
    resolvable && forward && control(resolveFailed(run)),
    forward && !run.cannot_cancel && control(cancel(run)),
  ].filter((each) => each instanceof Element);
}

/** @type {(run: Run, span: import("./api.js").Span, startMs: number, endMs: number) => Element} */
function spanRow({ workflow, partial }, span, startMs, endMs) {
  const open = span.state === "running";
  const state = open && (partial || workflow.ended_ms > 0) ? "unknown" : span.state;
  const tone = span.state === "failed" || (open && span.error) ? "bad" : open ? "busy" : span.kind === "undo" ? "warn" : span.state ? "good" : "";
  const until = Math.max(span.began_ms, open ? endMs : span.ended_ms);
  return h("li", { "data-step": span.name, "data-key": span.number },
    h("span", {}, muted(span.kind.replace("_", " "), " "), h("span", { class: "name" }, span.name)),
    h("span", {}, state && badge(state)),
    ...lane(span.kind, span.state && duration(until - span.began_ms) + triesOf(span.tries), bar(span.began_ms - startMs, until - startMs, endMs - startMs, tone)),
    span.value && span.value !== "null" && h("code", { class: "remark", "data-key": "result" }, span.value),
    span.error && h("code", { class: span.state === "done" ? "remark" : "remark reply" }, (span.state === "done" ? "earlier: " : "") + span.error));
}

/** @param {Run} run */
function timeline(run) {
  const times = run.spans.flatMap((span) => [span.began_ms, Math.max(span.began_ms, span.ended_ms)]);
  const startMs = Math.min(...times);
  const endMs = Math.max(startMs + 1, ...times, run.partial ? 0 : run.workflow.ended_ms || run.now_ms);
  return h("ol", { class: "timeline" }, scale(endMs - startMs), ...run.spans.map((span) => spanRow(run, span, startMs, endMs)));
}

/** @type {(label: string, json: string) => Element | false} */
const value = (label, json) => json !== "" && json !== "null" && line(label, muted(label, " "), h("code", {}, json));

/** @type {(run: Run) => import("./dom.js").Child[]} */
export function runPart(run) {
  const w = run.workflow;
  const [controls, refusal] = [steering(w), failureOf(retry(w))];
  const tags = [w.type, w.key && `key ${w.key}`, ...Object.entries(w.labels ?? {}).map(([key, text]) => `${key}=${text}`)];
  return [
    title("Run", w.name, w.state, muted(w.worker ? `on ${w.worker}` : w.wake_ms > 0 && `wakes in ${duration(Math.max(0, w.wake_ms - run.now_ms))}`)),
    h("p", { class: "labels" }, ...tags.filter(Boolean).map((tag) => h("code", {}, tag))),
    w.parent && line("parent", muted("It is a child of "), nameLink(w.parent)),
    waitsFor(w) && line("awaits", `It awaits ${waitsFor(w)}.`),
    w.cannot_cancel && w.ended_ms === 0 && line("pivot", muted("It has passed its point of no return.")),
    controls.length > 0 && h("div", { class: "actions" }, ...controls),
    refusal && failure(refusal),
    w.error && h("p", { class: "error", "data-key": "run" }, w.error),
    (w.reason || w.cancel) && line("turned", muted("It compensates, because "), w.reason || w.cancel),
    value("Input", run.input), value("Status", JSON.stringify(w.status)), value("Result", run.result),
    run.spans.length > 0 && timeline(run),
    run.partial && note("This is only the start of its history. The command decree workflow history has it all."),
  ];
}
