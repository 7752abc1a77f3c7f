// One partition of a cluster, as its runs' executions use it.
import { setImmediate } from 'node:timers/promises';
import { isRefusal, Refusal } from '../barrier.js';
import type { Client } from '../client.js';
import { InvalidError, messageOf } from '../errors.js';
import { within } from '../scope.js';
import { isPermanent } from '../sql/failure.js';
import { Fault } from './errors.js';
import type { Host } from './journal.js';
import { type History, type Lease, leaseMs, type News, type Operation } from './protocol.js';
import type { Ending, Try } from './try.js';

/** So many records, of so many bytes each, fit one call. */
const maxRecords = 256, smallRecordBytes = 4080;

export class ClusterHost implements Host {
  readonly #queue: { operation: Operation; done: (logged: Promise<boolean>) => void }[] = [];
  #sending = false;

  constructor(private readonly client: Client, private readonly partition: number, readonly warn: (message: string) => void) {}

  async try(attempt: Try): Promise<Ending> {
    const { context, scope, step: { action } } = attempt;
    if ('run' in action) return { value: await action.run(context) };
    let value = '', own = undefined as { error: unknown } | undefined;
    try {
      const { unfinished } = await this.client.atomic(async (unit) => {
        value = await action.transact(unit, context).catch((error: unknown) => { own = { error }; throw error; });
        unit.apply({ workflow: await attempt.record(value) });
      }, { signal: scope.signal, timeoutMs: scope.leftMs });
      return { value, unfinished };
    } catch (error) {
      if (own && isRefusal(own.error)) throw own.error; // the client would report the statement behind it
      if (isPermanent(error)) throw new Refusal(messageOf(error), { cause: error });
      throw !own && error instanceof InvalidError ? new Fault(error.message) : error;
    }
  }

  async commit(signal: AbortSignal, operations: Operation[]): Promise<void> {
    const [only] = operations;
    signal.throwIfAborted();
    if (only && operations.length === 1 && Buffer.byteLength(JSON.stringify(only)) <= smallRecordBytes) {
      if (await within(signal, Infinity, (scope) => scope.race(this.#log(only)))) return;
    }
    await this.client.execute(operations.map((workflow) => ({ workflow })), { signal });
  }

  history(signal: AbortSignal, name: string, page: number): Promise<History> {
    return this.client.cluster.ask({ signal }, { path: '/v1/workflow/history', query: { name, page }, mark: 'events' });
  }

  async news(signal: AbortSignal, lease: Lease, waitMs: number): Promise<News | undefined> {
    return (await this.renew(signal, waitMs + 2 * leaseMs, { leases: [lease], wait_ms: waitMs }))[0];
  }

  async renew(signal: AbortSignal | undefined, timeoutMs: number, request: { leases: Lease[]; wait_ms?: number; worker?: string }): Promise<News[]> {
    const body = { partition: this.partition, ...request };
    return (await this.client.cluster.ask<{ news: News[] }>({ signal, timeoutMs }, { path: '/v1/workflow/renew', body, mark: 'news' })).news;
  }

  finish(signal: AbortSignal, transaction: string): Promise<void> { return this.client.finish(transaction, { signal }); }

  /** Resolves to false if the record has to go through `execute`. Those that come during one call share the next. */
  #log(operation: Operation): Promise<boolean> {
    return new Promise((done) => {
      this.#queue.push({ operation, done });
      if (!this.#sending) void this.#send();
    });
  }

  async #send(): Promise<void> {
    for (this.#sending = true; this.#queue.length > 0;) {
      await setImmediate();
      const batch = this.#queue.splice(0, maxRecords), body = { partition: this.partition, records: batch.map(({ operation }) => operation) };
      const call = this.client.cluster.ask<{ unlogged: number[] }>({}, { path: '/v1/workflow/record', body, mark: 'unlogged', changes: true });
      batch.forEach(({ done }, place) => {
        done(call.then(({ unlogged }) => !unlogged.includes(place), (error: unknown) => {
          if (error instanceof InvalidError) return false; // `execute` finds out which of them a node objects to
          throw error;
        }));
      });
      await Promise.allSettled([call]);
    }
    this.#sending = false;
  }
}
