// The adapter for Kysely.
import {
  CompiledQuery, type DatabaseConnection, type Dialect, type Driver, Kysely, type KyselyConfig, MysqlAdapter, MysqlIntrospector, MysqlQueryCompiler,
  PostgresAdapter, PostgresIntrospector, PostgresQueryCompiler, type QueryResult, type TransactionSettings,
} from 'kysely';
import { InvalidError } from './errors.js';
import type { Database, DatabaseKind, Gate, Nest } from './sql/database.js';

/** What the handles of decree/pg and decree/mysql2 have in common. Naming them would make each driver's types a need. */
interface Queryable { query(sql: string, values?: unknown[]): Promise<unknown> }
interface MysqlHeader { affectedRows: number; changedRows?: number; insertId: number | string }

function resultOf<Row>(kind: DatabaseKind, raw: unknown): QueryResult<Row> {
  if (kind === 'postgres') {
    const { rows = [], rowCount, command = '' } = raw as { rows?: Row[]; rowCount: number | null; command?: string };
    return { rows, ...(/^(INSERT|UPDATE|DELETE|MERGE)$/.test(command) && { numAffectedRows: BigInt(rowCount ?? 0) }) };
  }
  const [result] = raw as [Row[] | MysqlHeader];
  if (Array.isArray(result)) return { rows: result };
  const insertId = BigInt(result.insertId);
  return { rows: [], numAffectedRows: BigInt(result.affectedRows), numChangedRows: BigInt(result.changedRows ?? 0), ...(insertId !== 0n && { insertId }) };
}

let savepoints = 0;

/** Kysely's own transactions are savepoints within the one that Decree holds. */
class Nested implements DatabaseConnection {
  readonly #savepoint = `decree_kysely_${++savepoints}`;
  #nest: Nest | undefined;
  /** Since its transaction began. */
  #statements = 0;

  constructor(private readonly kind: DatabaseKind, private readonly transaction: Queryable, private readonly gate: Gate) {}

  async executeQuery<Row>({ sql, parameters }: CompiledQuery): Promise<QueryResult<Row>> {
    this.#statements++;
    return resultOf(this.kind, await this.transaction.query(sql, [...parameters]));
  }

  async *streamQuery<Row>(query: CompiledQuery): AsyncIterableIterator<QueryResult<Row>> {
    yield await this.executeQuery<Row>(query);
  }

  async begin(): Promise<void> {
    const nest = this.#nest = this.gate.nest();
    this.#statements = 0;
    await this.command('SAVEPOINT').catch((error: unknown) => { nest.end(); throw error; });
  }

  async commit(): Promise<void> {
    if (this.#nest?.innermost()) await this.command('RELEASE SAVEPOINT'); // a release would take the later ones with it
    this.#nest?.end();
  }

  async rollBack(): Promise<void> {
    await this.rollBackTo(this.#savepoint);
    this.#nest?.end();
  }

  rollBackTo(name: string): Promise<void> {
    this.#nest?.undo(this.#statements);
    return this.command('ROLLBACK TO SAVEPOINT', name);
  }

  async command(verb: string, name = this.#savepoint): Promise<void> {
    const quote = this.kind === 'mysql' ? '`' : '"';
    await this.executeQuery(CompiledQuery.raw(`${verb} ${quote}${name.replaceAll(quote, quote + quote)}${quote}`));
  }
}

function dialectOf(kind: DatabaseKind, transaction: Queryable, gate: Gate): Dialect {
  const nothing = (): Promise<void> => Promise.resolve();
  const driver: Driver = {
    init: nothing, destroy: nothing, releaseConnection: nothing,
    acquireConnection: () => Promise.resolve(new Nested(kind, transaction, gate)),
    beginTransaction: async (connection: Nested, settings: TransactionSettings) => {
      if (settings.isolationLevel ?? settings.accessMode) throw new InvalidError('a nested transaction has no settings of its own; give the isolation level to unit.in');
      await connection.begin();
    },
    commitTransaction: (connection: Nested) => connection.commit(),
    rollbackTransaction: (connection: Nested) => connection.rollBack(),
    savepoint: (connection: Nested, name) => connection.command('SAVEPOINT', name),
    rollbackToSavepoint: (connection: Nested, name) => connection.rollBackTo(name),
    releaseSavepoint: (connection: Nested, name) => connection.command('RELEASE SAVEPOINT', name),
  };
  const [Adapter, Compiler, Introspector] = kind === 'mysql'
    ? [MysqlAdapter, MysqlQueryCompiler, MysqlIntrospector] : [PostgresAdapter, PostgresQueryCompiler, PostgresIntrospector];
  return {
    createDriver: () => driver,
    createAdapter: () => new Adapter(),
    createQueryCompiler: () => new Compiler(),
    createIntrospector: (db: Kysely<unknown>) => new Introspector(db),
  };
}

/** The same database with Kysely as its handle. Within one unit, both share a transaction. */
export function kysely<Schema>(database: Database<Queryable>, config: Omit<KyselyConfig, 'dialect'> = {}): Database<Kysely<Schema>> {
  return { ...database, handle: (gate) => new Kysely<Schema>({ ...config, dialect: dialectOf(database.kind, database.handle(gate), gate) }) };
}
