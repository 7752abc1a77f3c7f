import assert from 'node:assert/strict';
import { test } from 'node:test';
import { AbortedError } from 'decree';
import { type Context, define, Refusal, WorkflowError } from 'decree/workflow';
import { replay, TestEnv, withCrashes } from 'decree/workflow/testing';

const day = 86_400_000;
const nothing = (): void => undefined;

const order = define('order', async (w, amount: bigint) => {
  await w.step('reserve', nothing, { undo: nothing });
  const paid = await w.atomic('pay', () => amount, { undo: nothing });
  if (await w.signal('approved', { timeoutMs: day }) === 'no') throw new Error('not approved');
  return paid;
});

test('an atomic step commits once wherever the worker crashes, and 64 bits stay exact', () => withCrashes([order], async (env) => {
  let payments = 0;
  env.replace('pay', () => { payments++; return 2n ** 63n - 1n; });
  const run = await env.start(order, 'o', 1n);
  await run.signal('approved', 'yes');
  assert.equal(await run.result(), 2n ** 63n - 1n);
  assert.equal(payments, 1);
}));

for (const end of ['refusal', 'time-out', 'cancel']) {
  test(`the undos run last first after a ${end}`, async () => {
    const env = new TestEnv([order]);
    env.replace('pay', () => 1);
    env.replaceUndo('pay', nothing);
    const run = await env.start(order, 'o', 1n);
    if (end === 'refusal') await run.signal('approved', 'no');
    if (end === 'cancel') await run.cancel('why not');
    await assert.rejects(run.result(), AbortedError);
    assert.deepEqual(env.calls, ['reserve', 'pay', 'undo pay', 'undo reserve']);
    await replay(run.history(), [order]);
  });
}

test('a step keeps its key across tries, and a refusal ends them', async () => {
  const keys = new Set<string>();
  const flaky = define('flaky', (w) => w.step('call', ({ attempt, idempotencyKey }) => {
    keys.add(idempotencyKey);
    throw attempt < 3 ? new Error('down') : new Refusal('no', { cause: new Error('sold out') });
  }).catch((error: unknown) => error instanceof WorkflowError && [error.refused, error.causedBy('sold out')]));
  const env = new TestEnv([flaky]);
  assert.deepEqual(await (await env.start(flaky, 'f', null)).result(), [true, true]);
  assert.deepEqual([env.calls.length, keys.size], [3, 1]);
});

test('the loser of a race is undone', async () => {
  const race = define('race', async (w) => (await w.first([w.go((b) => b.step('slow', nothing, { undo: nothing })), w.go((b) => b.sleep('limit', day))])).index);
  const env = new TestEnv([race]);
  env.hang('slow');
  assert.equal(await (await env.start(race, 'r', null)).result(), 1);
  assert.deepEqual(env.calls, ['undo slow']);
});

test('a child begins afresh, and its parent gets its result', async () => {
  const count = define('count', async (w, n: number): Promise<number> => {
    await w.sleep('tick', day);
    return n < 3 ? w.continueAsNew(n + 1) : n;
  });
  const parent = define('parent', async (w) => [await w.child('count', count, 1), w.now().getUTCDate()]);
  assert.deepEqual(await (await new TestEnv([parent, count]).start(parent, 'p', null)).result(), [3, 4]);
});

test('changed code diverges even if it catches everything, and a version lets the run go on', async () => {
  const code = (screens: (w: Context) => boolean) => define('v', async (w) => {
    if (screens(w)) await w.step('screen', nothing).catch(nothing);
    return w.signal('go');
  });
  const env = new TestEnv([code(() => false)]), run = await env.start(code(() => false), 'v', null);
  await assert.rejects(replay(run.history(), [code(() => true)]), /the history has the await of "go", and the code has the step "screen"/);
  await env.deploy([code(() => true)]);
  await run.signal('go', 7);
  assert.equal(run.show().state, 'diverged');
  await env.deploy([code((w) => w.version('screening', 0, 1) === 1)]);
  assert.equal(await run.result(), 7);
  assert.deepEqual(env.calls, []);
});

test('a bug, two waits at once, and a failure past the point of no return each park the run', async () => {
  const cases: [RegExp, (w: Context) => unknown][] = [
    [/SyntaxError/, (): unknown => JSON.parse('{')],
    [/use go/, (w) => Promise.all([w.sleep('a', 1), w.sleep('b', 1)])],
    [/no return/, (w) => { w.noReturn(); throw new Error('late'); }],
  ];
  for (const [why, fn] of cases) {
    const faulty = define('faulty', fn), { state, error } = await (await new TestEnv([faulty]).start(faulty, 'f', null)).settle();
    assert.equal(state, 'stuck');
    assert.match(error, why);
  }
});
