import { ignore, InvalidError, noted } from '../errors.js';
import type { Scope } from '../scope.js';
import type { Connection, Database, Gate, Parameter } from './database.js';

export class NoRowError extends Error {}

export const usedLate = (): InvalidError => new InvalidError('a transaction is used after its function has returned; is an await missing?');

/** A connection on which the application's statements run one at a time, and none outlasts its scope. */
export class Session {
  #queue: Promise<unknown> = Promise.resolve();
  #released = false;
  #sealed = false;

  private constructor(private readonly connection: Connection) {}

  static async open(database: Database<unknown>, scope: Scope): Promise<Session> {
    const connecting = database.connect();
    try {
      return new Session(await scope.race(connecting));
    } catch (error) {
      connecting.then((late) => { late.release(true); }, ignore);
      throw error;
    }
  }

  async run<T>(scope: Scope, statement: (connection: Connection) => Promise<T>): Promise<T> {
    scope.signal.throwIfAborted();
    if (this.#released) throw new Error('the connection is closed');
    let running = true as boolean;
    try {
      return await scope.race(statement(this.connection).finally(() => { running = false; }));
    } catch (error) {
      if (running && scope.ended() && this.#claim()) this.connection.interrupt();
      throw error;
    }
  }

  query(scope: Scope, sql: string, values?: Parameter[]): ReturnType<Connection['query']> {
    return this.run(scope, (connection) => connection.query(sql, values));
  }

  /** The one row of a query, as text. */
  async row(scope: Scope, sql: string): Promise<string[]> {
    const [row] = (await this.query(scope, sql)).rows;
    if (!row) throw new NoRowError('the query has no row');
    return row.map((value) => (value === null ? '' : (value as Buffer | string).toString()));
  }

  /** Queues a statement of the application's. After `seal` it would run in somebody else's transaction. */
  enqueue<T>(work: () => Promise<T>): Promise<T> {
    if (this.#sealed) return Promise.reject(usedLate());
    const turn = this.#queue.then(work);
    this.#queue = turn.catch(ignore);
    return noted(turn);
  }

  get sealed(): boolean { return this.#sealed; }

  /** Takes no more of the application's statements, and waits for those that it has. */
  async seal(): Promise<void> {
    this.#sealed = true;
    await this.#queue;
  }

  /** The gate of a transaction that is no branch. */
  gate(scope: Scope, note: (sql: string, error?: unknown) => void = ignore): Gate {
    const run: Gate['run'] = (sql, statement) => this.enqueue(() => this.run(scope, statement).then(
      (value) => { note(sql); return value; },
      (error: unknown) => { note(sql, error); throw error; }));
    return {
      run,
      runCounted: (rows, sql, statement) => run(sql, async (connection) => {
        const affected = await statement(connection);
        if (affected !== rows) throw new Error(`the statement affected ${affected} rows, not ${rows}`);
      }),
    };
  }

  release(reusable: boolean): void {
    if (this.#claim()) this.connection.release(reusable);
  }

  #claim(): boolean {
    const claimed = !this.#released;
    this.#released = true;
    return claimed;
  }
}
