// @ts-check
// The banner that says in words what is wrong, the worst first.

import { alarmingLag, alarmingShare, nodesOf, shareUsed } from "./cluster.js";
import { h } from "./dom.js";
import { counted, duration, listed } from "./format.js";
import { isFailing } from "./relays.js";

/** @typedef {import("./api.js").Overview} Overview */

// Past the default time-out of a transaction.
const alarmingAgeMs = 30_000;
// As in deploy/alerts.yml.
const alarmingBacklogMs = 5 * 60_000;

/** @type {(tone: string, headline: string, details: string[]) => Element} */
export const banner = (tone, headline, details) =>
  h("div", { class: `banner ${tone}` }, h("strong", {}, headline), ...details.map((detail) => h("span", {}, detail)));

/** @type {(names: string[], one: string, many: string) => string | false} */
const about = (names, one, many) => names.length > 0 && `${listed(names)} ${names.length === 1 ? one : many}.`;

/** @param {{name: string}[]} things */
const namesOf = (things) => things.map(({ name }) => name);

/** @param {Overview} overview */
function troubles({ status, transactions, sagas, relays }) {
  const lagging = status.groups.flatMap(({ replicas }) => replicas.filter(({ lag }) => lag > alarmingLag).map(({ node }) => node));
  const oldestMs = transactions.transactions.find((t) => t.in_doubt.length > 0)?.age_ms ?? 0;
  const stuck = sagas?.stuck ?? 0;
  return [
    about(namesOf(nodesOf(status).filter(({ up }) => !up)), "is unreachable", "are unreachable"),
    status.heuristics > 0 && `${counted(status.heuristics, "heuristic outcome")} to mend.`,
    transactions.transactions.some((t) => t.state === "held") && "A branch is held until an operator decides it.",
    about(namesOf(status.resources.filter(({ reachable }) => !reachable)), "does not answer", "do not answer"),
    about(namesOf(status.groups.filter((group) => shareUsed(group) > alarmingShare)), "is nearly full", "are nearly full"),
    about([...new Set(lagging)], "lags", "lag"),
    oldestMs > alarmingAgeMs && `A transaction has been in doubt for ${duration(oldestMs)}.`,
    stuck > 0 && `${counted(stuck, "saga")} ${stuck === 1 ? "is" : "are"} stuck.`,
    ...relays.map((relay) => isFailing(relay) ? `The relay ${relay.name} is failing.`
      : relay.oldest_ms > alarmingBacklogMs && `The relay ${relay.name} is ${duration(relay.oldest_ms)} behind.`),
  ].filter((trouble) => trouble !== false);
}

/** @param {Overview} overview */
export function verdict(overview) {
  const { groups } = overview.status;
  const leaderless = groups.filter(({ leader }) => !leader);
  const lost = leaderless.filter(({ replicas }) => 2 * replicas.filter(({ reachable }) => reachable).length <= replicas.length);
  const details = troubles(overview);
  if (lost.length > 0) {
    const where = lost.length === groups.length ? "any group" : listed(namesOf(lost));
    return banner("bad", `This node reaches no majority of ${where}.`, ["What is prepared keeps its locks until one is back.", ...details]);
  }
  if (leaderless.length > 0) return banner("bad", `No leader answers for ${listed(namesOf(leaderless))}.`, details);
  if (details.length > 0) return banner("warn", "Serving, but needs a look.", details);
  return banner("good", "All is well.", ["Every node is up, and every group has a leader."]);
}
