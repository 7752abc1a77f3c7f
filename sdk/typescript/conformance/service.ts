// The HTTP service of the conformance suite.
import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Barrier, barrierHandler, type Client, op, Refusal, transactional } from 'decree';
import { plain } from './stores.js';

function argumentsOf(request: IncomingMessage) {
  const { pathname, searchParams: query } = new URL(request.url ?? '', 'http://localhost');
  const database = query.get('resource') === 'billing' ? plain.billing : plain.orders;
  return { pathname, query, database, id: Number(query.get('id')), amount: BigInt(query.get('amount') ?? 0) };
}

export async function listen(client: Client): Promise<string> {
  const join = transactional(client, async (request, response, unit) => {
    const { query, database, id, amount } = argumentsOf(request), key = query.get('key');
    await (await unit.in(database)).add(id, amount);
    if (key) unit.apply(op.add(key, 1));
    response.end();
  });
  const server = createServer((request, response) => {
    const { pathname, query, database, id, amount } = argumentsOf(request);
    const handle = pathname === '/join' ? join : barrierHandler(new Barrier(database), async (accounts) => {
      await accounts.add(id, amount);
      if (query.get('refuse') === '1') throw new Refusal('it was told to refuse');
    }, { key: process.env.SERVICE_KEY ?? '' });
    handle(request, response);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}
