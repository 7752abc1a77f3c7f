import { errorOf, InvalidError } from './errors.js';
import type * as wire from './wire.js';

export type Outcome = 'committed' | 'aborted' | 'unknown';

/** Why an outcome is not committed. api/decree.proto explains each. */
export type Cause = 'none' | 'check_failed' | 'out_of_bounds' | 'not_a_number' | 'overflow' | 'too_large' | 'quota' | 'stale_read' | 'conflict'
  | 'unavailable' | 'timed_out' | 'abandoned' | 'cancelled' | 'no_record' | 'name_reused' | 'refused' | 'wrong_resource' | 'fenced' | 'no_run';

/** A key as a request found it. */
export interface Read {
  key: string;
  found: boolean;
  /** The value as UTF-8 text. It is empty if the key is missing. */
  value: string;
  /** The value exactly. */
  bytes: Buffer;
  /** For `checkVersion`. */
  version: string;
  /** The get or scan that read it, from 1. */
  operation: number;
}

/** The keys of one scan. If `next` is not empty, more follow after that key. */
export interface Page { operation: number; version: string; next: string }

/** One try under a name that is still free. */
export interface Attempt { transaction: string; open: boolean; cause: Cause; reason: string }

/** A request's outcome, and what it read. One that is not committed comes in an `OutcomeError`. */
export interface Result {
  outcome: Outcome;
  name: string;
  cause: Cause;
  reason: string;
  /** The operation at fault, from 1, or 0. */
  operation: number;
  /** An earlier send decided the outcome. Under a name, the reads and the response are that send's; without one there are none. */
  replayed: boolean;
  shards: string[];
  reads: Read[];
  pages: Page[];
  /** A replay lacks its reads, since they were more than a name keeps. */
  readsDropped: boolean;
  /** What the function that committed has passed to `respond`, as text and exactly. */
  response: string;
  responseBytes: Buffer;
  /** From `atomic`, if a database may not show the commit yet. To wait for that, pass it to `Client.finish`. */
  unfinished?: string;
  latestAttempt?: Attempt;
  /** The timestamp of the commit, or of the snapshot that was read. */
  at: string;
  /** From a snapshot: something that was read has changed since. */
  outdated: boolean;
}

export function bytesOf(text: string | undefined, base64: string | undefined): Buffer {
  return base64 === undefined ? Buffer.from(text ?? '') : Buffer.from(base64, 'base64');
}

export function readOf({ key, found, value, binary_value, version, operation }: wire.Read): Read {
  const bytes = bytesOf(value, binary_value);
  return { key, found, value: value ?? bytes.toString(), bytes, version, operation };
}

export function resultOf(answer: wire.Answer, name = ''): Result {
  const response = bytesOf(answer.response, answer.binary_response);
  return {
    outcome: answer.outcome, name: answer.name || name, cause: answer.cause ?? 'none', reason: answer.reason ?? '',
    operation: answer.operation ?? 0, replayed: answer.replayed ?? false, shards: answer.shards ?? [],
    reads: (answer.reads ?? []).map(readOf), pages: answer.pages ?? [], readsDropped: answer.reads_dropped ?? false,
    response: response.toString(), responseBytes: response, at: answer.at ?? '', outdated: answer.outdated ?? false,
    ...(answer.latest_attempt && { latestAttempt: answer.latest_attempt }),
  };
}

/** Throws unless the answer is a commit. The driver's error belongs only to an outcome that this send has decided. */
export function conclude(answer: wire.Answer, name = '', driverError?: unknown): Result {
  const result = resultOf(answer, name);
  if (result.outcome !== 'committed') throw errorOf(result, result.replayed ? undefined : driverError);
  return result;
}

export function responseOf(response: string | Uint8Array): Buffer {
  const limit = 64 << 10;
  const bytes = Buffer.from(response);
  if (bytes.length > limit) throw new InvalidError(`the response has ${bytes.length} bytes; the limit is ${limit}`);
  return bytes;
}

/** The field that has a named request store a response. */
export function storing(name: string, response: Buffer): { binary_response?: string } {
  return name !== '' && response.length > 0 ? { binary_response: response.toString('base64') } : {};
}

/** Gives a function's own commit its response, which only a name has stored. */
export function responded(result: Result, response: Buffer): Result {
  return result.replayed && result.name !== '' ? result : { ...result, response: response.toString(), responseBytes: response };
}

/** Hides the read that stood in for empty work. A replay's reads are another call's, and stay. */
export function withoutFiller(result: Result): Result {
  return { ...result, shards: [], reads: result.replayed ? result.reads : [] };
}

/** The first of a list that the protocol never leaves empty. */
export function first<T>(list: readonly T[]): T {
  if (list[0] === undefined) throw new Error('the node has left a read out of its answer');
  return list[0];
}
