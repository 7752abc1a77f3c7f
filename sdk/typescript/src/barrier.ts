// A service's side of sagas, TCC and events, whose calls come twice, late and out of order.
import { barrierSql } from './barrier-sql.js';
import { finishMs } from './cluster.js';
import { chainOf, InvalidError, messageOf } from './errors.js';
import { type Event, maxEventIdBytes } from './event.js';
import { stringifyJson } from './json.js';
import { backoff, type CallOptions, type Scope, within } from './scope.js';
import type { Database } from './sql/database.js';
import { codesOf } from './sql/failure.js';
import { Savepoints } from './sql/savepoints.js';
import { Session } from './sql/session.js';

/** A no for good, from a barrier's handler or a workflow's step. No further try follows. */
export class Refusal extends Error { override readonly name = 'Refusal'; }
/** A handler asks to be called again soon. Its writes roll back. */
export class StillWorking extends Error { override readonly name = 'StillWorking'; }
/** A refusal that the branch's row repeats to every later call. */
export class RecordedRefusal extends Refusal {}

export const isRefusal = (error: unknown): boolean => chainOf(error).some((each) => each instanceof Refusal);

const opening = ['action', 'try', 'callback'] as const, undoing = ['compensate', 'cancel'] as const;
export type CallOp = (typeof opening)[number] | (typeof undoing)[number] | 'confirm';
const among = (ops: readonly string[], call: Call): boolean => ops.includes(call.op);

/** One request from the cluster. `gid` and `branch` are the same for an action and its compensation. */
export interface Call {
  gid: string;
  branch: string;
  op: CallOp;
  /** JSON text, or empty. */
  payload: string;
  /** How long ago the action was first tried, if this is a retry or a compensation. */
  ageMs?: number;
}

/** Does a call's work in a transaction that it must not end, and returns its result. It may run again after a deadlock. */
export type CallHandler<Handle> = (transaction: Handle, call: Call) => unknown;

const maxIdBytes = 128;
const deadlockTries = 5;

export function checkCall(call: Call): void {
  if ([call.gid, call.branch].some((id) => !id || Buffer.byteLength(id) > maxIdBytes)) throw new InvalidError(`a call needs a gid and a branch_id, of at most ${maxIdBytes} bytes each`);
  if (!among([...opening, ...undoing, 'confirm'], call)) throw new InvalidError('the op is none of action, compensate, callback, try, confirm and cancel');
}

/** `first` is the result or the refusal of the action or try, and `second` that of what followed. */
interface Row { state: string; first: Buffer | null; second: Buffer | null }

/** Runs a handler and the record of its call in one local transaction, in the table decree_barrier. */
export class Barrier<Handle> {
  readonly #database: Database<Handle>;
  readonly #sql: (typeof barrierSql)['mysql'];

  constructor(database: Database<Handle>) {
    this.#database = database;
    this.#sql = barrierSql[database.kind];
  }

  /** Creates the table, unless it exists. Several processes may call it at once. */
  async createTable(options: CallOptions = {}): Promise<void> {
    await this.#inTransaction(options, (session, scope) => session.query(scope, this.#sql.schema));
  }

