import { ignore, InvalidError, noted } from '../errors.js';
import type { Scope } from '../scope.js';
import type { Connection, Database, Gate, Nest, Parameter } from './database.js';

export class NoRowError extends Error {}

export const usedLate = (): InvalidError => new InvalidError('a transaction is used after its function has returned; is an await missing?');

/** A connection on which the application's statements run one at a time, and none outlasts its scope. */
export class Session {
  #queue: Promise<unknown> = Promise.resolve();
  #released = false;
  #sealed = false;
  #statements = 0;
  #nests: Nest[] = [];
  #doom: InvalidError | undefined;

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
    if (this.#sealed) return Promise.reject(this.#doomed(usedLate()));
    this.#statements++;
    const turn = this.#queue.then(work);
    this.#queue = turn.catch(ignore);
    return noted(turn);
  }

  get sealed(): boolean { return this.#sealed; }

  /** Why a commit would have only part of the application's work, though no statement has failed. */
  get doom(): InvalidError | undefined {
    return this.#doom ?? (this.#nests.length > 0 ? new InvalidError('a nested transaction has neither committed nor rolled back') : undefined);
  }

  nest(): Nest {
    const before = this.#statements;
    const nest: Nest = {
      innermost: () => this.#nests.at(-1) === nest,
      undo: (own) => {
        // On a pool they would stand. Here they are lost, and nobody who ran them would know.
        if (this.#statements - before !== own) this.#doomed(new InvalidError("a nested transaction's rollback has undone statements from outside it"));
      },
      end: () => { this.#nests = this.#nests.filter((each) => each !== nest); },
    };
    this.#nests.push(nest);
    return nest;
  }

  /** Takes no more of the application's statements, and waits for those that it has. */
  async seal(): Promise<void> {
    this.#sealed = true;
    await this.#queue;
  }

  /** The gate of a transaction that is no branch. `admit` may throw, to keep a statement back when its turn has come. */
  gate(scope: Scope, note: (sql: string, error?: unknown) => void = ignore, admit: (sql: string) => void = ignore): Gate {
    const run: Gate['run'] = (sql, statement) => this.enqueue(() => {
      admit(sql);
      return this.run(scope, statement).then(
        (value) => { note(sql); return value; },
        (error: unknown) => { note(sql, error); throw error; });
    });
    return {
      run,
      nest: () => this.nest(),
      runCounted: (rows, sql, statement) => run(sql, async (connection) => {
        const affected = await statement(connection);
        if (affected !== rows) throw new Error(`the statement affected ${affected} rows, not ${rows}`);
      }),
    };
  }

  release(reusable: boolean): void {
    if (this.#claim()) this.connection.release(reusable);
  }

  #doomed(why: InvalidError): InvalidError {
    this.#doom ??= why;
    return why;
  }

  #claim(): boolean {
    const claimed = !this.#released;
    this.#released = true;
    return claimed;
  }
}
