// Stand-ins for a node and a database.
import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import type { TestContext } from 'node:test';
import { Client, type Database } from 'decree';

export const cluster = '0123456789abcdef';
export type Sent = Record<string, unknown>;

const proxied = new Set<unknown>();

/** Marks a body as one that no node has sent. */
export function fromProxy(body: object): object {
  proxied.add(body);
  return body;
}

export async function listen(t: TestContext, listener: RequestListener): Promise<string> {
  const server = createServer(listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => { server.close().closeAllConnections(); });
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** A client of one node, whose answers come from `answer`. With none, the connection is lost. */
export async function clientOf(t: TestContext, answer: (path: string, body: Sent) => [number, unknown] | undefined): Promise<Client> {
  const known: Record<string, [number, unknown]> = {
    '/v1/clock': [200, { cluster, now_ns: '9007199254740993' }],
    '/v1/resource?name=db': [200, { name: 'db', database: 'mysql', identity: 'i', role: '', roles: [] }],
  };
  const address = await listen(t, (request, response) => {
    void json(request).catch(() => ({})).then((body) => {
      const reply = known[request.url ?? ''] ?? answer(request.url ?? '', { ...body as Sent, cluster: request.headers['decree-cluster'] });
      if (reply) response.writeHead(reply[0], reply[0] === 504 || proxied.has(reply[1]) ? {} : { 'Decree-Refused': 'true' }).end(JSON.stringify(reply[1]));
      else response.destroy();
    });
  });
  return new Client({ endpoints: [address], timeoutMs: 5000 });
}

/** A MySQL database that logs its statements, and refuses the statement BAD. */
export function database(log: string[]): Database<(sql: string) => Promise<unknown>> {
  const query = (sql: string) => {
    log.push(sql);
    if (sql === 'BAD') return Promise.reject(Object.assign(new Error('duplicate'), { sqlState: '23000', errno: 1062 }));
    return Promise.resolve({ rows: [['i', '', 'role', 'server', '0', '']], affected: 0 });
  };
  return {
    resource: 'db', kind: 'mysql', pool: log,
    connect: () => Promise.resolve({ query, release: () => undefined, interrupt: () => undefined }),
    handle: (gate) => (sql) => gate.run(sql, (connection) => connection.query(sql)),
  };
}
