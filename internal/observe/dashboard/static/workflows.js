// @ts-check
// The cards that count workflows' runs, show their workers, and list the runs.

import { Failure } from "./api.js";
import { h } from "./dom.js";
import { duration, number } from "./format.js";
import { badge, empty, failure, heading, muted, nameLink, note, row, table } from "./parts.js";
import { linkTo, view } from "./view.js";

/** @typedef {import("./api.js").RunType} RunType */
/** @typedef {import("./api.js").Workflow} Workflow */

const states = ["stuck", "diverged", "running", "compensating", "completed", "compensated"];
// A deployment may leave a type without a worker for a moment.
const alarmingStallMs = 10_000;

/** @param {RunType} type */
export const parked = ({ counts }) => Number(counts.stuck) + Number(counts.diverged);

/** @param {RunType} type */
export const isStalled = (type) => Number(type.stalled_ms) > alarmingStallMs;

/** @type {(count: number, alarming: boolean) => Element} */
const figure = (count, alarming) => h(alarming ? "b" : "span", { class: alarming && "bad" }, number(count));

/** @param {RunType} type */
const typeRow = (type) => row(type.type,
  h("a", { href: linkTo({ type: type.type, from: "" }), class: "type" }, type.type),
  number(Number(type.counts.running) + Number(type.counts.compensating)), figure(parked(type), parked(type) > 0),
  figure(Number(type.queued), isStalled(type)), Number(type.oldest_ms) > 0 ? duration(Number(type.oldest_ms)) : muted("–"),
  figure(type.workers, type.workers === 0 && Number(type.queued) > 0));

/** @param {import("./api.js").Worker} worker */
const workerRow = ({ name, build, types, runs }) =>
  row(name, h("span", { class: "name" }, name), h("code", {}, build), h("span", { class: "wrap" }, types.join(", ")), number(runs));

/** @param {import("./api.js").Overview["workflows"]} summary */
export function workflows(summary) {
  if (!summary) return [heading("Workflows"), note("They cannot be counted while a shard does not answer.")];
  return [
    heading("Workflows"),
    summary.types.length > 0 && table(["Type", "Under way", "Parked", "Queued", "Oldest", "Workers"], summary.types.map(typeRow)),
    summary.workers.length > 0 ? table(["Worker", "Build", "Types", "Runs"], summary.workers.map(workerRow)) : empty("No worker is live."),
  ];
}

/** @param {Workflow} run */
export const waitsFor = (run) => run.queued ? "a worker"
  : run.awaited_turn ? `its turn under its ${run.awaited_turn}` : run.awaited_signal && `the signal ${run.awaited_signal}`;

/** @param {Workflow} run */
function runRow(run) {
  const line = row(run.name, nameLink(run.name), h("span", { class: "wrap" }, run.type), badge(run.state),
    h("span", { class: "wrap" }, waitsFor(run) ? muted(`awaits ${waitsFor(run)}`) : run.step || muted("–")), duration(Math.max(0, Date.now() - run.started_ms)));
  line.classList.toggle("chosen", run.name === view().name);
  return line;
}

/** @param {import("./api.js").RunPage | Failure} answer */
export const runsHeading = (answer) => heading("Runs", h("span", { class: "pages" },
  view().from && h("a", { href: linkTo({ from: "" }), "data-key": "first" }, "First page"),
  !(answer instanceof Failure) && answer.next && h("a", { href: linkTo({ from: answer.next }), rel: "next" }, "Next page")));

/** @param {import("./api.js").RunPage | Failure} answer */
export function runs(answer) {
  if (answer instanceof Failure) return [failure(`They cannot be listed: ${answer.message}.`)];
  const counts = answer.counts ?? {};
  const total = states.reduce((sum, state) => sum + (counts[state] ?? 0), 0);
  return [
    h("nav", { class: "tabs", "aria-label": "States" }, ...["", ...states].map((state) =>
      h("a", { href: linkTo({ runs: state, from: "" }), "aria-current": state === view().runs && "true", "data-state": state || "all" },
        state || "all", " ", h("b", { class: (state === "stuck" || state === "diverged") && counts[state] > 0 && "bad" }, number(state ? counts[state] ?? 0 : total))))),
    answer.workflows.length > 0 ? table(["Name", "Type", "State", "Step", "Age"], answer.workflows.map(runRow))
      : empty(answer.next ? "None on this page." : "No run matches."),
  ];
}
