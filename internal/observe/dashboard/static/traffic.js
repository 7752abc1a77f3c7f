// @ts-check
// Turns the nodes' counters into the cluster's rates and latencies.

import { chart } from "./chart.js";
import { duration, number } from "./format.js";

/** @typedef {import("./api.js").Traffic} Traffic */
/** @typedef {import("./api.js").Counter} Counter */
/** @typedef {{at: number} & Record<Counter | "median" | "p99", number>} Sample Rates are a second; a latency is NaN without commits. */

const keptMs = 5 * 60_000;
/** @type {Counter[]} */
const counters = ["committed", "aborted", "unknown", "reads", "sagas"];

/** @type {Sample[]} */
let samples = [];
/** @type {Record<string, Traffic>} */
let previous = {};

/**
 * Interpolates within a bucket, as Prometheus does.
 * @param {Map<number, number>} buckets Cumulative counts by bound, in order.
 * @param {number} share
 */
function quantile(buckets, share) {
  const rank = share * Math.max(0, ...buckets.values());
  let [lower, below] = [0, 0];
  for (const [bound, count] of buckets) {
    if (count > below && count >= rank) return lower + ((bound - lower) * (rank - below)) / (count - below);
    [lower, below] = [bound, count];
  }
  return NaN;
}

/** @param {Record<string, Traffic>} byNode */
export function record(byNode) {
  /** @type {Sample} */
  const sample = { at: Date.now(), committed: 0, aborted: 0, unknown: 0, reads: 0, sagas: 0, median: NaN, p99: NaN };
  /** @type {Map<number, number>} */
  const buckets = new Map();
  let compared = false;
  for (const [node, now] of Object.entries(byNode)) {
    const before = previous[node];
    const seconds = (Number(now.uptime_ms) - Number(before?.uptime_ms)) / 1000;
    if (!(seconds > 0)) continue; // it is new, or has restarted
    compared = true;
    for (const counter of counters) sample[counter] += Math.max(0, Number(now[counter]) - Number(before[counter])) / seconds;
    now.latency.forEach(({ up_to_ms, count }, i) =>
      buckets.set(up_to_ms, (buckets.get(up_to_ms) ?? 0) + Number(count) - Number(before.latency[i].count)));
  }
  previous = byNode;
  if (!compared) return;
  [sample.median, sample.p99] = [quantile(buckets, 0.5), quantile(buckets, 0.99)];
  samples = [...samples.filter(({ at }) => at > sample.at - keptMs), sample];
}

/** @type {(key: Exclude<keyof Sample, "at">, label?: string) => import("./chart.js").Series} */
const series = (key, label = key) => ({ key, label, points: samples.map((sample) => [sample.at, sample[key]]) });

export const throughput = () => chart("Requests a second", number, counters.map((counter) => series(counter)));

export const latency = () => chart("Commit latency", duration, [series("median"), series("p99", "99th percentile")]);
