// A shop with its orders in PostgreSQL and its billing in MySQL.
import { Client, type Unit } from 'decree';
import { mysql } from 'decree/mysql2';
import { postgres } from 'decree/pg';
import { define, serve } from 'decree/workflow';
import { createPool } from 'mysql2/promise';
import pg from 'pg';

const { DECREE_ENDPOINTS, ORDERS_URL = '', BILLING_URL = '' } = process.env;
const client = new Client({ endpoints: DECREE_ENDPOINTS?.split(',') });
const orders = postgres('orders', new pg.Pool({ connectionString: ORDERS_URL.split('?')[0] }));
const billing = mysql('billing', createPool(BILLING_URL.split('?')[0] ?? ''));

async function move(unit: Unit, account: number): Promise<void> {
  await (await unit.in(orders)).execRows(1, 'UPDATE accounts SET balance = balance - 30 WHERE id = $1', [account]);
  await (await unit.in(billing)).execRows(1, 'UPDATE accounts SET balance = balance + 30 WHERE id = ?', [account]);
}

const order = define('order', async (w) => {
  await w.step('reserve', () => { console.log('reserved'); });
  await w.atomic('pay', async (unit) => {
    await move(unit, 2);
    console.log('paid');
  });
  await w.signal('approved');
  return 'shipped';
});

const [command, name] = process.argv.slice(2);
if (command === 'transfer' && name) {
  const { replayed } = await client.atomic((unit) => move(unit, 1), { name });
  console.log(`committed ${name}${replayed ? ' (replayed)' : ''}`);
} else if (command === 'order' && name) {
  await order.start(client, name, null);
  console.log(`started ${name}`);
} else if (command === 'worker') {
  await serve(client, [order]);
} else {
  console.error('usage: shop transfer NAME | worker | order NAME');
  process.exitCode = 2;
}
process.exit();
