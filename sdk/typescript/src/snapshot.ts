// One snapshot of SQL databases and the shards.
import { type Cluster, finishMs } from './cluster.js';
import { InvalidError, messageOf, UnavailableError, WrongStateError } from './errors.js';
import { backoff, type CallOptions, Scope, within } from './scope.js';
import type { Database } from './sql/database.js';
import { codesOf } from './sql/failure.js';
import { Session } from './sql/session.js';
import { quote } from './text.js';
import { keepAlive, takeSnapshot, View } from './view.js';
import type * as wire from './wire.js';

/** A view that also has a read-only transaction in each of some databases. */
export interface Snapshot extends View {
  in<Handle>(database: Database<Handle>): Handle;
}

interface Source { database: Database<unknown>; session: Session; restricted?: boolean }
interface Hold { hold: string; sources: { begin: string[]; proof_query: string }[] }

export async function snapshot<T>(cluster: Cluster, databases: readonly Database<unknown>[], fn: (view: Snapshot) => T | Promise<T>, options: CallOptions): Promise<T> {
  const sources = new Sources(cluster), life = new Scope(options.signal);
  try {
    const at = await cluster.bound(options, (scope) => (databases.length === 0 ? takeSnapshot(cluster, scope) : sources.take(scope, databases)));
    keepAlive(cluster, life.signal, at);
    const value = await fn(Object.assign(new View(cluster, options, at), {
      in: <Handle>(database: Database<Handle>) => database.handle(sources.sessionOf(database).gate(life)),
    }));
    // A savepoint ends with its transaction, and so tells whether that has lasted.
    await sources.each(async ({ session }) => {
      await session.seal();
      await session.query(life, 'RELEASE SAVEPOINT decree_snapshot').catch((cause: unknown) => {
        throw new Error(`the snapshot has not lasted, since a statement failed or ended its transaction: ${messageOf(cause)}`, { cause });
      });
    });
    return value;
  } finally {
    life.end();
    await sources.close();
  }
}

class Sources {
  readonly #all: Source[] = [];
  /** A connection may lead to another server than the primary. */
  #suspect = false;

  constructor(private readonly cluster: Cluster) {}

  sessionOf({ resource }: Database<unknown>): Session {
    const source = this.#all.find(({ database }) => database.resource === resource);
    if (!source) throw new InvalidError(`the database ${quote(resource)} was not passed to snapshot`);
    return source.session;
  }

  /** Runs a step on all connections at once, and waits for all even if one fails. */
  async each<T>(step: (source: Source, place: number) => Promise<T>): Promise<T[]> {
    return (await Promise.allSettled(this.#all.map(step))).map((end, place) => {
      if (end.status === 'fulfilled') return end.value;
      throw new Error(`${this.#all[place]?.database.resource ?? ''}: ${messageOf(end.reason)}`, { cause: end.reason });
    });
  }

  async take(scope: Scope, databases: readonly Database<unknown>[]): Promise<string> {
    // In one order, so that two snapshots do not wait for each other's pools. And before the hold, which would last as long.
    for (const database of databases.toSorted((a, b) => (a.resource < b.resource ? -1 : 1))) {
      if (this.#all.at(-1)?.database.resource === database.resource) throw new InvalidError(`two databases have the name ${quote(database.resource)}`);
      const session = await Session.open(database, scope).catch((cause: unknown) => {
        throw new UnavailableError(`cannot connect to ${database.resource}: ${messageOf(cause)}`, { cause });
      });
      this.#all.push({ database, session });
    }
    for (let tries = 0; ; tries++) {
      const cut = await this.#cut(scope);
      if (typeof cut === 'string') return cut;
      const rolledBack = await this.each(({ session }) => session.query(scope, 'ROLLBACK')).then(() => true, () => false);
      if (!rolledBack || !await scope.pause(backoff(tries, 10, 500, 1))) throw cut;
    }
  }

  close(): Promise<unknown> {
    return within(undefined, finishMs, (scope) => this.each(async ({ session, restricted }) => {
      try {
        await session.seal();
        await session.query(scope, 'ROLLBACK');
        if (restricted) await session.query(scope, 'SET SESSION TRANSACTION READ WRITE');
        session.release(!this.#suspect);
      } catch {
        session.release(false);
      }
    }));
  }

  /** Fixes a snapshot in each database while the cluster holds their commits back. It returns the error if the hold was broken. */
  async #cut(scope: Scope): Promise<string | UnavailableError> {
    const resources = this.#all.map(({ database }) => database.resource);
    const { hold, sources } = await this.cluster.call<Hold>(scope, { path: '/v1/snapshot/hold', body: { resources }, mark: 'hold', timed: true });
    let failure: Error | undefined;
    const proofs = await this.each(async ({ session }, place) => {
      for (const statement of sources[place]?.begin ?? []) await session.query(scope, statement);
      return (await session.row(scope, sources[place]?.proof_query ?? ''))[0];
    }).catch((cause: unknown) => {
      const why = `cannot begin a snapshot in ${messageOf(cause)}`, syntaxOrAccess = '42';
      failure = codesOf(cause).family === syntaxOrAccess
        ? new WrongStateError(`${why}; is that the database which the nodes know under this name?`, { cause }) : new UnavailableError(why, { cause });
      return [];
    });
    let at: string;
    try {
      ({ at } = await this.cluster.call<wire.Snapshot>(scope, { path: '/v1/snapshot/release', body: { hold, proofs }, mark: 'at' }));
    } catch (error) {
      this.#suspect = error instanceof WrongStateError;
      if (!failure && error instanceof UnavailableError) return error;
      throw failure ?? error;
    }
    if (failure) throw failure;
    await this.each((source) => this.#mark(scope, source));
    return at;
  }

  async #mark(scope: Scope, source: Source): Promise<void> {
    const { session, database } = source;
    await session.query(scope, 'SAVEPOINT decree_snapshot');
    if (database.kind !== 'mysql') return;
    // MariaDB lets a statement such as DROP TABLE end a read-only transaction, and then runs it, unless the session is read-only too.
    const [, mode] = await session.row(scope, "SHOW SESSION VARIABLES WHERE Variable_name IN ('tx_read_only', 'transaction_read_only')");
    source.restricted = mode !== 'ON';
    if (source.restricted) await session.query(scope, 'SET SESSION TRANSACTION READ ONLY');
  }
}
