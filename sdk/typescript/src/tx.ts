import { setImmediate } from 'node:timers/promises';
import { errorOf, ignore, InvalidError, noted } from './errors.js';
import type { Int64 } from './json.js';
import { type Op, op } from './op.js';
import type { Reader } from './reader.js';
import { bytesOf, first, type Read, responseOf, type Result, resultOf } from './result.js';
import { quote } from './text.js';

/** One run of a `transact` function. It reads from one snapshot, keeps its writes until the commit, and sees them itself. */
export interface Tx {
  /** The timestamp of the snapshot. It is empty before the first read. */
  readonly at: string;
  get(key: string): Promise<Read>;
  /** Reads several keys in one round trip. */
  getAll<const Keys extends readonly string[]>(keys: Keys): Promise<{ -readonly [K in keyof Keys]: Read }>;
  /** Reads all keys with a prefix, in byte order. */
  scan(prefix: string): Promise<Read[]>;
  put(key: string, value: string | Uint8Array): void;
  delete(key: string): void;
  /** Reads nothing, and so conflicts less than a get and a put. */
  add(key: string, delta: Int64, bounds?: { min?: Int64; max?: Int64 }): void;
  /** Adds writes, events and checks to the commit. */
  apply(...operations: Op[]): void;
  /** Sets the result's response, which every later call under the same name gets too. */
  respond(response: string | Uint8Array): void;
}

type Write = Extract<Op, { put: unknown } | { delete: unknown } | { add: unknown }>;

const keyOf = (write: Write): string => ('put' in write ? write.put : 'add' in write ? write.add : write.delete).key;
const isInt64 = (n: bigint): boolean => BigInt.asIntN(64, n) === n;

export class TxRun implements Tx {
  readonly pending: Op[] = [];
  response: Buffer = Buffer.alloc(0);
  /** The first failure, which the function cannot hide. */
  failure: Error | undefined;
  /** What the commit would say of the adds that the function has read. */
  readonly badAdds = new Set<unknown>();
  readonly #reads = new Map<string, Read>();
  readonly #scanned = new Set<string>();
  readonly #writes = new Map<string, readonly Write[]>();
  #queue: Promise<unknown> = Promise.resolve();
  #unanswered = 0;
  #over = false;

  constructor(readonly reader: Reader) {}

  get at(): string { return this.reader.at; }

  async get(key: string): Promise<Read> { return (await this.getAll([key]))[0]; }

