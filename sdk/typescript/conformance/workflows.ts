// The workflows that every SDK's driver defines alike.
import { type Client, type Int64, op, type Unit } from 'decree';
import { type AnyWorkflow, define, type StepContext } from 'decree/workflow';
import { plain } from './stores.js';

const wrap = define('wrap', (w, input: unknown) => w.step('paper', () => [input]));

const fan = define('fan', (w) => w.all([0, 1, 2].map((i) => w.go(async (branch) => {
  const first = await branch.step('first', () => i);
  const sent = await branch.signal<Int64>(`go${i}`);
  return branch.step('second', () => BigInt(first) + BigInt(sent));
}))));

export function workflows(client: Client): AnyWorkflow[] {
  const order = define('order', async (w, { prefix, id, amount }: { prefix: string; id: number; amount: Int64 }) => {
    const count = (key: string) => async ({ idempotencyKey, signal }: StepContext) => {
      await client.execute([op.add(prefix + key, 1)], { name: idempotencyKey, signal });
      return idempotencyKey;
    };
    const move = (by: bigint, key: string) => async (unit: Unit) => {
      await (await unit.in(plain.orders)).add(id, -by);
      await (await unit.in(plain.billing)).add(id, by);
      unit.apply(op.add(prefix + key, 1));
      return by;
    };
    const key = await w.step('reserve', count('reserved'), { undo: count('released') });
    const paid = await w.atomic('pay', move(BigInt(amount), 'paid'), { undo: move(-BigInt(amount), 'refunded') });
    const approval = await w.signal('approved');
    if (approval === 'no') throw new Error('it was not approved');
    await w.sleep('cool-off', 10);
    return { key, paid, wrapped: await w.child('wrap', wrap, approval) };
  });
  return [order, wrap, fan];
}
