// @ts-check
// The node's routes, and the forms of their answers. Protobuf's JSON has 64-bit numbers as text.

/**
 * @typedef {{node: string, reachable: boolean, lag: number}} Replica
 * @typedef {{name: string, leader: string, replicas: Replica[], used_bytes: string, quota_bytes: string,
 *   full: boolean}} Group
 * @typedef {{name: string, database: string, reachable: boolean, in_doubt: number, oldest_ms: number}} Resource
 * @typedef {{cluster: string, node: string, groups: Group[], resources: Resource[], heuristics: number, warnings: string[]}} Status
 * @typedef {{id: string, name: string, state: string, age_ms: number, in_doubt: string[], waits_for: string[]}} Transaction
 * @typedef {{transaction: string, name: string, resource: string, outcome: string, kind: "by_hand" | "lost" | "maybe_lost"}} Heuristic
 * @typedef {{name: string, resource: string, table: string, sink: string, backlog: number, oldest_ms: number, error: string,
 *   failing_count: number, failing: {id: string, aggregateid: string, tries: number, error: string}[]}} Relay
 * @typedef {"read" | "write" | "admin"} Role
 * @typedef {"committed" | "aborted" | "unknown" | "reads" | "sagas"} Counter
 * @typedef {Record<Counter | "uptime_ms", string> & {latency: {up_to_ms: number, count: string}[]}} Traffic
 *
 * @typedef {object} Overview
 * @property {Status} status
 * @property {Role} role The token's.
 * @property {{transactions: Transaction[], unreachable: string[], heuristics: Heuristic[]}} transactions
 * @property {number} transaction_count
 * @property {number} held Of all transactions, listed or not.
 * @property {number} oldest_in_doubt_ms Likewise.
 * @property {string[]} recalled The groups whose part is from this node's own replica.
 * @property {Record<string, number> | null} sagas Counts by state.
 * @property {{types: RunType[], workers: Worker[]} | null} workflows Null unless every shard answers.
 * @property {Relay[]} relays Empty while the coordinator has no leader, since none runs then.
 * @property {{backlog: number, oldest_ms: number} | null} unrelayed The events on the shards, if no relay drains them.
 * @property {Record<string, Traffic>} traffic By node.
 *
 * @typedef {{name: string, state: string, tries: number, compensation_tries: number, result: unknown, error: string,
 *   resolved: boolean, began_ms: number, ended_ms: number, compensation_began_ms: number, compensation_ended_ms: number}} Step
 * @typedef {{name: string, state: string, step: string, failed_step: string, reason: string, error: string,
 *   age_ms: number, callback: string, next_try_ms: number, awaited_signal?: string,
 *   cannot_cancel?: boolean, cannot_fail?: boolean, labels?: Record<string, string>, steps: Step[]}} Saga
 * @typedef {{page: {sagas: Omit<Saga, "steps">[], next: string, counts: Record<string, number>}, recalled: boolean}} SagaPage
 * @typedef {{transaction: string, open: boolean, cause: string, reason: string}} Attempt
 * @typedef {{outcome: string, name: string, cause: string, reason: string, latest_attempt?: Attempt}} Answer
 * @typedef {{name: string, transaction: Answer | null, saga: Saga | null, run: Run | null, run_unknown: boolean,
 *   under_way: Transaction[], recalled: boolean}} Lookup
 *
 * @typedef {{type: string, counts: Record<string, string>, queued: string, awaiting_turn: string, stalled_ms: string, oldest_ms: string,
 *   workers: number}} RunType
 * @typedef {{name: string, build: string, types: string[], runs: number}} Worker
 * @typedef {{name: string, type: string, state: string, status: unknown, step: string, awaited_signal: string, awaited_turn: string, key: string,
 *   error: string, reason: string, cancel: string, cannot_cancel: boolean, labels?: Record<string, string>, started_ms: number, ended_ms: number,
 *   wake_ms: number, worker: string, queued: boolean, parent?: string}} Workflow
 * @typedef {{workflows: Workflow[], next: string, counts?: Record<string, number>}} RunPage
 * @typedef {{number: number, kind: string, name: string, state: string, began_ms: number, ended_ms: number, tries: number, value: string,
 *   error: string}} Span
 * @typedef {{workflow: Workflow, input: string, result: string, spans: Span[], partial: boolean, now_ms: number}} Run
 */

const tokenKey = "decree-token";
// Even when no group does, a node answers a question within 6 s, and a change within 10 s.
const timeoutsMs = { GET: 8000, POST: 12_000 };

/** A call that failed. The status is 0 if nothing answered. */
export class Failure extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(tokenKey) !== null;

/** @param {string} token */
export const setToken = (token) => sessionStorage.setItem(tokenKey, token);

/**
 * Keeps a number in a service's reply as it was written, where JavaScript would round it.
 * @type {(key: string, value: unknown, context?: {source?: string}) => unknown}
 */
function keepDigits(_key, value, context) {
  const { rawJSON } = /** @type {{rawJSON?: (text: string) => unknown}} */ (JSON);
  const rounded = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return rounded && rawJSON && context?.source ? rawJSON(context.source) : value;
}

/**
 * @template Reply
 * @param {"GET" | "POST"} method
 * @param {string} path
 * @param {Record<string, string>} query
 * @param {string} [body]
 * @returns {Promise<Reply | Failure>}
 */
async function call(method, path, query = {}, body = undefined) {
  const headers = new Headers(method === "POST" ? { "Content-Type": "application/json" } : {});
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(tokenKey)}`);
  let response, text;
  try {
    response = await fetch(`${path}?${new URLSearchParams(query)}`, { method, headers, body, signal: AbortSignal.timeout(timeoutsMs[method]) });
    text = await response.text();
  } catch {
    return new Failure(0, "the node does not answer");
  }
  try {
    const answer = JSON.parse(text, keepDigits);
    return response.ok ? answer : new Failure(response.status, answer.message);
  } catch {
    return new Failure(response.status, text.trim().slice(0, 300) || response.statusText);
  }
}

/** @type {() => Promise<Overview | Failure>} */
export const getOverview = () => call("GET", "v1/dashboard/overview");

/** @type {(state: string, after: string) => Promise<SagaPage | Failure>} */
export const getSagas = (state, after) => call("GET", "v1/dashboard/sagas", { state, after });

/** @type {(name: string) => Promise<Lookup | Failure>} */
export const lookUp = (name) => call("GET", "v1/dashboard/lookup", { name });

/** @type {(action: "retry" | "cancel" | "signal" | "resolve", query: Record<string, string>, value?: string) => Promise<Saga | Failure>} */
export const steerSaga = (action, query, value) => call("POST", `v1/saga/${action}`, query, value);

/** @type {(subject: {transaction: string} | {name: string}) => Promise<Answer | Failure>} */
export const abort = (subject) => call("POST", "v1/abort", {}, JSON.stringify({ ...subject, reason: "an operator aborted it" }));

/** @type {(query: Record<string, string>) => Promise<RunPage | Failure>} */
export const getRuns = (query) => call("GET", "v1/dashboard/runs", query);

/** @type {(action: "retry" | "cancel" | "signal" | "resolve" | "resolve-failed", query: Record<string, string>, value?: string) => Promise<Workflow | Failure>} */
export const steerRun = (action, query, value) => call("POST", `v1/workflow/${action}`, query, value);
