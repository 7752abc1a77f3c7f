import { type Cluster, finishMs } from '../cluster.js';
import { chainOf, InvalidError, messageOf, noted, NotFoundError } from '../errors.js';
import type { Op } from '../op.js';
import { responseOf } from '../result.js';
import { Scope, within } from '../scope.js';
import { quote } from '../text.js';
import type * as wire from '../wire.js';
import { Branch } from './branch.js';
import type { Database, SqlIsolation } from './database.js';
import { causeOf, codesOf, Failure } from './failure.js';
import { Session, usedLate } from './session.js';
import { isResourceName } from './xa.js';

/** One process's share of a transaction: its SQL branches, and its operations on the shards. It ends with the function that got it. */
export interface Unit {
  /** Ends at the deadline, early enough to leave time for the outcome. */
  readonly signal: AbortSignal;
  /**
   * Gives the unit's transaction in a database, which the first call begins. A statement that fails there aborts
   * the unit, also if its error is caught, unless a rollback to an earlier savepoint undoes it.
   */
  in<Handle>(database: Database<Handle>, options?: { isolation?: SqlIsolation }): Promise<Handle>;
  /** Adds operations on the shards. They run at the commit, after all SQL. */
  apply(...operations: Op[]): void;
  /** Sets the result's response, which every later call under the same name gets too. In a `join` it has no effect. */
  respond(response: string | Uint8Array): void;
}

const isolations: readonly unknown[] = [undefined, 'read uncommitted', 'read committed', 'repeatable read', 'serializable'];

/** A unit, as the SDK drives it. */
export class Work {
  readonly scope: Scope;
  readonly operations: Op[] = [];
  branches: Branch[] = [];
  response: Buffer = Buffer.alloc(0);
  failure: Failure | undefined;
  /** A branch may still be prepared after its end. */
  unfinished = false;
  /** The last resource to be given a statement. */
  busy = '';
  readonly #opened: { database: Database<unknown>; isolation: SqlIsolation | undefined; branch: Promise<Branch> }[] = [];
  #over = false;

  readonly unit: Unit;

  constructor(readonly cluster: Cluster, outer: Scope, readonly attempt: string) {
    this.scope = new Scope(outer.signal, outer.leftMs - Math.min(outer.leftMs / 5, 1000));
    this.unit = {
      signal: this.scope.signal,
      in: (database, options) => noted(this.#branchIn(database, options?.isolation).then((branch) => database.handle(branch))),
      apply: (...operations) => { this.checkOpen(); this.operations.push(...operations); },
      respond: (response) => { this.checkOpen(); this.response = responseOf(response); },
    };
  }

  /** Keeps the first failure, and returns this one. */
  fail(failure: Failure): Failure {
    this.failure ??= failure;
    return failure;
  }

  /** Work that comes after the function's end would be missing from the commit, so it stops one that is not yet sent. */
  late(): InvalidError {
    const error = usedLate();
    this.fail(new Failure('cancelled', error.message, error));
    return error;
  }

  checkOpen(): void {
    if (this.#over) throw this.late();
  }

  /** Calls the function. It throws the unit's Failure, or else an error that is the function's own. */
  async run(fn: () => unknown): Promise<void> {
    try {
      await this.scope.race(fn());
    } catch (error) {
      const why = this.#standingFailure() ?? this.#blame(error);
      this.scope.end(); // statements that are still under way have no use now
      await this.#seal();
      this.failure = why instanceof Failure ? why : undefined;
      throw why;
    }
    await this.#seal();
    const failure = this.#standingFailure();
    if (failure) throw this.fail(failure);
    for (const { session: { doom }, vote } of this.branches) {
      if (doom) throw this.fail(new Failure('cancelled', `${vote.resource}: ${doom.message}`, doom));
    }
  }

  async prepare(): Promise<wire.Vote[]> {
    await Promise.all(this.branches.map((branch) => branch.prepare().catch((error: unknown) => this.fail(this.diagnose(branch.vote.resource, error)))));
    if (this.failure) throw this.failure;
    return this.branches.map((branch) => branch.vote);
  }

  /**
   * Gives each branch its verdict and its connection back. Only the first call counts. After `unavailable`
   * the connections are closed, since a pool that stayed with a former primary would fail for good.
   */
  async end(verdict: wire.Verdict, cause = this.failure?.kind): Promise<void> {
    const { branches } = this;
    this.branches = [];
    this.scope.end();
    if (branches.length > 0) await within(undefined, finishMs, (scope) => Promise.all(branches.map((branch) => branch.end(scope, verdict, cause !== 'unavailable'))));
  }

  /** Words an error that came from a resource, or from none that is known. */
  diagnose(resource: string, error: unknown): Failure {
    if (error instanceof Failure) return error;
    if (this.scope.timedOut() && ['', '57014', '1205'].includes(codesOf(error).code)) return new Failure('timed_out', this.#timeoutReason(resource || this.busy), error);
    return new Failure(causeOf(error), (resource && `${resource}: `) + messageOf(error), error);
  }

  /** Asks the cluster about a name once, or again if `fresh` is set. */
  async resource(name: string, fresh = false): Promise<wire.Resource> {
    const known = this.cluster.resources.get(name);
    if (known && !fresh) return known;
    if (!isResourceName(name)) throw new Failure('wrong_resource', `${quote(name)} is no resource name: use up to 24 lower-case letters, digits, - and _, starting with a letter`);
    try {
      const resource = await this.cluster.call<wire.Resource>(this.scope, { path: '/v1/resource', query: { name }, mark: 'identity' });
      this.cluster.resources.set(name, resource);
      return resource;
    } catch (error) {
      throw new Failure(error instanceof NotFoundError ? 'wrong_resource' : 'unavailable', messageOf(error), error);
    }
  }

  async #branchIn(database: Database<unknown>, isolation: SqlIsolation | undefined): Promise<Branch> {
    this.checkOpen();
    if (!isolations.includes(isolation)) throw new InvalidError(`${String(isolation)} is no isolation level`);
    const known = this.#opened.find((each) => each.database.pool === database.pool && each.database.resource === database.resource);
    if (known && isolation !== undefined && isolation !== known.isolation) throw new InvalidError(`the transaction in ${database.resource} has begun at another isolation level`);
    if (known) return known.branch;
    const branch = this.#open(database, isolation).catch((error: unknown) => {
      const failure = this.fail(this.diagnose(database.resource, error));
      throw new Error(failure.message, { cause: failure.cause });
    });
    this.#opened.push({ database, isolation, branch });
    return branch;
  }

