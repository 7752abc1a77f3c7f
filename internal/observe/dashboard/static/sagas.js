// @ts-check
// The card that lists sagas.

import { Failure } from "./api.js";
import { h } from "./dom.js";
import { duration, number } from "./format.js";
import { badge, empty, failure, heading, muted, nameLink, recalledNote, row, table } from "./parts.js";
import { linkTo, view } from "./view.js";

const states = ["stuck", "running", "compensating", "completed", "compensated"];

/** @type {(chosen: string, counts: Record<string, number>) => Element} */
function tabs(chosen, counts) {
  const total = states.reduce((sum, state) => sum + counts[state], 0);
  return h("nav", { class: "tabs", "aria-label": "States" }, ...["all", ...states].map((state) =>
    h("a", { href: linkTo({ state, after: "" }), "aria-current": state === chosen && "true", "data-state": state },
      state, " ", h("b", { class: state === "stuck" && counts.stuck > 0 && "bad" }, number(counts[state] ?? total)))));
}

/** @param {Omit<import("./api.js").Saga, "steps">} saga */
const place = ({ step, failed_step: failed, awaited_signal: signal }) =>
  h("span", { class: "wrap" }, step || muted(failed || "–"), signal && muted(` awaits ${signal}`));

/**
 * @param {import("./api.js").SagaPage | Failure} answer
 * @param {string} state
 */
export function sagas(answer, state) {
  if (answer instanceof Failure) return [heading("Sagas"), failure(`They cannot be listed: ${answer.message}.`)];
  const { sagas, next, counts } = answer.page;
  const rows = sagas.map((saga) => {
    const line = row(saga.name, nameLink(saga.name), badge(saga.state), place(saga), duration(saga.age_ms));
    line.classList.toggle("chosen", saga.name === view().name);
    return line;
  });
  const nothing = next ? "None on this page." : state === "all" ? "No saga is on record." : `No saga is ${state}.`;
  return [
    heading("Sagas", h("span", { class: "pages" },
      view().after && h("a", { href: linkTo({ state, after: "" }), "data-key": "first" }, "First page"),
      next && h("a", { href: linkTo({ state, after: next }), rel: "next" }, "Next page"))),
    tabs(state, counts),
    answer.recalled && recalledNote(),
    rows.length > 0 ? table(["Name", "State", "Step", "Age"], rows) : empty(nothing),
  ];
}
