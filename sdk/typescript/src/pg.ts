// The adapter for the package pg.
import { connect } from 'node:net';
import type { Pool, PoolClient, QueryArrayConfig, QueryArrayResult, QueryConfig, QueryResult, QueryResultRow } from 'pg';
import { ignore, InvalidError } from './errors.js';
import type { Connection, Database, Gate, Parameter } from './sql/database.js';

/** A transaction in PostgreSQL. It has no commit: it ends with the function that got it. */
export interface PgTransaction {
  query<Row extends unknown[] = unknown[]>(config: QueryArrayConfig, values?: unknown[]): Promise<QueryArrayResult<Row>>;
  query<Row extends QueryResultRow = QueryResultRow>(statement: string | QueryConfig, values?: unknown[]): Promise<QueryResult<Row>>;
  /** Runs a statement, and aborts the transaction unless it affects so many rows. */
  execRows(rows: number, sql: string, values?: unknown[]): Promise<void>;
}

const cancelRequestCode = 80877102;
const cancelMs = 3000;

class PgConnection implements Connection {
  constructor(readonly client: PoolClient) {
    client.on('error', ignore); // the next statement reports it; with no listener it would end the process
  }

  async query(text: string, values: Parameter[] = []): ReturnType<Connection['query']> {
    const result: Partial<QueryArrayResult<unknown[]>> = await this.client.query({ text, values, rowMode: 'array' });
    return { rows: result.rows ?? [], affected: result.rowCount ?? 0 };
  }

  release(reusable: boolean): void {
    if (reusable) this.client.off('error', ignore);
    this.client.release(!reusable);
  }

  /** A server that waits for a lock does not notice a closed connection, and would keep the transaction's other locks. */
  interrupt(): void {
    const { host, port, processID, secretKey } = this.client as unknown as { host: string; port: number; processID?: unknown; secretKey?: unknown };
    this.release(false);
    if (typeof processID !== 'number' || typeof secretKey !== 'number') return;
    const request = Buffer.alloc(16);
    [request.length, cancelRequestCode, processID, secretKey].forEach((field, place) => request.writeInt32BE(field, 4 * place));
    const socket = host.startsWith('/') ? connect(`${host}/.s.PGSQL.${port}`) : connect(port, host);
    socket.on('error', ignore).setTimeout(cancelMs, () => socket.destroy()).resume().write(request);
  }
}

function clientOf(connection: Connection): PoolClient {
  if (!(connection instanceof PgConnection)) throw new InvalidError("the connection is not one of pg's");
  return connection.client;
}

function transactionOn(gate: Gate): PgTransaction {
  const query = (statement: string | QueryConfig, values?: unknown[], callback?: unknown): Promise<QueryResult> => (
    gate.run(typeof statement === 'string' ? statement : statement.text, async (connection) => {
      if (typeof statement === 'object' && 'submit' in statement || typeof values === 'function' || callback !== undefined) {
        throw new InvalidError("a transaction's query takes no callback, cursor or stream, whose errors it would not see");
      }
      return clientOf(connection).query(statement, values);
    }));
  return {
    query,
    execRows: (rows, sql, values) => gate.runCounted(rows, sql, async (connection) => (await clientOf(connection).query(sql, values)).rowCount ?? 0),
  };
}

/** A PostgreSQL database, which the nodes know under the name `resource`. */
export function postgres(resource: string, pool: Pool): Database<PgTransaction> {
  return { resource, kind: 'postgres', pool, connect: async () => new PgConnection(await pool.connect()), handle: transactionOn };
}