  /**
   * Runs the handler unless the call is a duplicate, or undoes what never happened, or comes after its undo.
   * It resolves to the result as JSON text, or throws the Refusal, each as it was the first time.
   */
  async run(call: Call, handler: CallHandler<Handle>, options: CallOptions = {}): Promise<string> {
    checkCall(call);
    for (let tries = 1; ; tries++) {
      try {
        return answerOf(await this.#inTransaction(options, (session, scope) => this.#once(session, scope, call, handler)), call);
      } catch (error) {
        if (codesOf(error).family !== '40' || tries === deadlockTries) throw error;
        await within(options.signal, Infinity, (scope) => scope.pause(backoff(tries - 1, 2, 16, 1)));
      }
    }
  }

  /** Deletes the rows that have not changed for so long, but for open reservations, and counts them. */
  async prune(ageMs: number, options: CallOptions = {}): Promise<number> {
    if (!(ageMs >= 0 && Number.isFinite(ageMs))) throw new InvalidError(`${ageMs} is no age`);
    for (let deleted = 0; ;) {
      const rows = await this.#inTransaction(options, async (session, scope) => {
        const { affected } = await session.query(scope, this.#sql.prune, [microseconds(ageMs)]);
        if (affected > 0) await session.query(scope, this.#sql.markPruned, [microseconds(ageMs)]);
        return affected;
      });
      if (rows === 0) return deleted;
      deleted += rows;
    }
  }

  /** Each consumer in a database gets each event once. */
  inbox(consumer: string): Inbox<Handle> { return new Inbox(this, consumer); }

  async #once(session: Session, scope: Scope, call: Call, handler: CallHandler<Handle>): Promise<Row> {
    const key = [call.gid, call.branch];
    // The insert comes first and locks the row. A locking read of a missing row would take a gap lock in MySQL, on which two cancels deadlock.
    await session.query(scope, this.#sql.claim, key);
    const [state, first, second] = (await session.query(scope, this.#sql.read, key)).rows[0] as [string, Buffer | null, Buffer | null];
    if (state === 'new' && call.ageMs && (await session.query(scope, this.#sql.mayBePruned, [microseconds(call.ageMs)])).rows.length > 0) {
      throw new Error('the barrier may have pruned its record of this step; see what the service has done, and resolve the step');
    }
    const handle = (): Promise<Buffer | null> => this.#handle(session, scope, call, handler);
    const row = among(opening, call) && state === 'new' ? await open(session, scope, call, handle) : await follow({ state, first, second }, call, handle);
    if (row.state !== state) await session.query(scope, this.#sql.write, [row.state, row.first, row.second, ...key]);
    if (row.state !== 'refused' && session.doom) throw session.doom; // as late as can be, for a statement that was not awaited
    return row;
  }

  /** A statement whose error the handler has ignored fails the call. PostgreSQL sees to that itself, at the write of the row. */
  async #handle(session: Session, scope: Scope, call: Call, handler: CallHandler<Handle>): Promise<Buffer | null> {
    const savepoints = new Savepoints();
    const gate = session.gate(scope, (sql, error) => {
      if (error === undefined) savepoints.succeeded(sql);
      else if (this.#database.kind === 'mysql' || codesOf(error).state === '') savepoints.failed(error);
    }, (sql) => { savepoints.admit(sql); });
    let result: unknown;
    try {
      result = await scope.race(handler(this.#database.handle(gate), call));
    } finally {
      await session.seal();
    }
    if (savepoints.standing !== undefined) throw savepoints.standing as Error;
    return result === undefined ? null : Buffer.from(stringifyJson(result));
  }

  #inTransaction<T>(options: CallOptions, work: (session: Session, scope: Scope) => Promise<T>): Promise<T> {
    return within(options.signal, options.timeoutMs ?? Infinity, async (scope) => {
      const session = await Session.open(this.#database, scope);
      try {
        await session.query(scope, 'BEGIN');
        const value = await work(session, scope);
        await session.query(scope, 'COMMIT');
        session.release(true);
        return value;
      } catch (error) {
        session.release(await within(undefined, finishMs, (last) => session.query(last, 'ROLLBACK')).then(() => true, () => false));
        throw error;
      }
    });
  }
}

const microseconds = (ms: number): string => BigInt(Math.round(ms * 1000)).toString();

/** Runs an action or a try. A refusal is recorded too, or a late duplicate might succeed. */
async function open(session: Session, scope: Scope, call: Call, handle: () => Promise<Buffer | null>): Promise<Row> {
  await session.query(scope, 'SAVEPOINT decree_barrier');
  try {
    return { state: call.op === 'try' ? 'reserved' : 'done', first: await handle(), second: null };
  } catch (error) {
    if (!isRefusal(error)) throw error;
    await session.query(scope, 'ROLLBACK TO SAVEPOINT decree_barrier');
    return { state: 'refused', first: Buffer.from(messageOf(error)), second: null };
  }
}

/** The row as any other call leaves it. */
async function follow(row: Row, call: Call, handle: () => Promise<Buffer | null>): Promise<Row> {
  const undoes = among(undoing, call), { state } = row;
  if (among(opening, call) || (undoes ? state === 'undone' || state === 'refused' : state === 'confirmed')) return row;
  if (undoes && state === 'new') return { ...row, state: 'undone' };
  if (state === 'reserved' || (undoes && state === 'done')) return { ...row, state: undoes ? 'undone' : 'confirmed', second: await handle() };
  throw new Error(`a ${call.op} came for a branch that the barrier has as ${state}`);
}

function answerOf(row: Row, call: Call): string {
  if (!among(opening, call)) return row.second?.toString() ?? '';
  if (row.state === 'refused') throw new RecordedRefusal(row.first?.toString());
  if (row.state === 'undone') throw new RecordedRefusal('it came after its cancel or compensation');
  return row.first?.toString() ?? '';
}

export type ReceivedEvent = Event & { id: string };

/** Makes the redelivery of an event harmless. Its rows are in the barrier's table. */
export class Inbox<Handle> {
  readonly #barrier: Barrier<Handle>;
  readonly #branch: string;

  constructor(barrier: Barrier<Handle>, consumer: string) {
    this.#barrier = barrier;
    this.#branch = `inbox:${consumer}`;
    if (Buffer.byteLength(this.#branch) > maxIdBytes) throw new InvalidError(`the consumer's name may have ${maxIdBytes - 'inbox:'.length} bytes at most`);
  }

  /**
   * Runs a handler and records the event's id in one transaction, unless that is on record. Acknowledge the event once this resolves.
   * If the handler throws a Refusal, its writes roll back and the event counts as handled.
   */
  async run<E extends { id: string }>(event: E, handler: (transaction: Handle, event: E) => unknown, options: CallOptions = {}): Promise<void> {
    if (!event.id || Buffer.byteLength(event.id) > maxEventIdBytes) throw new InvalidError(`an event needs an id of 1 to ${maxEventIdBytes} bytes`);
    try {
      await this.#barrier.run({ gid: event.id, branch: this.#branch, op: 'action', payload: '' }, async (transaction) => { await handler(transaction, event); }, options);
    } catch (error) {
      if (!(error instanceof RecordedRefusal)) throw error;
    }
  }
}
