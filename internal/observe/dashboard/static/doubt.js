// @ts-check
// The card for what is open or in doubt, and for heuristic outcomes.

import { abortById } from "./actions.js";
import { control } from "./controls.js";
import { h } from "./dom.js";
import { duration, listed, number } from "./format.js";
import { badge, empty, heading, muted, nameLink, note, row, table } from "./parts.js";

/** @typedef {import("./api.js").Transaction} Transaction */

// Under load, many are prepared at any moment. Those are not worth a row that is gone before it is read.
const lingeringMs = 1000;

const fates = { by_hand: "finished by hand", lost: "lost in a fail-over", maybe_lost: "maybe lost in a fail-over" };

/** @type {(name: string, id: string) => Element} */
const subject = (name, id) => (name ? nameLink(name) : h("code", {}, nameLink(id)));

/** @param {Transaction[]} transactions */
export const transactionTable = (transactions) =>
  table(["Transaction", "State", "Age", "Prepared at", "Waits for", ""], transactions.map((t) =>
    row(t.id.split(".")[0], subject(t.name, t.id), badge(t.state), duration(t.age_ms),
      h("span", { class: "wrap" }, [...new Set(t.in_doubt)].join(", ") || "–"),
      h("strong", { class: "wrap" }, [...new Set(t.waits_for)].join(", ")),
      t.state === "open" && control(abortById(t)))));

/** @param {import("./api.js").Overview} overview */
export function doubt({ status, transactions: { transactions, unreachable, heuristics }, transaction_count: count, recalled }) {
  const lingering = transactions.filter((t) => t.age_ms >= lingeringMs || t.state === "held" || unreachable.length > 0);
  const missing = unreachable.filter((name) => !recalled.includes(name));
  const others = count - lingering.length;
  const unlisted = status.heuristics - heuristics.length;
  const nothing = unreachable.length > 0 ? "Nothing is in doubt, as far as this node knows." : "Nothing has been in doubt for over a second.";
  return [
    heading("In doubt", others > 0 && muted(`${number(others)} younger not shown`)),
    recalled.length > 0 && note(`For ${listed(recalled)}, this is the node's own replica, which may be behind.`),
    missing.length > 0 && note(`The part of ${listed(missing)} is missing, for lack of an answer.`),
    lingering.length > 0 ? transactionTable(lingering) : empty(nothing),
    heuristics.length > 0 && heading("Split: a branch has not ended as its transaction did",
      unlisted > 0 && muted(`${number(unlisted)} more in decree txns`)),
    heuristics.length > 0 && table(["Transaction", "Resource", "Should have", "But was"], heuristics.map((each) =>
      row(`${each.transaction} ${each.resource}`, subject(each.name, each.transaction), each.resource, badge(each.outcome), h("span", { class: "wrap" }, fates[each.kind])))),
  ];
}
