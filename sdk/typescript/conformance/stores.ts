// The databases of the conformance suite, and the ways to reach them.
import { type Database, type Event, type Int64, Outbox } from 'decree';
import { kysely } from 'decree/kysely';
import { mysql } from 'decree/mysql2';
import { postgres } from 'decree/pg';
import { CompiledQuery, type Kysely, sql } from 'kysely';
import { createPool } from 'mysql2/promise';
import pg from 'pg';

const urlOf = (name: string): string => (process.env[name] ?? '').replace(/\?.*/, '');

export const orders = postgres('orders', new pg.Pool({ connectionString: urlOf('ORDERS_URL') }).on('error', () => undefined));
export const billing = mysql('billing', createPool(urlOf('BILLING_URL')));

export interface Accounts {
  add(id: number, amount: Int64): Promise<unknown>;
  insert(id: number): Promise<unknown>;
  emit(event: Event): Promise<unknown>;
}

export interface Via { orders: Database<Accounts>; billing: Database<Accounts> }

function accounts<Handle>(database: Database<Handle>, of: (handle: Handle, outbox: Outbox) => Accounts): Database<Accounts> {
  return { ...database, handle: (gate) => of(database.handle(gate), new Outbox(database)) };
}

export const plain: Via = {
  orders: accounts(orders, (db, outbox) => ({
    add: (id, amount) => db.execRows(1, 'UPDATE accounts SET balance = balance + $1 WHERE id = $2', [amount, id]),
    insert: (id) => db.query('INSERT INTO accounts VALUES ($1, 0)', [id]),
    emit: (event) => outbox.emit(db, event),
  })),
  billing: accounts(billing, (db, outbox) => ({
    add: (id, amount) => db.execRows(1, 'UPDATE accounts SET balance = balance + ? WHERE id = ?', [amount, id]),
    insert: (id) => db.query('INSERT INTO accounts VALUES (?, 0)', [id]),
    emit: (event) => outbox.emit(db, event),
  })),
};

interface Schema { accounts: { id: number; balance: Int64 } }

const throughOrm = (db: Kysely<Schema>, outbox: Outbox): Accounts => ({
  add: (id, amount) => db.updateTable('accounts').set({ balance: sql`balance + ${amount}` }).where('id', '=', id).execute(),
  insert: (id) => db.insertInto('accounts').values({ id, balance: 0 }).execute(),
  emit: (event) => {
    const statement = outbox.statement(event);
    return db.executeQuery(CompiledQuery.raw(statement.sql, statement.values));
  },
});

export const orm: Via = { orders: accounts(kysely<Schema>(orders), throughOrm), billing: accounts(kysely<Schema>(billing), throughOrm) };
