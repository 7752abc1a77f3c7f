// Tells a node's own answer from whatever else may come over its address.
import type { Reply } from './endpoint.js';
import { type DecreeError, DeniedError, InvalidError, messageOf, NameReusedError, NotFoundError, SnapshotTooOldError, UnavailableError, WrongStateError } from './errors.js';
import { parseJson } from './json.js';
import { cut, line } from './text.js';

export interface Refusal {
  /** Set if no other node would take the refusal back. */
  final?: new (message: string) => DecreeError;
  /** What the node objects to may be the work of an earlier send, and no other node would tell. */
  settled?: true;
}

/** By gRPC's code, the errors after which a send has changed nothing. */
const refusals: Partial<Record<number, Refusal>> = {
  3: { final: InvalidError },
  5: { final: NotFoundError, settled: true },
  6: { final: NameReusedError },
  7: { final: DeniedError },
  8: { final: UnavailableError },
  9: { final: WrongStateError, settled: true },
  10: { final: UnavailableError, settled: true },
  11: { final: SnapshotTooOldError },
  14: {},
  16: { final: DeniedError },
};

export type Reading = { answer: object } | { why: string; refusal?: Refusal; arrived: boolean };

function objectIn(text: string, parse: (text: string) => unknown): Record<string, unknown> | undefined {
  try {
    const value = parse(text);
    return typeof value === 'object' && value !== null && !Array.isArray(value) ? value as Record<string, unknown> : undefined;
  } catch {
    return undefined;
  }
}

/** An answer has the field `mark`, if one is given. Only a document holds 64-bit numbers that are not strings. */
export function read(reply: Reply, mark: string | undefined, document: boolean): Reading {
  if (reply.status === undefined) {
    const why = messageOf(reply.error);
    if (why.includes('ECONNREFUSED')) return { why: 'connection refused; is a node listening there?', arrived: reply.connected };
    return { why: /Parse Error|SSL routines/.test(why) ? `${line(why)}; is that a node's --http port, and does it want TLS?` : why, arrived: reply.connected };
  }
  const body = objectIn(reply.text, document ? parseJson : JSON.parse);
  if (reply.status === 200 && body && (mark === undefined || mark in body)) return { answer: body };
  if (typeof body?.code === 'number' && typeof body.message === 'string') {
    const refusal = refusals[body.code];
    return { why: body.message, arrived: true, ...(reply.refused && refusal && { refusal }) };
  }
  return { why: `status ${reply.status}, which is not a node's answer: ${cut(line(reply.text), 120)}`, arrived: true };
}
