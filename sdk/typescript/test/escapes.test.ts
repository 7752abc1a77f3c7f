// Work that would be missing from a commit, or would take effect outside of it.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { AbortedError, Barrier, type Database, InvalidError, Refusal } from 'decree';
import { kysely } from 'decree/kysely';
import { type Kysely, sql } from 'kysely';
import { clientOf, database } from './node.js';

const call = { gid: 'g', branch: 'b', op: 'action', payload: '' } as const;
const ignore = (): undefined => undefined;

/** A MySQL database in which every call is new, and the first DEADLOCK is one. */
function service(log: string[]): ReturnType<typeof database> {
  const query = (text: string) => {
    const deadlocks = text === 'DEADLOCK' && !log.includes(text);
    log.push(text);
    if (deadlocks) return Promise.reject(Object.assign(new Error('deadlock'), { sqlState: '40001', errno: 1213 }));
    return new Promise<{ rows: unknown[][]; affected: number }>((resolve) => setImmediate(resolve, { rows: [['new', null, null]], affected: 0 }));
  };
  return { ...database(log), connect: () => Promise.resolve({ query, release: ignore, interrupt: ignore }) };
}

function withKysely(plain: ReturnType<typeof database>): Database<Kysely<object>> {
  return kysely<object>({ ...plain, handle: (gate) => ({ query: (text) => plain.handle(gate)(text).then(() => [[]]) }) });
}

test('a barrier sends nothing after a deadlock, when MySQL would commit it by itself', async () => {
  const log: string[] = [];
  await new Barrier(service(log)).run(call, async (run) => { await Promise.all([run('DEADLOCK'), run('CREDIT')]); });
  assert.deepEqual(log.filter((text) => /^[A-Z]+$/.test(text)), ['BEGIN', 'DEADLOCK', 'ROLLBACK', 'BEGIN', 'DEADLOCK', 'CREDIT', 'COMMIT']);
});

test('a barrier does not commit half of what was not awaited, and still records a refusal', async () => {
  const log: string[] = [], barrier = new Barrier(service(log));
  const start = (run: (text: string) => Promise<unknown>): void => { run('DEBIT').then(() => run('CREDIT')).catch(ignore); };
  await assert.rejects(barrier.run(call, start), InvalidError);
  assert.equal(log.at(-1), 'ROLLBACK');
  await assert.rejects(barrier.run(call, (run) => { start(run); throw new Refusal('no'); }), Refusal);
  assert.equal(log.at(-1), 'COMMIT');
});

test('transact does not commit without a write that waited for a read', async (t) => {
  const bodies: string[] = [];
  const client = await clientOf(t, (_, body) => {
    bodies.push(JSON.stringify(body));
    return [200, { outcome: 'committed', reads: [{ key: 'b', found: false, version: '0' }] }];
  });
  await assert.rejects(client.transact((tx) => {
    tx.put('a', '1');
    Promise.all([tx.get('b')]).then(() => { tx.put('b', '1'); }).catch(ignore);
  }), InvalidError);
  assert.ok(!bodies.some((body) => body.includes('"put"')));
});

const write = (db: Kysely<object>): Promise<unknown> => sql`WRITE`.execute(db);
const failing = (db: Kysely<object>, meanwhile?: () => Promise<unknown>): Promise<unknown> => db.transaction().execute(async (nested) => {
  await write(nested);
  await meanwhile?.();
  throw new Error('no');
}).catch(ignore);

for (const [what, commits, work] of [
  ['a rollback of its own statements', true, (db) => failing(db).then(() => write(db))],
  ['two at once', true, (db) => Promise.all([db.transaction().execute(write), db.transaction().execute(write)])],
  ['a rollback of a statement from outside', false, (db) => failing(db, () => write(db))],
  ["a rollback of another's statements", false, (db) => Promise.all([failing(db), db.transaction().execute(write)])],
  ['one that is left open', false, (db) => db.startTransaction().execute().then(write)],
] satisfies [string, boolean, (db: Kysely<object>) => Promise<unknown>][]) {
  test(`with Kysely's transactions, ${what} ${commits ? 'commits' : 'aborts'}`, async (t) => {
    const log: string[] = [], client = await clientOf(t, () => undefined);
    const unit = client.atomic(async (own) => work(await own.in(withKysely(database(log)))));
    await (commits ? unit : assert.rejects(unit, AbortedError));
    assert.match(log.at(-1) ?? '', commits ? /^XA COMMIT/ : /^XA ROLLBACK/);
    const run = new Barrier(withKysely(service(log))).run(call, async (db) => { await work(db); });
    await (commits ? run : assert.rejects(run, InvalidError));
    assert.equal(log.at(-1), commits ? 'COMMIT' : 'ROLLBACK');
  });
}
