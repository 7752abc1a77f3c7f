// @ts-check
// The card for outbox relays.

import { h } from "./dom.js";
import { counted, duration, number } from "./format.js";
import { badge, heading, muted, row, table } from "./parts.js";

/** @typedef {import("./api.js").Relay} Relay */

const shownEvents = 3;
const columns = ["Relay", "Outbox", "State", "Backlog", "Oldest"];

/** @param {Relay} relay */
export const isFailing = (relay) => relay.error !== "" || relay.failing_count > 0;

/** @param {Relay} relay */
function details({ name, error, failing, failing_count: count }) {
  return h("tr", { class: "detail", "data-key": `${name} in detail` }, h("td", { colspan: columns.length },
    error && h("code", { class: "reply" }, error),
    ...failing.slice(0, shownEvents).map((event) => h("code", {},
      `event ${event.id} of ${event.aggregateid}, try ${event.tries}: `, h("span", { class: "reply" }, event.error))),
    count > shownEvents && muted(`and ${counted(count - shownEvents, "more event")}`)));
}

/** @param {import("./api.js").Overview} overview */
export function relays({ relays: all, unrelayed }) {
  if (all.length === 0 && !unrelayed) return [];
  return [
    heading("Outbox relays"),
    unrelayed && h("p", { "data-key": "unrelayed" },
      `No relay drains the shards, which hold ${counted(unrelayed.backlog, "event")}. The oldest has waited ${duration(unrelayed.oldest_ms)}. Add one with `,
      h("code", {}, "decree outbox add NAME --shards --sink URL")),
    all.length > 0 && table(columns, all.flatMap((relay) => [
      row(relay.name, h("span", { class: "name", title: `to ${relay.sink}` }, relay.name), h("span", { class: "wrap" }, relay.resource ? `${relay.resource}: ${relay.table}` : "the shards"),
        badge(isFailing(relay) ? "failing" : "delivering"), number(relay.backlog),
        relay.backlog === 0 ? "–" : duration(relay.oldest_ms)),
      ...(isFailing(relay) ? [details(relay)] : []),
    ])),
  ];
}