  async #open(database: Database<unknown>, isolation: SqlIsolation | undefined): Promise<Branch> {
    const name = database.resource, resource = await this.resource(name);
    if (resource.database !== database.kind) {
      this.cluster.resources.delete(name);
      throw new Failure('wrong_resource', `the nodes know ${name} as a ${resource.database} database, and the pool is for ${database.kind}`);
    }
    const session = await Session.open(database, this.scope).catch((error: unknown) => {
      throw new Failure('unavailable', `cannot connect to ${name}: ${messageOf(error)}`, error);
    });
    const branch = new Branch(this, session, resource);
    this.branches.push(branch);
    await branch.open(isolation);
    return branch;
  }

  /** Waits for the statements that the function has not, so that no failure goes unseen. */
  async #seal(): Promise<void> {
    this.#over = true;
    const sealing = this.branches.map((branch) => branch.session.seal());
    await Promise.allSettled([...sealing, ...this.#opened.map(async ({ branch }) => (await branch).session.seal())]);
  }

  #standingFailure(): Failure | undefined {
    return this.failure ?? this.branches.map((branch) => branch.standingFailure()).find(Boolean);
  }

  #blame(error: unknown): unknown {
    const chain = chainOf(error);
    const branch = this.branches.find(({ errors }) => chain.some((each) => each instanceof Error && errors.has(each)));
    if (branch) return branch.blame(error);
    return codesOf(error).state !== '' || (this.scope.ended() && this.scope.timedOut() && chain.includes(this.scope.signal.reason)) ? this.diagnose('', error) : error;
  }

  /** All that can be said of a deadlock across databases, which none of them sees. */
  #timeoutReason(resource: string): string {
    const holding = this.branches.map((branch) => branch.vote.resource).filter((name) => name !== resource);
    if (resource === '' || holding.length === 0) return resource === '' ? 'timed out' : `timed out in ${resource}`;
    return `timed out in ${resource} while holding locks in ${holding.join(', ')}; if another transaction locks `
      + 'the same rows in the opposite order, this is a deadlock that neither database can see';
  }
}
