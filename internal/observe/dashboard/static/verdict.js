// @ts-check
// The banner that says in words what is wrong, the worst first.

import { alarmingLag, nodesOf } from "./cluster.js";
import { h } from "./dom.js";
import { counted, duration, listed } from "./format.js";
import { isFailing } from "./relays.js";
import { isStalled, parked } from "./workflows.js";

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

/** @type {(sentences: (string | false)[]) => string[]} */
const those = (sentences) => sentences.filter((sentence) => sentence !== false);

/**
 * How many more of a group's nodes may fail. Below 0 it has no majority.
 * @param {import("./api.js").Group} group
 */
const margin = ({ replicas }) => replicas.filter(({ reachable }) => reachable).length - Math.floor(replicas.length / 2) - 1;

/** @type {(some: {name: string}[], all: unknown[], every: string) => string} */
const which = (some, all, every) => (some.length === all.length ? every : listed(namesOf(some)));

/**
 * What already fails requests, or has left the stores at odds.
 * @param {Overview} overview
 */
function failures({ status, held }) {
  const silent = namesOf(status.resources.filter(({ reachable }) => !reachable));
  return those([
    status.heuristics > 0 && `${counted(status.heuristics, "heuristic outcome")} to fix.`,
    held > 0 && "A branch is held, with its locks, until an operator decides it.",
    about(silent, "does not answer, so nothing can commit in it", "do not answer, so nothing can commit in them"),
  ]);
}

/** @param {Overview} overview */
function warnings({ status: { groups }, oldest_in_doubt_ms: oldestMs, sagas, workflows, relays, unrelayed }) {
  const lagging = groups.flatMap(({ replicas }) => replicas.filter(({ lag }) => lag > alarmingLag).map(({ node }) => node));
  const brittle = groups.filter((group) => margin(group) === 0 && group.replicas.some(({ reachable }) => !reachable));
  const stuck = sagas?.stuck ?? 0;
  const types = workflows?.types ?? [];
  const parkedRuns = types.reduce((sum, type) => sum + parked(type), 0);
  const stalled = types.filter(isStalled).map(({ type }) => type);
  return those([
    brittle.length > 0 && `One more failure can stop ${which(brittle, groups, "every group")}.`,
    about([...new Set(lagging)], "lags", "lag"),
    oldestMs > alarmingAgeMs && `A transaction has been in doubt for ${duration(oldestMs)}.`,
    stuck > 0 && `${counted(stuck, "saga")} ${stuck === 1 ? "is" : "are"} stuck.`,
    parkedRuns > 0 && `${counted(parkedRuns, "run")} ${parkedRuns === 1 ? "is" : "are"} stuck or diverged.`,
    stalled.length > 0 && `No worker takes the runs of ${listed(stalled)}.`,
    ...relays.map((relay) => isFailing(relay) ? `The relay ${relay.name} is failing.`
      : relay.oldest_ms > alarmingBacklogMs && `The relay ${relay.name} is ${duration(relay.oldest_ms)} behind.`),
    unrelayed !== null && `No relay drains ${counted(unrelayed.backlog, "event")} on the shards.`,
  ]);
}

/**
 * Says first what applications cannot do, and then why.
 * @type {(groups: import("./api.js").Group[], details: string[]) => Element}
 */
function outage(groups, details) {
  const leaderless = groups.filter(({ leader }) => !leader);
  const lost = leaderless.filter((group) => margin(group) < 0);
  const electing = leaderless.filter((group) => margin(group) >= 0);
  const shards = namesOf(leaderless).filter((name) => name !== "coordinator");
  const undecided = shards.length < leaderless.length;
  const effects = leaderless.length === groups.length ? ["nothing can be read or committed through this node"] : those([
    undecided && "no transaction that has a name, spans shards or uses a database can commit",
    shards.length > 0 && `keys on ${listed(shards)} cannot be read or written`,
  ]);
  return banner("bad", `Outage: ${effects.join("; ")}.`, those([
    lost.length > 0 && `This node reaches no majority of ${which(lost, groups, "any group")}.`,
    electing.length > 0 && `No leader answers for ${which(electing, groups, "any group")}.`,
    undecided && "Sagas and relays stand still.",
    "What is prepared keeps its locks.",
    ...details,
  ]));
}

/** @param {Overview} overview */
export function verdict(overview) {
  const { status } = overview;
  const failing = failures(overview);
  const down = about(namesOf(nodesOf(status).filter(({ up }) => !up)), "is unreachable", "are unreachable");
  const room = status.warnings.map((warning) => `${warning}.`);
  const details = those([...failing, ...room, down, ...warnings(overview)]);
  if (status.groups.some(({ leader }) => !leader)) return outage(status.groups, details);
  if (failing.length > 0 || status.groups.some(({ full }) => full)) return banner("bad", "Needs an operator now.", details);
  if (room.length > 0) return banner("warn", "Running out of room.", details);
  if (details.length > 0) return banner("warn", down ? "Degraded, but serving." : "Serving, but needs a look.", details);
  return banner("good", "All is well.", ["Every node is up, and every group has a leader."]);
}
