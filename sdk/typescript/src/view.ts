// Snapshots of the shards.
import type { Cluster } from './cluster.js';
import { ignore, InvalidError } from './errors.js';
import { type Op, op } from './op.js';
import { execute } from './requests.js';
import { first, type Read, type Result } from './result.js';
import { type CallOptions, Scope } from './scope.js';
import type * as wire from './wire.js';

/** Within the least retention. Most snapshots are done with by then. */
const keepAfterMs = 1000;
/** Keeps a page of small values from taking a processor for so long that writers notice. */
const pageKeys = 8192;

export function checkTimestamp(at: string): string {
  if (!at) throw new InvalidError('the timestamp is empty');
  return at;
}

export async function takeSnapshot(cluster: Cluster, scope: Scope): Promise<string> {
  return (await cluster.call<wire.Snapshot>(scope, { path: '/v1/snapshot', body: {}, mark: 'at', timed: true })).at;
}

export async function keepSnapshot(cluster: Cluster, options: CallOptions, at: string): Promise<number> {
  return (await cluster.ask<wire.Snapshot>(options, { path: '/v1/snapshot/keep', body: { at }, mark: 'at', timed: true })).life_ms;
}

/** Keeps a snapshot until the returned scope ends. A read tells if that has failed. */
export function keepAlive(cluster: Cluster, signal: AbortSignal | undefined, at: string): Scope {
  const scope = new Scope(signal);
  void (async () => {
    // A shard that is down, or has dropped the snapshot, may be none that the reader needs. The others keep it all the same.
    for (let interval = keepAfterMs, pause = interval; await scope.pause(pause, true);) {
      const began = performance.now();
      const life = await keepSnapshot(cluster, { signal: scope.signal, timeoutMs: Math.max(interval, keepAfterMs) }, at).catch(ignore);
      if (life !== undefined) interval = Math.max(life / 3, keepAfterMs / 2);
      pause = Math.max(0, began + interval - performance.now());
    }
  })();
  return scope;
}

/** Takes a snapshot with the first page, unless it is given one. */
export async function* scan(cluster: Cluster, options: CallOptions, prefix: string, at = ''): AsyncGenerator<Read, void> {
  let kept: Scope | undefined;
  try {
    let after = '';
    do {
      const request = { operations: [op.scan(prefix, { after, limit: pageKeys })], ...(at === '' ? { snapshot: after === '' } : { at }) };
      const page = await cluster.bound(options, (scope) => execute(cluster, scope, request));
      if (at === '' && page.at !== '') kept = keepAlive(cluster, options.signal, at = page.at);
      yield* page.reads;
      after = first(page.pages).next;
    } while (after !== '');
  } finally {
    kept?.end();
  }
}

/** One snapshot, for as long as the function that got it runs. Each read has a time-out of its own. */
export class View {
  readonly #cluster: Cluster;
  readonly #options: CallOptions;

  /** @internal */
  constructor(cluster: Cluster, options: CallOptions, at: string) {
    this.#cluster = cluster;
    this.#options = options;
    this.at = checkTimestamp(at);
  }

  /** The snapshot's timestamp. */
  readonly at: string;

  /** Runs gets, scans and checks of values. */
  execute(operations: readonly Op[]): Promise<Result> {
    return this.#cluster.bound(this.#options, (scope) => execute(this.#cluster, scope, { operations, at: this.at }));
  }

  async get(key: string): Promise<Read> {
    return first((await this.execute([op.get(key)])).reads);
  }

  /** Yields the keys with a prefix in byte order, and fetches them a page at a time. */
  scan(prefix: string): AsyncGenerator<Read, void> {
    return scan(this.#cluster, this.#options, prefix, this.at);
  }
}
