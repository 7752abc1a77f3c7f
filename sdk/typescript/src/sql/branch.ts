import { randomBytes } from 'node:crypto';
import { ignore, messageOf, noted } from '../errors.js';
import type { Scope } from '../scope.js';
import type * as wire from '../wire.js';
import type { Connection, DatabaseKind, Gate, Nest, SqlIsolation } from './database.js';
import { codesOf, Failure } from './failure.js';
import { LockWait } from './lockwait.js';
import { Savepoints } from './savepoints.js';
import { NoRowError, type Session } from './session.js';
import type { Work } from './work.js';
import * as xa from './xa.js';

/** A transaction in one SQL database. Its methods throw a Failure. */
export class Branch implements Gate {
  readonly vote: wire.Vote;
  /** Its statements' errors, by which the unit knows one that its function passes on. */
  readonly errors = new WeakSet<object>();
  readonly #id: string;
  readonly #kind: DatabaseKind;
  readonly #savepoints = new Savepoints();
  /** `ended` is after XA END. `prepared` is also for a prepare whose answer was lost. */
  #state: 'idle' | 'active' | 'ended' | 'prepared' = 'idle';
  #lastError: unknown;
  #lockWait: LockWait | undefined;
  #replicated = false;

  constructor(private readonly work: Work, readonly session: Session, private resource: wire.Resource) {
    const number = randomBytes(8).readBigUInt64BE();
    this.#kind = resource.database;
    this.#id = xa.literalOf(this.#kind, work.cluster.id, work.attempt, resource.name, number);
    this.vote = { resource: resource.name, number: number.toString(), certain: true, identity: '' };
  }

  async open(isolation: SqlIsolation | undefined): Promise<void> {
    const level = isolation ? ` ISOLATION LEVEL ${isolation.toUpperCase()}` : '';
    try {
      if (this.#kind === 'postgres') { // its identity is checked at the prepare
        this.#state = 'active';
        // The setting ends with the transaction, and so tells at the prepare that it is still this one.
        await this.#exec(`BEGIN${level}; SET LOCAL decree.branch = 'open'`);
        return;
      }
      await this.#identify();
      await this.#lockWait?.limit(this.work.scope, '');
      this.#state = 'active';
      if (level) await this.#exec(`SET TRANSACTION${level}`);
      await this.#exec(`XA START ${this.#id}`);
    } catch (error) {
      throw this.#misconnected(error);
    }
  }

  run<T>(sql: string, statement: (connection: Connection) => Promise<T>): Promise<T> {
    return this.#enqueue(() => this.#statement(sql, statement));
  }

