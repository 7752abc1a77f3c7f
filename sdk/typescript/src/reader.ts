// The snapshot from which one run of a `transact` function reads.
import type { Cluster } from './cluster.js';
import { ConflictError, SnapshotTooOldError } from './errors.js';
import type { Locks } from './locks.js';
import type { Op } from './op.js';
import { execute, type Request } from './requests.js';
import type { Result } from './result.js';
import type { Scope } from './scope.js';
import { Failure } from './sql/failure.js';
import { keepAlive, takeSnapshot } from './view.js';

/**
 * `serializable` commits only if all that the function has read is still as it was. `snapshot` commits unless
 * a key that it writes has changed, so two transactions can each miss the other's write.
 */
export type Isolation = 'serializable' | 'snapshot';

/** Bounds the keys that one run has checked to move its snapshot. */
const maxRechecks = 40_000;

export class Reader {
  at = '';
  /** A check for each read. */
  readonly validations: Op[] = [];
  /** It has read something that may not be the present. */
  needsValidation = false;
  /** It is known not to validate. */
  conflict: ConflictError | undefined;
  #requests = 0;
  #keysRead = 0;
  #rechecks = 0;
  #kept: Scope | undefined;

  constructor(readonly cluster: Cluster, readonly scope: Scope, readonly isolation: Isolation, private readonly age: bigint, private readonly locks?: Locks) {}

  /** Validates, and then applies the operations. */
  request(checks: readonly Op[], own: readonly Op[]): Request {
    return { operations: [...checks, ...own], own_operations: own.length, optimistic: true, age_ns: this.age.toString(), after: this.at };
  }

  async fetch(operations: Op[]): Promise<Result> {
    const result = await this.#fetch(operations);
    this.#keysRead += 1 + result.reads.length;
    return result;
  }

  async #fetch(operations: Op[]): Promise<Result> {
    if (this.isolation === 'snapshot') {
      // Nothing will validate the reads, so the snapshot is of all the shards.
      if (this.at === '') this.#moveTo(await takeSnapshot(this.cluster, this.scope));
      return execute(this.cluster, this.scope, { operations, at: this.at });
    }
    await this.locks?.take(operations);
    if (this.#requests++ === 0) {
      const result = await this.#refresh(operations);
      this.needsValidation = result.at !== '' && (result.shards.length !== 1 || result.outdated);
      return result;
    }
    this.needsValidation = true;
    if (this.at === '') return execute(this.cluster, this.scope, { operations, age_ns: this.age.toString() }); // in the middle of an upgrade
    return this.#fetchCurrent(operations);
  }

  close(): void { this.#kept?.end(); }

  /** The snapshot is from the shards of the first read, and may lack a write on another. So an outdated read moves it forward. */
  async #fetchCurrent(operations: Op[]): Promise<Result> {
    let old: Result;
    try {
      old = await execute(this.cluster, this.scope, { operations, at: this.at });
    } catch (error) {
      if (error instanceof SnapshotTooOldError) return this.#refresh(operations);
      throw error;
    }
    if (!old.outdated || this.conflict || this.#rechecks + this.#keysRead > maxRechecks) return old;
    return this.#refresh(operations).catch((error: unknown) => {
      if (error instanceof ConflictError) this.conflict = error; // the function goes on, and shows what the next run will read
      return old;
    });
  }

  async #refresh(operations: Op[]): Promise<Result> {
    this.#rechecks += this.#keysRead;
    const request = { ...this.request(this.validations, operations), snapshot: true, optimistic: this.validations.length > 0 };
    const result = await execute(this.cluster, this.scope, request).catch((error: unknown) => {
      throw error instanceof SnapshotTooOldError ? new Failure('conflict', error.message).as('aborted') : error; // it has waited for a lock for that long
    });
    if (result.at !== '') this.#moveTo(result.at);
    return result;
  }

  #moveTo(at: string): void {
    this.close();
    this.at = at;
    this.#kept = keepAlive(this.cluster, this.scope.signal, at);
  }
}
