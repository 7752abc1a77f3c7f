import assert from 'node:assert/strict';
import { test } from 'node:test';
import { AbortedError, Client, InvalidError, NoReceiptError, op, parseJson, stringifyJson, transactional, UnavailableError, UnknownOutcomeError } from 'decree';
import { clientOf, cluster, database, fromProxy, listen, type Sent } from './node.js';

const full = { code: 8, message: 'the node is full' };
const transaction = `0-1f-${'ab'.repeat(12)}.1`;

test('JSON keeps 64 bits, and leaves text and fractions alone', () => {
  const text = '[9007199254740993,-9223372036854775808,"9007199254740993 \\" 9007199254740993",0.1234567890123456,1e+21,5]';
  assert.deepEqual(parseJson(text), [9007199254740993n, -(2n ** 63n), '9007199254740993 " 9007199254740993', 0.1234567890123456, 1e21, 5]);
  assert.equal(stringifyJson(parseJson(text)), text);
  assert.throws(() => op.add('k', 2 ** 53), InvalidError);
});

test('a token does not travel in the clear', () => {
  assert.throws(() => new Client({ endpoints: ['example.invalid:7401'], token: 't' }), /use TLS/);
});

test('a lost request is sent again under its id, to its cluster', async (t) => {
  const sent: Sent[] = [];
  const client = await clientOf(t, (_, body) => (sent.push(body) === 1 ? undefined : [200, { outcome: 'committed' }]));
  await client.execute([op.add('k', 1)]);
  assert.ok(sent[0]?.request_id);
  assert.deepEqual([sent[1]?.request_id, sent[1]?.cluster], [sent[0].request_id, cluster]);
});

for (const [what, reply, kind, rollsBack] of [
  ["a node's refusal", [429, full], UnavailableError, true],
  ["a proxy's 429", [429, fromProxy({ code: 8, message: 'slow down' })], UnknownOutcomeError, false],
  ["a proxy's 200", [200, {}], UnknownOutcomeError, false],
  ["a node's 504", [504, { code: 4, message: 'late' }], UnknownOutcomeError, false],
] as const) {
  test(`after ${what}, a prepared branch ${rollsBack ? 'is rolled back' : 'is left to the cluster'}`, async (t) => {
    const log: string[] = [];
    let sends = 0;
    const client = await clientOf(t, () => (sends++ === 0 ? [...reply] : [404, { code: 5, message: 'gone' }]));
    await assert.rejects(client.atomic(async (unit) => { await unit.in(database(log)); unit.apply(op.add('k', 1)); }), kind);
    assert.match(log.at(-1) ?? '', rollsBack ? /^XA ROLLBACK/ : /XA PREPARE 'decree1:0123456789abcdef:[\w-]{32}','db:[0-9a-f]+'$/);
  });
}

for (const [statements, commits] of [
  [['BAD'], false], [['SAVEPOINT a', 'BAD', 'ROLLBACK TO a'], true],
  [['BAD', 'SAVEPOINT a', 'ROLLBACK TO a'], false], [['SAVEPOINT a', 'BAD', '/**/SAVEPOINT a', 'ROLLBACK TO a'], false],
] as const) {
  test(`${statements.join('; ')} ${commits ? 'commits' : 'aborts'}, though nothing is awaited`, async (t) => {
    const log: string[] = [], client = await clientOf(t, () => undefined);
    const work = client.atomic(async (unit) => {
      const run = await unit.in(database(log));
      for (const sql of statements) void run(sql);
    });
    await (commits ? work : assert.rejects(work, AbortedError));
    assert.match(log.at(-1) ?? '', commits ? /^XA COMMIT/ : /^XA ROLLBACK/);
  });
}

for (const [status, prepares, wanted, calls] of [[201, true, 201, ['/v1/prepare']], [201, false, 409, ['/v1/prepare']], [402, true, 402, ['/v1/abort']]] as const) {
  test(`a handler's ${status} becomes ${wanted} if the prepare ${prepares ? 'would pass' : 'fails'}`, async (t) => {
    const paths: string[] = [], aborted = { outcome: 'aborted', cause: 'conflict' };
    const client = await clientOf(t, (path) => {
      paths.push(path);
      return [200, { ...aborted, receipt: 'r', reads: [], ...(!prepares && { ended: aborted }) }];
    });
    const address = await listen(t, transactional(client, (_, response) => response.writeHead(status, { 'X-Own': '1' }).end('body')));
    const response = await fetch(`http://${address}`, { headers: { 'Decree-Transaction': transaction } });
    assert.deepEqual([response.status, response.headers.get('Decree-Receipt'), paths], [wanted, wanted === 201 ? 'r' : null, calls]);
    assert.deepEqual([await response.text() === 'body', response.headers.has('X-Own')], [status === wanted, status === wanted]);
  });
}

test('a 2xx with no receipt fails the call, and the commit too', async (t) => {
  const client = await clientOf(t, (path) => [200, { transaction, outcome: path === '/v1/abort' ? 'aborted' : 'committed' }]);
  const address = await listen(t, (_, response) => response.end());
  await assert.rejects(client.transaction((open) => assert.rejects(open.fetch(`http://${address}`), NoReceiptError)), AbortedError);
});
