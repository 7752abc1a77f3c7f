import { atomic, type AtomicOptions } from './atomic.js';
import { type ClientOptions, Cluster } from './cluster.js';
import { ignore } from './errors.js';
import { join, type JoinedUnit, prepare, type Prepared, type Reservation, reserve, type Reserved } from './join.js';
import { type Op, op } from './op.js';
import { abort, execute, lookUp } from './requests.js';
import { conclude, first, type Read, type Result } from './result.js';
import { Sagas } from './sagas.js';
import type { CallOptions } from './scope.js';
import { type Snapshot, snapshot } from './snapshot.js';
import type { Database } from './sql/database.js';
import type { Unit } from './sql/work.js';
import { checkName, line, optionalName } from './text.js';
import { transact, type TransactOptions } from './transact.js';
import { type BeginOptions, Transaction } from './transaction.js';
import type { Tx } from './tx.js';
import { checkTimestamp, keepAlive, keepSnapshot, scan, takeSnapshot, View } from './view.js';

export interface ExecuteOptions extends CallOptions {
  /** An idempotency key. Requests that share it apply at most once, and the later ones get the first one's outcome. */
  name?: string | undefined;
}

/**
 * A connection to a cluster. A call that resolves has committed. After AbortedError it never will, after UnknownOutcomeError
 * it may have, and after any other error nothing has changed. A client stays with the cluster that first answers it.
 */
export class Client {
  /** @internal */
  readonly cluster: Cluster;
  readonly sagas: Sagas;

  /** It connects when it is first used. */
  constructor(options: ClientOptions = {}) {
    this.cluster = new Cluster(options);
    this.sagas = new Sagas(this.cluster);
  }

  close(): void { this.cluster.close(); }

  /** Applies operations in order, all or nothing. */
  execute(operations: readonly Op[], options: ExecuteOptions = {}): Promise<Result> {
    return this.cluster.bound(options, (scope) => execute(this.cluster, scope, { operations, name: optionalName(options.name) }));
  }

  async get(key: string, options: CallOptions = {}): Promise<Read> {
    return first((await this.execute([op.get(key)], options)).reads);
  }

  /** Yields the keys with a prefix in byte order, all from one snapshot. The time-out is for each page. */
  scan(prefix: string, options: CallOptions = {}): AsyncGenerator<Read, void> {
    return scan(this.cluster, options, prefix);
  }

  /** Commits a function's writes if all that it read is still as it was. If not, it runs it again, so it should have no other effect. */
  transact(fn: (tx: Tx) => unknown, options: TransactOptions = {}): Promise<Result> {
    return this.cluster.bound(options, (scope) => transact(this.cluster, scope, fn, options));
  }

  /** Runs a function once, and commits what it did in SQL databases and on the shards, all or nothing. */
  atomic(fn: (unit: Unit) => unknown, options: AtomicOptions = {}): Promise<Result> {
    return this.cluster.bound(options, (scope) => atomic(this.cluster, scope, fn, options));
  }

  /** Opens a transaction that other processes can take part in. */
  begin(options: BeginOptions = {}): Promise<Transaction> {
    return Transaction.begin(this.cluster, options);
  }

  /** Begins a transaction, runs a function, and commits. If the function throws, it aborts. */
  async transaction(fn: (transaction: Transaction) => unknown, options: BeginOptions = {}): Promise<Result> {
    const transaction = await this.begin(options);
    try {
      await fn(transaction);
    } catch (error) {
      await transaction.abort().catch(ignore); // or else its lease ends
      throw error;
    }
    return transaction.commit({ signal: options.signal });
  }

  /** Runs a function within another process's transaction, and prepares what it did. If that fails, the whole transaction aborts. */
  join(transaction: string, fn: (unit: JoinedUnit) => unknown, options: CallOptions = {}): Promise<Prepared> {
    return this.cluster.bound(options, (scope) => join(this.cluster, scope, transaction, fn));
  }

  /** Stages operations in another process's transaction. */
  prepare(transaction: string, operations: readonly Op[], options: CallOptions = {}): Promise<Prepared> {
    return this.cluster.bound(options, (scope) => prepare(this.cluster, scope, transaction, operations));
  }

  /** Reserves at a service, in another process's transaction. */
  try(transaction: string, reservation: Reservation, options: CallOptions = {}): Promise<Reserved> {
    return reserve(this.cluster, options, transaction, reservation);
  }

  /** Looks up a name or a transaction, and ends as its request did. While a name is free, that is an UnknownOutcomeError. */
  outcome(of: string | { transaction: string }, options: CallOptions = {}): Promise<Result> {
    return this.cluster.bound(options, async (scope) => (typeof of === 'string'
      ? conclude(await lookUp(this.cluster, scope, { name: checkName(of) }), of)
      : conclude(await lookUp(this.cluster, scope, { transaction: of.transaction }))));
  }

  /** Consumes a name as aborted, or aborts a transaction by its id. It throws AbortedError then, and resolves if that had committed. */
  giveUp(of: string | { transaction: string }, reason: string, options: CallOptions = {}): Promise<Result> {
    return this.cluster.bound(options, async (scope) => {
      const name = typeof of === 'string' ? checkName(of) : '';
      return conclude(await abort(this.cluster, scope, { ...(typeof of === 'string' ? { name } : { transaction: of.transaction }), reason: line(reason) }, name), name);
    });
  }

  /** Resolves once the SQL databases of a committed transaction show it. */
  async finish(transaction: string, options: CallOptions = {}): Promise<void> {
    await this.cluster.ask(options, { path: '/v1/finish', body: { transaction } });
  }

  /** The timestamp of a state of the shards that has every transaction acknowledged so far. */
  takeSnapshot(options: CallOptions = {}): Promise<string> {
    return this.cluster.bound(options, (scope) => takeSnapshot(this.cluster, scope));
  }

  /** Starts a snapshot's retention again, and resolves to the milliseconds that it will last. */
  keepSnapshot(at: string, options: CallOptions = {}): Promise<number> {
    return keepSnapshot(this.cluster, options, at);
  }

  /** Runs a function on a snapshot of the shards, a new one or that with the timestamp `at`, and keeps it alive meanwhile. */
  async view<T>(fn: (view: View) => T | Promise<T>, options: CallOptions & { at?: string | undefined } = {}): Promise<T> {
    const at = options.at === undefined ? await this.takeSnapshot(options) : checkTimestamp(options.at);
    const kept = keepAlive(this.cluster, options.signal, at);
    try {
      return await fn(new View(this.cluster, options, at));
    } finally {
      kept.end();
    }
  }

  /** `view` with a read-only transaction in each of some databases. Every transaction of Decree's shows in all of them, or in none. */
  snapshot<T>(databases: readonly Database<unknown>[], fn: (view: Snapshot) => T | Promise<T>, options: CallOptions = {}): Promise<T> {
    return snapshot(this.cluster, databases, fn, options);
  }
}
