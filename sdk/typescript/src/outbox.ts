import { randomUUID } from 'node:crypto';
import { InvalidError } from './errors.js';
import { checkEvent, type Event } from './event.js';
import type { DatabaseKind } from './sql/database.js';
import { quote } from './text.js';

type Statement = (sql: string, values: (string | null)[]) => Promise<unknown>;

/** A table of events. A relay keeps an aggregate's in order if each transaction locks the aggregate, as by updating its row, before it emits. */
export class Outbox {
  readonly #insert: string;

  /** The table is [SCHEMA.]NAME, as `decree outbox ddl` creates it. */
  constructor({ kind }: { kind: DatabaseKind }, table = 'outbox') {
    if (!/^(\w{1,63}\.)?\w{1,58}$/.test(table)) throw new InvalidError(`the table ${quote(table)} is not [SCHEMA.]NAME, with up to 58 letters, digits and _`);
    const [name, places] = kind === 'mysql' ? ['`$&`', '?, ?, ?, ?, ?'] : ['"$&"', '$1, $2, $3, $4, $5'];
    this.#insert = `INSERT INTO ${table.replace(/\w+/g, name)} (id, aggregatetype, aggregateid, type, payload) VALUES (${places})`;
  }

  /** Inserts an event, which is published if and only if the transaction commits. That may be a unit's, or one of pg's or mysql2's own. */
  async emit(transaction: { query: Statement; execute?: Statement }, event: Event): Promise<void> {
    const { sql, values } = this.statement(event);
    await (transaction.execute ? transaction.execute(sql, values) : transaction.query(sql, values));
  }

  /** What `emit` would run, for other libraries. */
  statement(event: Event): { sql: string; values: (string | null)[] } {
    checkEvent(event);
    return { sql: this.#insert, values: [event.id || randomUUID(), event.aggregatetype, event.aggregateid, event.type, event.payload || null] };
  }
}
