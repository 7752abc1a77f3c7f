// The adapter for the package mysql2.
import type { FieldPacket, Pool, PoolConnection, QueryOptions, QueryResult, ResultSetHeader } from 'mysql2/promise';
import { ignore, InvalidError } from './errors.js';
import type { Connection, Database, Gate, Parameter } from './sql/database.js';

/** A transaction in MySQL or MariaDB. It has no commit: it ends with the function that got it. A BIGINT that a number would round comes as a string. */
export interface MysqlTransaction {
  query<T extends QueryResult>(statement: string | QueryOptions, values?: unknown): Promise<[T, FieldPacket[]]>;
  execute<T extends QueryResult>(statement: string | QueryOptions, values?: unknown): Promise<[T, FieldPacket[]]>;
  /** Runs a statement as `query` does, and aborts the transaction unless it matches so many rows. */
  execRows(rows: number, sql: string, values?: unknown): Promise<void>;
}

class MysqlConnection implements Connection {
  constructor(readonly client: PoolConnection) {
    client.connection.on('error', ignore); // the next statement reports it
  }

  async query(sql: string, values?: Parameter[]): ReturnType<Connection['query']> {
    const options = { sql, rowsAsArray: true, nestTables: false };
    const [result] = await (values ? this.client.execute(options, values) : this.client.query(options));
    return Array.isArray(result) ? { rows: result as unknown[][], affected: 0 } : { rows: [], affected: result.affectedRows };
  }

  release(reusable: boolean): void {
    if (!reusable) { this.client.destroy(); return; }
    this.client.connection.off('error', ignore);
    this.client.release();
  }

  interrupt(): void { this.release(false); }
}

function send<T extends QueryResult>(connection: Connection, method: 'query' | 'execute', statement: string | QueryOptions, values: unknown): Promise<[T, FieldPacket[]]> {
  if (!(connection instanceof MysqlConnection)) throw new InvalidError("the connection is not one of mysql2's");
  const { client } = connection;
  const options = { supportBigNumbers: true, ...(typeof statement === 'string' ? { sql: statement } : statement), ...(values !== undefined && { values }) } as QueryOptions;
  return method === 'query' ? client.query<T>(options) : client.execute<T>(options);
}

function transactionOn(gate: Gate): MysqlTransaction {
  const through = (method: 'query' | 'execute'): MysqlTransaction['query'] => (statement, values) => (
    gate.run(typeof statement === 'string' ? statement : statement.sql, (connection) => send(connection, method, statement, values)));
  return {
    query: through('query'),
    execute: through('execute'),
    execRows: (rows, sql, values) => gate.runCounted(rows, sql, async (connection) => {
      const [result] = await send<ResultSetHeader>(connection, 'query', sql, values);
      return Array.isArray(result) ? 0 : result.affectedRows;
    }),
  };
}

/** A MySQL or MariaDB database, which the nodes know under the name `resource`. */
export function mysql(resource: string, pool: Pool): Database<MysqlTransaction> {
  if ('promise' in pool) throw new InvalidError("the pool takes callbacks; pass pool.promise(), or make it with 'mysql2/promise'");
  return { resource, kind: 'mysql', pool, connect: async () => new MysqlConnection(await pool.getConnection()), handle: transactionOn };
}