  getAll<const Keys extends readonly string[]>(keys: Keys): Promise<{ -readonly [K in keyof Keys]: Read }> {
    const writes = new Map(keys.map((key) => [key, this.#writes.get(key) ?? []]));
    return this.#inTurn(async () => {
      // A key that is put or deleted needs no read, which could only conflict.
      const gets = [...writes].filter(([key, [write]]) => !this.#reads.has(key) && (!write || 'add' in write)).map(([key]) => op.get(key));
      for (const read of gets.length > 0 ? (await this.#fetch(gets)).reads : []) {
        this.#reads.set(read.key, read);
        this.reader.validations.push(op.checkVersion(read.key, read.version));
      }
      return keys.map((key) => this.#overlay(key, this.#reads.get(key), writes.get(key))) as { -readonly [K in keyof Keys]: Read };
    });
  }

  scan(prefix: string): Promise<Read[]> {
    const writes = new Map([...this.#writes].filter(([key]) => key.startsWith(prefix)));
    return this.#inTurn(async () => {
      const found = new Map<string, Read>();
      let after = '';
      do {
        const { reads, pages } = await this.#fetch([op.scan(prefix, { after })]);
        // If nothing has changed since the first page, all later ones agree with it.
        if (!this.#scanned.has(prefix)) this.reader.validations.push(op.checkScanVersion(prefix, first(pages).version));
        this.#scanned.add(prefix);
        for (const read of reads) found.set(read.key, read);
        after = first(pages).next;
      } while (after !== '');
      return [...new Set([...found.keys(), ...writes.keys()])].map((key) => ({ key, order: Buffer.from(key) }))
        .sort((a, b) => a.order.compare(b.order)).map(({ key }) => this.#overlay(key, found.get(key), writes.get(key))).filter((read) => read.found);
    });
  }

  put(key: string, value: string | Uint8Array): void { this.apply(op.put(key, value)); }
  delete(key: string): void { this.apply(op.delete(key)); }
  add(key: string, delta: Int64, bounds?: { min?: Int64; max?: Int64 }): void { this.apply(op.add(key, delta, bounds)); }

  apply(...operations: Op[]): void {
    this.#checkOpen();
    for (const each of operations) {
      if ('get' in each || 'scan' in each) throw this.failure ??= new InvalidError('apply takes writes and checks; read with get or scan');
      this.pending.push(each);
      if ('add' in each) this.#writes.set(each.add.key, [...this.#writes.get(each.add.key) ?? [], each]);
      else if ('put' in each || 'delete' in each) this.#writes.set(keyOf(each), [each]);
    }
  }

  respond(response: string | Uint8Array): void {
    this.#checkOpen();
    this.response = responseOf(response);
  }

  /** Waits for the reads that the function has not, and takes no more. */
  async close(): Promise<void> {
    this.#over = true;
    if (this.#unanswered === 0) return;
    await this.#queue;
    await setImmediate(); // a write that has waited for one of them shows by now
  }

  /** What has to hold at the commit. */
  checks(): Op[] {
    if (this.reader.isolation === 'serializable') return this.reader.validations;
    const hasRead = (key: string): boolean => this.#reads.has(key) || [...this.#scanned].some((prefix) => key.startsWith(prefix));
    return [...this.#writes].filter(([key, writes]) => this.at !== '' && (!('add' in first(writes)) || hasRead(key))) // other adds commute
      .map(([key]) => op.checkVersion(key, this.at));
  }

  /** A write that comes after the function's end would be missing from the commit, so it stops one that is not yet sent. */
  #checkOpen(): void {
    if (this.#over) throw this.failure ??= new InvalidError('the transaction is used after its function has returned; is an await missing?');
  }

  /** Reads go one at a time, since each may move the snapshot and must then validate all before it. */
  #inTurn<T>(read: () => Promise<T>): Promise<T> {
    const turn = this.#queue.then(read);
    this.#unanswered++;
    this.#queue = turn.catch(ignore).then(() => this.#unanswered--);
    return noted(turn);
  }

  #fetch(operations: Op[]): Promise<Result> {
    return this.reader.fetch(operations).catch((error: unknown) => {
      this.failure ??= error as Error;
      throw error;
    });
  }

  /** Applies the pending writes to a key as it is committed. */
  #overlay(key: string, committed: Read | undefined, writes: readonly Write[] = []): Read {
    if (committed && writes.length === 0) return { ...committed, operation: 0 };
    let bytes = committed?.found ? committed.bytes : undefined;
    for (const write of writes) {
      if ('add' in write) bytes = this.#added(write.add, bytes?.toString() ?? '0');
      else bytes = 'put' in write ? bytesOf(write.put.value, write.put.binary_value) : undefined;
    }
    return { key, found: bytes !== undefined, value: bytes?.toString() ?? '', bytes: bytes ?? Buffer.alloc(0), version: '', operation: 0 };
  }

  #added({ key, delta }: { key: string; delta: string }, value: string): Buffer {
    const sum = /^[+-]?\d+$/.test(value) && isInt64(BigInt(value)) ? BigInt(value) + BigInt(delta) : undefined;
    if (sum !== undefined && isInt64(sum)) return Buffer.from(sum.toString());
    const [cause, why] = sum === undefined ? ['not_a_number', 'it is no number'] as const : ['overflow', 'it would overflow'] as const;
    const refusal = errorOf(resultOf({ outcome: 'aborted', cause, reason: `cannot add ${delta} to ${quote(key)}: ${why}` }));
    this.badAdds.add(refusal);
    throw refusal;
  }
}
