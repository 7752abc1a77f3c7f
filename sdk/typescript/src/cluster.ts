// Delivers calls to one cluster, through whichever endpoint answers, and keeps its clock.
import { randomBytes } from 'node:crypto';
import { Endpoint, probeMs, type TlsOptions } from './endpoint.js';
import { errorOf, ignore, InvalidError, messageOf, NameReusedError, UnavailableError } from './errors.js';
import { read, type Reading } from './reply.js';
import { resultOf } from './result.js';
import { type CallOptions, Scope, within } from './scope.js';
import type * as wire from './wire.js';

export interface ClientOptions {
  /** HOST:PORT of any of the nodes' HTTP ports, tried in this order. The default is a node on this machine. */
  endpoints?: readonly string[] | undefined;
  /** For a call that has none of its own. The default is 10 s, and the most is 5 minutes. */
  timeoutMs?: number | undefined;
  /** Secures the connections. `ca` is the cluster's authority. */
  tls?: TlsOptions | undefined;
  /** Without TLS it is sent only to loopback. */
  token?: string | undefined;
}

export const maxTimeoutMs = 300_000;
export const renewMs = 500;
export const roundPauseMs = 50;
/** Bounds a clean-up. What takes longer is left to the cluster. */
export const finishMs = 3000;
/** Covers the error of an estimate of cluster time, which `clockLifeMs` keeps small. */
const idMarginMs = 10_000;
const clockLifeMs = 5000;
/** A node takes 16 KiB of URL and headers. */
const maxQueryBytes = 15 << 10;
const firstSeek = 64, seekEvery = 1024;

export interface Call {
  path: string;
  /** A message, or a document's text. A call with no body is a GET. */
  body?: object | string;
  query?: Record<string, string | number | boolean | readonly string[] | undefined>;
  /** A field that every answer has. */
  mark?: string;
  /** It matters whether it arrived. */
  changes?: boolean;
  /** It has a field for the node's time-out. */
  timed?: boolean;
}

/** A change that may yet take effect. It never reaches the SDK's user. */
class NoAnswer extends Error {}

const nanoseconds = (ms: number): bigint => BigInt(Math.round(ms * 1e6));

export class Cluster {
  readonly timeoutMs: number;
  readonly resources = new Map<string, wire.Resource>();
  /** From a running PostgreSQL server and database to their identity. */
  readonly identities = new Map<string, string>();
  readonly #endpoints: Endpoint[];
  #current: Endpoint;
  #id: string | undefined;
  #clock: { now: bigint; at: number; wall: number } | undefined;
  #renewing = false;
  #reached = false;
  #closed = false;
  #calls = 0;