  runCounted(rows: number, sql: string, statement: (connection: Connection) => Promise<number>): Promise<void> {
    return this.#enqueue(async () => {
      const affected = await this.#statement(sql, statement);
      if (affected !== rows) throw this.work.fail(new Failure('check_failed', `${this.vote.resource}: the statement affected ${affected} rows, not ${rows}`)).as('aborted');
    });
  }

  nest(): Nest { return this.session.nest(); }

  /** The failed statement that nothing has undone, in MySQL. PostgreSQL keeps track of that itself. */
  standingFailure(): Failure | undefined {
    return this.#savepoints.standing === undefined ? undefined : this.#diagnose(this.#savepoints.standing);
  }

  /** Leaves a read-only branch open until its verdict, since it may have a NOTIFY to send. */
  async prepare(): Promise<void> {
    await this.#wrapUp();
    if (this.vote.read_only) return;
    this.#state = 'prepared';
    await this.#exec(xa.prepare(this.#kind, this.#id)).catch((error: unknown) => {
      if (codesOf(error).state !== '55000') throw this.#diagnose(error);
      throw new Failure('unavailable', `${this.vote.resource}: ${messageOf(error)}; max_prepared_transactions must be above 0, see decree doctor`, error);
    });
    if (this.#kind !== 'mysql' || !this.#replicated) return;
    // If the server has been demoted meanwhile, its successor may never get the prepare.
    const [flaw = '', position = '', certain] = await this.#row(xa.mysqlPreparedQuery).catch((error: unknown) => { throw this.#misconnected(error); });
    this.vote.certain = certain === '1';
    if (position.length <= xa.maxPositionBytes) this.vote.position = position;
    await this.#admit(this.vote.identity + flaw, this.resource.role);
  }

  /** Commits a unit's only branch in one phase, and throws an OutcomeError. Without the database's word, the outcome is unknown. */
  async commitAlone(): Promise<void> {
    await this.#wrapUp().catch((error: unknown) => { throw this.#diagnose(error).as('aborted'); });
    if (this.work.failure) throw this.work.failure.as('aborted');
    try {
      await this.#exec(this.#kind === 'mysql' ? `XA COMMIT ${this.#id} ONE PHASE` : 'COMMIT');
      this.#state = 'idle';
    } catch (error) {
      throw this.#diagnose(error).as(/^(23|40(?!003)|P0|XA1)/.test(codesOf(error).state) ? 'aborted' : 'unknown');
    }
  }

  /** Applies the verdict if it can; if not, the cluster does. A connection is reused only when it is known to be outside any transaction. */
  async end(scope: Scope, verdict: wire.Verdict, trusted: boolean): Promise<void> {
    const commit = verdict === 'commit', state = this.#state;
    let clean = true;
    if (state === 'active' && this.#kind === 'postgres') {
      await this.session.query(scope, commit ? 'COMMIT' : 'ROLLBACK').catch(() => { clean = false; });
    } else if (state !== 'idle' && !(state === 'prepared' && verdict === 'wait')) {
      if (state === 'active') await this.session.query(scope, `XA END ${this.#id}`).catch(ignore); // it fails after a deadlock, and the rollback still works
      await this.session.query(scope, xa.finish(this.#kind, this.#id, commit)).catch((error: unknown) => {
        this.work.unfinished = true;
        clean = state === 'prepared' && xa.goneCodes.includes(codesOf(error).code);
      });
    }
    if (trusted) await this.#lockWait?.restore(scope).catch(() => { clean = false; });
    this.session.release(trusted && clean);
  }

  #enqueue<T>(statement: () => Promise<T>): Promise<T> {
    return this.session.sealed ? noted(Promise.reject(this.work.late())) : this.session.enqueue(statement);
  }

  async #statement<T>(sql: string, statement: (connection: Connection) => Promise<T>): Promise<T> {
    this.work.busy = this.vote.resource;
    try {
      await this.#lockWait?.limit(this.work.scope, sql);
      const value = await this.session.run(this.work.scope, statement);
      if (this.#kind === 'mysql') this.#savepoints.succeeded(sql);
      return value;
    } catch (error) {
      const { state } = codesOf(error), transactionFailed = '25P02';
      if (state !== transactionFailed) this.#lastError = error;
      if (error instanceof Error) this.errors.add(error);
      if (state === '') this.work.fail(this.#diagnose(error));
      else if (this.#kind === 'mysql') this.#savepoints.failed(error);
      throw error;
    }
  }

  /** What has failed the transaction, given an error of one of its statements. */
  blame(error: unknown): Failure {
    return this.#diagnose(codesOf(error).state === '25P02' ? this.#lastError ?? error : error);
  }

  /** Ends the statements, and makes sure that the transaction is sound. */
  async #wrapUp(): Promise<void> {
    try {
      if (this.#kind === 'postgres') { await this.#wrapUpPostgres(); return; }
      await this.#lockWait?.restore(this.work.scope);
      await this.#exec(`XA END ${this.#id}`);
      this.#state = 'ended';
    } catch (error) {
      throw this.blame(error);
    }
  }

  /** In a failed transaction, PREPARE TRANSACTION and COMMIT roll back and report no error; a query does report one. */
  async #wrapUpPostgres(): Promise<void> {
    const [role = '', marker, sameRole, xid, running = '', server = '', position = '', certain] = await this.#row(xa.postgresStandingQuery);
    if (marker !== 'open') throw new Failure('refused', `${this.vote.resource}: a statement ended the transaction; what came before it is outside Decree's control`);
    Object.assign(this.vote, { server, position, certain: certain === '1' });
    if (xid) this.vote.xid = xid;
    else this.vote.read_only = (await this.#row(xa.postgresWriteLocksQuery))[0] === '0';
    // The branch belongs to the role that prepares it. Deferred triggers still run as the caller's choice.
    if (sameRole !== 't') await this.#exec('SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL role TO DEFAULT');
    const { identities } = this.work.cluster;
    if (sameRole === 't' && identities.get(running) === this.resource.identity) return this.#admit(this.resource.identity, role);
    await this.#identify().catch((error: unknown) => { throw this.#misconnected(error); });
    identities.set(running, this.vote.identity);
  }

  /** Has to pass before the prepare, since the cluster would never find a branch in another database. */
  async #identify(): Promise<void> {
    const [identity = '', flaw = '', role = '', server = '', replicated, timeouts = ''] = await this.#row(xa.serverQuery[this.#kind]);
    this.vote.server = server;
    this.#replicated = replicated === '1';
    if (/^\d+ \d+$/.test(timeouts)) this.#lockWait = new LockWait(this.session, timeouts);
    await this.#admit(identity + flaw, role);
  }

  async #admit(identity: string, role: string): Promise<void> {
    this.vote.identity = identity;
    let objection = xa.objection(this.resource, identity, role);
    if (objection && objection.flaw === undefined) {
      this.resource = await this.work.resource(this.vote.resource, true);
      objection = xa.objection(this.resource, identity, role);
    }
    if (objection) throw new Failure(objection.flaw === '/standby' || objection.flaw === '/read_only' ? 'unavailable' : 'wrong_resource', objection.why);
  }

  /** Words a failure of Decree's own first statements. */
  #misconnected(error: unknown): Failure {
    const failure = this.#diagnose(error);
    if (failure === error || (failure.kind !== 'refused' && !(error instanceof NoRowError))) return failure;
    return new Failure('wrong_resource',
      `the connection is to another database than the nodes know as ${this.vote.resource}, or cannot start a branch there: ${messageOf(error)}`, error);
  }

  #diagnose(error: unknown): Failure { return this.work.diagnose(this.vote.resource, error); }
  #exec(sql: string): Promise<unknown> { return this.session.query(this.work.scope, sql); }
  #row(sql: string): Promise<string[]> { return this.session.row(this.work.scope, sql); }
}
