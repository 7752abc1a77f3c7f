// Runs the commands of test/e2e/conformance/README.md through the SDK's public interface.
import { createInterface } from 'node:readline';
import * as decree from 'decree';
import { define, RunHandle, serve } from 'decree/workflow';
import type { RowDataPacket } from 'mysql2';
import { listen } from './service.js';
import { billing, orders, orm, plain } from './stores.js';
import { workflows } from './workflows.js';

type Texts = 'do' | 'name' | 'prefix' | 'at' | 'key' | 'via' | 'amount' | 'event' | 'definition' | 'resource' | 'type' | 'input' | 'signal' | 'value' | 'isolation';
interface GivenOp { op: string; key: string; value?: string; delta?: string; min?: string; number?: string }
type Command = Partial<Record<Texts, string> & Record<'fail' | 'swallow' | 'hang', boolean> & { timeout_ms: number; id: number; ops: GivenOp[]; keys: string[]; urls: string[] }>;
type Reply = Record<string, unknown>;

const { op } = decree;
const client = new decree.Client({ endpoints: process.env.DECREE_ENDPOINTS?.split(',') });
const own = new Error('it was told to fail');
const print = (reply: Reply): void => { console.log(JSON.stringify(reply)); };

const kinds = {
  aborted: decree.AbortedError, unknown: decree.UnknownOutcomeError, check_failed: decree.CheckFailedError, conflict: decree.ConflictError,
  invalid: decree.InvalidError, unavailable: decree.UnavailableError, name_reused: decree.NameReusedError, not_found: decree.NotFoundError,
  wrong_state: decree.WrongStateError, snapshot_too_old: decree.SnapshotTooOldError, already_committed: decree.AlreadyCommittedError,
};

function kindsOf(error: unknown): string[] {
  if (error === own) return ['own'];
  const wrongResource = error instanceof decree.OutcomeError && error.result.cause === 'wrong_resource';
  return [...Object.entries(kinds).filter(([, kind]) => error instanceof kind).map(([name]) => name), ...(wrongResource ? ['wrong_resource'] : [])];
}

const shownRead = ({ key, found, bytes }: decree.Read): Reply => ({ key, found, value: bytes.toString('base64') });
const shown = ({ outcome, cause, replayed, at, response, reads }: decree.Result): Reply => ({ outcome, cause, replayed, at, response, reads: reads.map(shownRead) });

function opOf({ op: kind, key, value = '', delta, min, number }: GivenOp): decree.Op {
  const bytes = Buffer.from(value, 'base64');
  switch (kind) {
    case 'get': case 'scan': case 'delete': return op[kind](key);
    case 'put': return op.put(key, bytes);
    case 'add': return op.add(key, BigInt(delta ?? 0), { min: min ? BigInt(min) : undefined });
    case 'at_least': return op.checkAtLeast(key, BigInt(number ?? 0));
    case 'emit': return op.emit({ aggregatetype: 'test', aggregateid: key, type: 'test', payload: bytes.toString() });
    default: throw new Error(`${kind} is no operation`);
  }
}

async function collect(reads: AsyncIterable<decree.Read>): Promise<Reply> {
  const all = [];
  for await (const read of reads) all.push(shownRead(read));
  return { reads: all };
}

/** `seen` is for what the reply has after a failure too. */
async function run(command: Command, seen: Reply): Promise<Reply> {
  const { name = '', key = '', id = 0, prefix = '', fail } = command, amount = BigInt(command.amount ?? 0);
  const options = { timeoutMs: command.timeout_ms || undefined }, named = { ...options, name: name || undefined };
  switch (command.do) {
    case 'hello': return { vias: ['drivers', 'kysely'] };
    case 'execute': return shown(await client.execute((command.ops ?? []).map(opOf), named));
    case 'increment': return shown(await client.transact(async (tx) => {
      seen.runs = Number(seen.runs ?? 0) + 1;
      const values = [];
      for (const each of command.keys ?? []) {
        const value = BigInt((await tx.get(each)).value) + 1n;
        values.push(value);
        seen.torn ||= value !== values[0];
        tx.put(each, String(value));
      }
      tx.respond(String(values[0] ?? ''));
      if (fail) throw own;
    }, { ...named, isolation: command.isolation === 'snapshot' ? 'snapshot' : 'serializable' }));
    case 'snapshot': return { at: await client.takeSnapshot(options) };
    case 'scan': return command.at ? client.view((view) => collect(view.scan(prefix)), { ...options, at: command.at }) : collect(client.scan(prefix, options));
    case 'sum': return client.snapshot([orders, billing], async (view) => ({
      orders: (await view.in(orders).query<{ sum: string }>('SELECT sum(balance) FROM accounts')).rows[0]?.sum,
      billing: String((await view.in(billing).query<RowDataPacket[]>('SELECT sum(balance) AS sum FROM accounts'))[0][0]?.sum),
      reads: [shownRead(await view.get(key))],
    }), options);
    case 'transfer': return shown(await client.atomic(async (unit) => {
      seen.ran = true;
      const via = command.via === 'kysely' ? orm : plain, from = await unit.in(via.orders), to = await unit.in(via.billing);
      if (command.swallow) await to.insert(id).catch(() => undefined);
      await from.add(id, -amount);
      await to.add(id, amount);
      if (key) unit.apply(op.add(key, 1));
      if (command.event) await from.emit({ id: command.event, aggregatetype: 'test', aggregateid: String(id), type: 'test', payload: '{}' });
      unit.respond(String(id));
      if (command.hang) await new Promise(() => { print({ hanging: true }); });
      if (fail) throw own;
    }, named));
    case 'listen': return { url: await listen(client) };
    case 'span': return shown(await client.transaction(async (transaction) => {
      if (key) await transaction.prepare([op.add(key, 1)], options);
      for (const url of command.urls ?? []) {
        const response = await transaction.fetch(url, { method: 'POST' });
        await response.arrayBuffer();
        if (!response.ok) return; // the commit aborts
      }
      if (fail) throw own;
    }, named));
    case 'saga': return client.sagas.run(name, command.definition ?? '', options).then(({ state }) => ({ state }), (error: unknown) => {
      if (error instanceof decree.AbortedError) seen.state = 'compensated';
      throw error;
    });
    case 'consume':
      seen.duplicate = true;
      await new decree.Barrier(command.resource === 'billing' ? plain.billing : plain.orders).inbox('test').run({ id: command.event ?? '' }, (accounts) => {
        seen.duplicate = false;
        return accounts.add(id, amount);
      }, options);
      return {};
    case 'work': void serve(client, workflows(client)); return {};
    case 'start': await define<unknown>(command.type ?? '').start(client, name, decree.parseJson(command.input || 'null'), options); return {};
    case 'signal': await new RunHandle(client, name).signal(command.signal ?? '', decree.parseJson(command.value || 'null'), options); return {};
    case 'cancel': await new RunHandle(client, name).cancel('it was told to', options); return {};
    case 'result': return { value: decree.stringifyJson(await new RunHandle(client, name).result(options)) };
    default: throw new Error(`${String(command.do)} is no command`);
  }
}

for await (const text of createInterface({ input: process.stdin })) {
  const seen: Reply = {};
  const reply = await run(JSON.parse(text) as Command, seen).catch((error: unknown) => (
    { ...(error instanceof decree.OutcomeError && shown(error.result)), error: { kinds: kindsOf(error), message: String(error) } }));
  print({ ...seen, ...reply });
}
process.stdout.write('', () => process.exit());
