// The operations of a request. Keys are text; values are text or bytes.
import { InvalidError } from './errors.js';
import type { Event } from './event.js';
import type { Int64 } from './json.js';
import { encode } from './workflow/values.js';

/** One operation, in the API's own form. Make it with the functions of `op`. */
export type Op =
  | { get: { key: string } }
  | { scan: { prefix: string; after?: string; limit?: number } }
  | { put: { key: string; value?: string; binary_value?: string } }
  | { delete: { key: string } }
  | { add: { key: string; delta: string; min?: string; max?: string } }
  | { check: { key: string; [test: string]: string | boolean } }
  | { emit: Event }
  | { workflow: object };

export const writes = (each: Op): boolean => !('get' in each || 'scan' in each || 'check' in each);

function int64(n: Int64): string {
  if (typeof n === 'bigint' ? BigInt.asIntN(64, n) !== n : !Number.isSafeInteger(n)) {
    throw new InvalidError(`${n} is neither a safe integer nor a bigint of 64 bits`);
  }
  return n.toString();
}

const base64 = (bytes: Uint8Array): string => Buffer.from(bytes).toString('base64');

export const op = {
  get: (key: string): Op => ({ get: { key } }),
  /** Reads one page of the keys with a prefix. */
  scan: (prefix: string, page: { after?: string; limit?: number } = {}): Op => ({ scan: { prefix, ...page } }),
  put: (key: string, value: string | Uint8Array): Op => ({ put: typeof value === 'string' ? { key, value } : { key, binary_value: base64(value) } }),
  delete: (key: string): Op => ({ delete: { key } }),
  /** Changes an int64 that is stored as decimal text. A missing key counts as 0, and a result out of bounds aborts. */
  add: (key: string, delta: Int64, { min, max }: { min?: Int64 | undefined; max?: Int64 | undefined } = {}): Op => (
    { add: { key, delta: int64(delta), ...(min !== undefined && { min: int64(min) }), ...(max !== undefined && { max: int64(max) }) } }),
  checkExists: (key: string): Op => ({ check: { key, exists: true } }),
  checkMissing: (key: string): Op => ({ check: { key, exists: false } }),
  checkEquals: (key: string, value: string | Uint8Array): Op => (
    { check: typeof value === 'string' ? { key, equals: value } : { key, equals_binary: base64(value) } }),
  checkDiffers: (key: string, value: string): Op => ({ check: { key, differs: value } }),
  checkAtLeast: (key: string, n: Int64): Op => ({ check: { key, at_least: int64(n) } }),
  checkAtMost: (key: string, n: Int64): Op => ({ check: { key, at_most: int64(n) } }),
  checkAbove: (key: string, n: Int64): Op => ({ check: { key, above: int64(n) } }),
  checkBelow: (key: string, n: Int64): Op => ({ check: { key, below: int64(n) } }),
  /** Aborts if the key was written since a read gave this version. */
  checkVersion: (key: string, version: string): Op => ({ check: { key, version } }),
  /** Aborts if any key with the prefix has changed since a page gave this version. */
  checkScanVersion: (prefix: string, version: string): Op => ({ check: { key: prefix, scan_version: version } }),
  /** Puts an event in the shards' outbox. */
  emit: (event: Event): Op => ({ emit: event }),
  /** Sends a workflow's run a signal. */
  signal: (run: string, signal: string, value?: unknown): Op => (
    { workflow: { name: run, signal: { name: signal, value: encode("signal's value", value) } } }),
};
