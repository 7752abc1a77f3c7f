import { randomBytes } from 'node:crypto';
import { type Cluster, renewMs } from './cluster.js';
import { ignore } from './errors.js';
import type { Op } from './op.js';
import { Scope, within } from './scope.js';

const batches = { keys: 1024, prefixes: 256 };
/** Spent past the caller's deadline, to spare others the wait for the lease. */
const unlockMs = 250;

type Footprint = Record<keyof typeof batches, string[]>;

/**
 * Makes younger writers wait for a `transact`, through all its further runs. Its commit validates
 * all the same, so a lock that is refused or lost costs another run, and errors do not matter.
 */
export class Locks {
  readonly #owner = randomBytes(8).readBigUInt64BE().toString();
  /** The last run that has taken each. */
  readonly #taken = { keys: new Map<string, number>(), prefixes: new Map<string, number>() };
  readonly #renewing: Scope;
  #run = 0;

  constructor(private readonly cluster: Cluster, private readonly scope: Scope, private readonly age: bigint) {
    const renewing = this.#renewing = new Scope(scope.signal, scope.leftMs);
    void (async () => {
      while (await renewing.pause(renewMs)) await this.#send(renewing, 'renew', this.#all());
    })();
  }

  /** Starts a run with what the last one needed. It takes that again, since a new leader has no locks. */
  begin(checks: readonly Op[]): Promise<void> {
    this.#run++;
    return this.take(checks);
  }

  /** Takes gets, scans and the checks of those. */
  take(operations: readonly Op[]): Promise<void> {
    const fresh: Footprint = { keys: [], prefixes: [] };
    const want = (kind: keyof Footprint, name: string): void => {
      if (this.#taken[kind].get(name) !== this.#run) fresh[kind].push(name);
      this.#taken[kind].set(name, this.#run);
    };
    for (const each of operations) {
      if ('get' in each) want('keys', each.get.key);
      else if ('scan' in each) want('prefixes', each.scan.prefix);
      else if ('check' in each) want('scan_version' in each.check ? 'prefixes' : 'keys', each.check.key);
    }
    return this.#send(this.scope, 'take', fresh);
  }

  release(): Promise<void> {
    this.#renewing.end();
    return within(undefined, unlockMs, (scope) => this.#send(scope, 'release', this.#all()));
  }

  #all(): Footprint {
    return { keys: [...this.#taken.keys.keys()], prefixes: [...this.#taken.prefixes.keys()] };
  }

  async #send(scope: Scope, action: 'take' | 'renew' | 'release', footprint: Footprint): Promise<void> {
    for (const kind of ['keys', 'prefixes'] as const) {
      for (let from = 0; from < footprint[kind].length; from += batches[kind]) {
        const body = { action, owner: this.#owner, age_ns: (this.age || 1n).toString(), [kind]: footprint[kind].slice(from, from + batches[kind]) };
        await this.cluster.call(scope, { path: '/v1/lock', body, timed: true }).catch(ignore);
      }
    }
  }
}