  constructor({ endpoints = ['127.0.0.1:7401'], timeoutMs = 10_000, tls, token }: ClientOptions) {
    if (!(timeoutMs > 0)) throw new InvalidError(`the time-out is ${timeoutMs}; it must be above 0`);
    this.timeoutMs = timeoutMs;
    this.#endpoints = endpoints.map((address) => new Endpoint(address, tls, token));
    if (!this.#endpoints[0]) throw new InvalidError('the list of endpoints is empty');
    this.#current = this.#endpoints[0];
  }

  /** Known once the clock has been read. */
  get id(): string { return this.#id ?? ''; }

  close(): void {
    this.#closed = true;
    for (const endpoint of this.#endpoints) endpoint.close();
  }

  /** Gives a call its deadline. */
  bound<T>(options: CallOptions, work: (scope: Scope) => Promise<T>): Promise<T> {
    return within(options.signal, Math.min(options.timeoutMs ?? this.timeoutMs, maxTimeoutMs), work);
  }

  /** Estimates cluster time, in nanoseconds. */
  async now(scope: Scope): Promise<bigint> {
    const last = this.#clock;
    // The wall clock also counts the time that this machine was asleep.
    const age = last ? Math.max(performance.now() - last.at, Date.now() - last.wall) : Infinity;
    if (last && age < (this.#renewing ? clockLifeMs : clockLifeMs / 2)) return last.now + nanoseconds(performance.now() - last.at);
    this.#renewing = true; // one caller asks early, so that a busy client's do not all ask at once
    try {
      const clock = await this.#deliver(scope, { path: '/v1/clock', mark: 'cluster' }) as wire.Clock;
      this.#clock = { now: BigInt(clock.now_ns), at: performance.now(), wall: Date.now() };
      return this.#clock.now;
    } finally {
      this.#renewing = false;
    }
  }

  /** Makes an id that outlives the scope. */
  requestId(scope: Scope, now: bigint): wire.RequestId {
    return { expires_ns: (now + nanoseconds(scope.leftMs + idMarginMs)).toString(), nonce: randomBytes(12).toString('base64') };
  }

  /** Makes a call. A change that gets no answer throws UnknownOutcomeError; any other error means that nothing changed. */
  async call<T>(scope: Scope, call: Call, name = ''): Promise<T> {
    // Every call names its cluster. Another would apply a request again, or call a commit aborted.
    if (this.#id === undefined) await this.now(scope);
    if (++this.#calls % seekEvery === firstSeek && this.#endpoints.length > 1) this.#seekLeader(this.#calls === firstSeek).catch(ignore);
    try {
      return await this.#deliver(scope, call) as T;
    } catch (error) {
      if (!(error instanceof NoAnswer)) throw error;
      throw errorOf(resultOf({ outcome: 'unknown', cause: 'unavailable', reason: `no answer: ${error.message}` }, name));
    }
  }

  /** `call` under a deadline of its own. */
  ask<T>(options: CallOptions, call: Call, name = ''): Promise<T> {
    return this.bound(options, (scope) => this.call<T>(scope, call, name));
  }

  async #deliver(scope: Scope, call: Call): Promise<object> {
    const failures = new Map<Endpoint, string>();
    let maybeSent = false;
    for (let tries = 1; !scope.ended() && !this.#closed; tries++) {
      const endpoint = this.#current;
      const reading = await this.#try(scope, endpoint, call);
      if ('answer' in reading || reading.refusal) endpoint.answers++;
      if ('answer' in reading) return reading.answer;
      const { why, refusal, arrived } = reading;
      if (refusal?.final && (!maybeSent || refusal.final === NameReusedError)) throw new refusal.final(why);
      maybeSent ||= call.changes === true && arrived && !refusal;
      if (!failures.has(endpoint) || !scope.ended()) failures.set(endpoint, `${endpoint.address}: ${why}`);
      if (this.#current === endpoint) this.#current = this.#endpoints[(this.#endpoints.indexOf(endpoint) + 1) % this.#endpoints.length] ?? endpoint;
      if (refusal?.settled) break;
      // Endpoints that have never worked are more likely mistyped than about to return.
      if (tries % this.#endpoints.length === 0 && !(this.#reached && await scope.pause(roundPauseMs))) break;
    }
    const why = [...failures.values()].join('; ') || (this.#closed ? 'the client is closed' : messageOf(scope.signal.reason));
    throw maybeSent ? new NoAnswer(why) : new UnavailableError(why, scope.ended() ? { cause: scope.signal.reason } : undefined);
  }

  async #try(scope: Scope, endpoint: Endpoint, call: Call): Promise<Reading> {
    const [path, body] = format(call, scope.leftMs);
    const attempt = new Scope(scope.signal);
    const slow = setTimeout(() => { void this.#watch(attempt, endpoint); }, probeMs);
    const reply = await endpoint.exchange(path, body, this.#id, attempt.signal).finally(() => { clearTimeout(slow); attempt.end(); });
    const reading = read(reply, call.mark, /^\/v1\/(saga|workflow)\//.test(call.path) && typeof call.body !== 'object');
    this.#reached ||= 'answer' in reading || reading.refusal !== undefined || (reply.status === undefined ? reply.connected : reply.status >= 500);
    return 'answer' in reading && call.path === '/v1/clock' ? this.#bind(reading.answer as wire.Clock) : reading;
  }

  /** Takes the cluster of the first answer for good, and rejects a call that was under way by then at another. */
  #bind(clock: wire.Clock): Reading {
    if (!/^[0-9a-f]{16}$/.test(clock.cluster)) return { why: "the answer has no cluster's id", arrived: true };
    this.#id ??= clock.cluster;
    return this.#id === clock.cluster ? { answer: clock } : { why: `the node is in the cluster ${clock.cluster}, and another endpoint in ${this.#id}`, arrived: true };
  }

  /** Leaves a node that is silent, or is cut off while another is not. If all are, this one's answer is as good as any. */
  async #watch(attempt: Scope, endpoint: Endpoint): Promise<void> {
    if (this.#endpoints.length === 1) return;
    do {
      const health = await endpoint.health();
      if (health === 'silent') attempt.end(new Error('no answer; the node is silent'));
      for (const other of health === 'cut off' ? this.#endpoints : []) {
        if (other !== endpoint && await other.health() === 'well' && !attempt.ended()) {
          this.#current = other;
          attempt.end(new Error('no answer; the node may be cut off from a majority'));
        }
      }
    } while (await attempt.pause(probeMs));
  }

  /** Moves a busy client to the node that leads, where a commit takes no hop between nodes. Where every node leads, the first search spreads the clients over them. */
  #seekLeader(first: boolean): Promise<void> {
    return within(undefined, probeMs, async ({ signal }) => {
      const from = this.#current;
      const start = first ? this.#endpoints.slice(Math.floor(Math.random() * this.#endpoints.length)) : [from];
      for (const endpoint of new Set([...start, ...this.#endpoints])) {
        const reading = read(await endpoint.exchange('/v1/clock', undefined, this.#id, signal), 'cluster', false);
        if (!('answer' in reading && (reading.answer as wire.Clock).leading)) continue;
        if (this.#current === from) this.#current = endpoint;
        return;
      }
    });
  }
}

/** The node gives up a little early, so that its reason arrives. */
function format({ path, body, query, timed }: Call, leftMs: number): [string, string | undefined] {
  const left = Math.min(leftMs, maxTimeoutMs);
  const timeout = timed ? { timeout_ms: Math.max(1, Math.floor(left - Math.min(left / 10, 200))) } : {};
  if (typeof body === 'object') return [path, JSON.stringify({ ...body, ...timeout })];
  const search = new URLSearchParams();
  for (const [key, values] of Object.entries<NonNullable<Call['query']>[string]>({ ...query, ...timeout })) {
    for (const value of [values ?? []].flat()) if (value !== '') search.append(key, String(value));
  }
  if (search.toString().length > maxQueryBytes) throw new InvalidError(`the labels or the input need more than the ${maxQueryBytes >> 10} KiB that a URL has room for`);
  return [search.size > 0 ? `${path}?${search.toString()}` : path, body];
}
