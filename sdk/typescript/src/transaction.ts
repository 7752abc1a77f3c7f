// An open transaction, as its owner holds it.
import { Receipts, receiptsIn } from './carry.js';
import { type Cluster, maxTimeoutMs, renewMs } from './cluster.js';
import { AlreadyCommittedError, errorOf, ignore, InvalidError, messageOf } from './errors.js';
import { join, type JoinedUnit, prepare, type Prepared, type Reservation, reserve, type Reserved, throwEnded } from './join.js';
import type { Op } from './op.js';
import { abort } from './requests.js';
import { conclude, type Result, resultOf } from './result.js';
import { type CallOptions, Scope } from './scope.js';
import { line, optionalName } from './text.js';
import type * as wire from './wire.js';

export interface BeginOptions {
  /** An idempotency key. If it has committed, `begin` throws AlreadyCommittedError. */
  name?: string | undefined;
  /** Aborts the transaction if it is still open by then. The default is 30 s. */
  timeoutMs?: number | undefined;
  /** Ends the lease, after which the transaction aborts within seconds. */
  signal?: AbortSignal | undefined;
  /** An earlier try that ended in a conflict. The new one takes its age, and so gets through in the end. */
  retryOf?: Transaction | undefined;
}

/** Outlasts an election or a change of endpoint, and still frees a dead owner's locks in seconds. */
const leaseMs = 3000;

/** The client renews its lease until `commit` or `abort`. If any of its parts fails, `commit` aborts. */
export class Transaction {
  /** What another process needs to take part. */
  readonly id: string;
  readonly #cluster: Cluster;
  readonly #name: string;
  readonly #age: string;
  readonly #lease: Scope;
  readonly #receipts: Receipts;

  private constructor(cluster: Cluster, id: string, age: string, name: string, signal: AbortSignal | undefined) {
    this.id = id;
    this.#cluster = cluster;
    this.#age = age;
    this.#name = name;
    this.#receipts = new Receipts(id);
    this.#lease = new Scope(signal);
    void this.#keepLease();
  }

  /** @internal */
  static async begin(cluster: Cluster, { name: given, timeoutMs = 0, signal, retryOf }: BeginOptions): Promise<Transaction> {
    const name = optionalName(given);
    if (!(timeoutMs >= 0 && timeoutMs <= maxTimeoutMs)) throw new InvalidError(`the time-out is ${timeoutMs} ms; it must be from 0 to ${maxTimeoutMs}`);
    const body = { name, timeout_ms: Math.ceil(timeoutMs), lease_ms: leaseMs, age_ns: retryOf && retryOf.#age };
    const begun = await cluster.ask<wire.Ending & { transaction: string; age_ns: string }>({ signal }, { path: '/v1/begin', body, mark: 'transaction' });
    if (begun.ended) throwEnded(begun.ended);
    return new Transaction(cluster, begun.transaction, begun.age_ns, name, signal);
  }

  /** Checks, locks and stages operations. Two prepares do not see each other's writes. */
  prepare(operations: readonly Op[], options: CallOptions = {}): Promise<Prepared> {
    return this.#receipts.add(this.#cluster.bound(options, (scope) => prepare(this.#cluster, scope, this.id, operations)));
  }

  /** Runs a function as `Client.atomic` does, and prepares what it did. */
  join(fn: (unit: JoinedUnit) => unknown, options: CallOptions = {}): Promise<Prepared> {
    return this.#receipts.add(this.#cluster.bound(options, (scope) => join(this.#cluster, scope, this.id, fn)));
  }

  /** Has a node call a service's Try. The cluster delivers its Confirm or Cancel. */
  try(reservation: Reservation, options: CallOptions = {}): Promise<Reserved> {
    return this.#receipts.add(reserve(this.#cluster, options, this.id, reservation));
  }

  /** `fetch` within the transaction. A 2xx with no receipt throws NoReceiptError. After that, any other status or no answer, `commit` aborts. */
  readonly fetch: typeof fetch = (input, init) => this.#receipts.fetch(fetch, input, init);

  /** Makes the like of `fetch` from another implementation, such as one that retries. */
  wrap(via: typeof fetch): typeof fetch {
    return (input, init) => this.#receipts.fetch(via, input, init);
  }

  /** Adds what other processes have prepared. What is not included rolls back. */
  include(...receipts: string[]): void {
    this.#receipts.all.push(...receipts.flatMap(receiptsIn));
  }

  /** After an UnknownOutcomeError it may be called again. */
  commit(options: CallOptions = {}): Promise<Result> {
    return this.#cluster.bound(options, async (scope) => {
      await scope.race(this.#receipts.settled()).catch((error: unknown) => { this.#receipts.missing ??= { error }; });
      const { missing, all } = this.#receipts;
      const answer = missing
        ? await abort(this.#cluster, scope, { transaction: this.id, reason: line(`a part has failed: ${messageOf(missing.error)}`) }, this.#name)
        : await this.#cluster.call<wire.Answer>(scope, { path: '/v1/commit', body: { transaction: this.id, receipts: all }, mark: 'outcome', changes: true }, this.#name);
      return conclude(answer, this.#name, missing?.error);
    }).finally(() => { this.#lease.end(); });
  }

  /** Frees the locks. After a commit it changes nothing, and throws AlreadyCommittedError. */
  async abort(options: CallOptions = {}): Promise<void> {
    this.#lease.end();
    const answer = await this.#cluster.bound(options, (scope) => abort(this.#cluster, scope, { transaction: this.id }, this.#name));
    if (answer.outcome === 'committed') throw new AlreadyCommittedError('already committed');
    if (answer.outcome !== 'aborted') throw errorOf(resultOf(answer, this.#name));
  }

  async #keepLease(): Promise<void> {
    while (await this.#lease.pause(renewMs, true)) {
      const renewal = await this.#cluster.ask<wire.Ending>({ signal: this.#lease.signal }, { path: '/v1/renew', body: { transaction: this.id } }).catch(ignore);
      if (!renewal || renewal.ended) this.#lease.end(); // the commit finds out
    }
  }
}
