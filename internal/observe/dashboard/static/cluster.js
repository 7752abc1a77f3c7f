// @ts-check
// The cards for nodes and groups, and for databases.

import { h, svg } from "./dom.js";
import { bytes, duration, number, percent } from "./format.js";
import { badge, heading, muted, row, table } from "./parts.js";

/** @typedef {import("./api.js").Group} Group */
/** @typedef {import("./api.js").Status} Status */

// As in deploy/alerts.yml.
export const alarmingLag = 1000;
const alarmingShare = 0.8;

/**
 * Whether each node is reachable, in the order of their names.
 * @param {Status} status
 */
export function nodesOf(status) {
  const replicas = status.groups.flatMap((group) => group.replicas);
  return [...new Set(replicas.map(({ node }) => node))]
    .sort(new Intl.Collator("en", { numeric: true }).compare)
    .map((name) => ({ name, up: replicas.some(({ node, reachable }) => node === name && reachable) }));
}

/** @type {(group: Group, node: string) => Element} */
function replicaCell(group, node) {
  const replica = group.replicas.find((each) => each.node === node);
  if (!replica) return muted("–");
  if (group.leader === node) return badge("leader", "good");
  if (!replica.reachable) return badge("down", "bad");
  if (!group.leader) return muted("up"); // those that are down may be ahead of it
  const { lag } = replica;
  return lag > alarmingLag ? badge(`lag ${number(lag)}`, "warn") : muted(`lag ${number(lag)}`);
}

/** @param {Group} group */
function usedCell(group) {
  if (!group.leader) return badge("no leader", "bad");
  const [used, quota] = [Number(group.used_bytes), Number(group.quota_bytes)];
  const full = group.full ? [badge("full", "bad")] : [];
  if (quota === 0) return h("span", { class: "quota" }, muted(bytes(used)), ...full);
  return h("span", { class: "quota" },
    svg("svg", { class: "meter", "aria-hidden": "true" },
      svg("rect", { class: used / quota > alarmingShare ? "bad" : "busy", width: percent(Math.min(1, used / quota)), height: "100%" })),
    muted(`${bytes(used)} of ${bytes(quota)}`), ...full);
}

/** @param {Status} status */
export function groups(status) {
  const nodes = nodesOf(status);
  const columns = nodes.map(({ name, up }) => h("span", { class: `node ${up ? "good" : "bad"}`, title: up ? "up" : "unreachable" }, name));
  return [
    heading("Nodes and groups", muted(`${nodes.filter(({ up }) => up).length} of ${nodes.length} up · lag in log entries`)),
    table(["Group", ...columns, "Used"],
      status.groups.map((group) => row(group.name, group.name, ...nodes.map(({ name }) => replicaCell(group, name)), usedCell(group)))),
  ];
}

/** @param {Status} status */
export function resources({ resources }) {
  if (resources.length === 0) return [];
  return [
    heading("Databases"),
    table(["Resource", "Kind", "State", "In doubt", "Oldest"], resources.map((resource) =>
      row(resource.name, resource.name, resource.database, badge(resource.reachable ? "reachable" : "unreachable"),
        resource.reachable ? number(resource.in_doubt) : "–", resource.in_doubt > 0 ? duration(resource.oldest_ms) : "–"))),
  ];
}
