// Takes part in a transaction that is open.
import { randomUUID } from 'node:crypto';
import { Receipts } from './carry.js';
import { type Cluster, finishMs } from './cluster.js';
import { AbortedError, AlreadyCommittedError, ignore, InvalidError, OutcomeError, WrongResourceError } from './errors.js';
import { parseJson, stringifyJson } from './json.js';
import { type Op, op } from './op.js';
import { abort } from './requests.js';
import { conclude, type Page, type Read, readOf } from './result.js';
import { type CallOptions, type Scope, within } from './scope.js';
import { Failure } from './sql/failure.js';
import { type Unit, Work } from './sql/work.js';
import { attemptOf } from './sql/xa.js';
import type * as wire from './wire.js';

/** What one part has staged and read. It commits only if the owner includes the receipt. */
export interface Prepared { receipt: string; shards: string[]; reads: Read[]; pages: Page[] }

/** Work at a service that offers Try, Confirm and Cancel, by their URLs. The payload is the body of all three. */
export interface Reservation { try: string; confirm: string; cancel: string; payload?: unknown }
export interface Reserved { receipt: string; result: unknown }

/** A unit within an open transaction. */
export interface JoinedUnit extends Unit {
  /** The transaction's id. */
  readonly transaction: string;
  /** Calls a further service within the transaction, as `Transaction.fetch` does. Its receipts go back with this unit's. */
  readonly fetch: typeof fetch;
}

export function throwEnded(answer: wire.Answer, driverError?: unknown): never {
  conclude(answer, '', driverError);
  throw new AlreadyCommittedError('already committed');
}

export async function prepare(cluster: Cluster, scope: Scope, transaction: string, operations: readonly Op[], branches: wire.Vote[] = []): Promise<Prepared> {
  const body = { transaction, operations, branches, nonce: randomUUID() };
  const answer = await cluster.call<wire.Prepared>(scope, { path: '/v1/prepare', body, mark: 'receipt', changes: true, timed: true });
  if (answer.ended) throwEnded(answer.ended);
  return { receipt: answer.receipt, shards: answer.shards, reads: answer.reads.map(readOf), pages: answer.pages };
}

export async function reserve(cluster: Cluster, options: CallOptions, transaction: string, { payload, ...urls }: Reservation): Promise<Reserved> {
  const body = { transaction, ...urls, payload: payload === undefined ? '' : stringifyJson(payload), nonce: randomUUID() };
  const answer = await cluster.ask<wire.Ending & { receipt: string; result: string }>(options, { path: '/v1/try', body, mark: 'receipt', changes: true, timed: true });
  if (answer.ended) throwEnded(answer.ended);
  return { receipt: answer.receipt, result: parseJson(answer.result || 'null') };
}

/** A transaction's id is its coordinator, expiry, nonce and age. */
function attemptIn(transaction: string): string {
  const [, coordinator, expires, nonce] = /^(\d{1,9})-([0-7]?[0-9a-f]{1,15})-([0-9a-f]{24})\.[0-9a-f]+$/.exec(transaction) ?? [];
  if (!coordinator || !expires || !nonce) throw new InvalidError('the transaction id is not one that begin returned');
  return attemptOf(BigInt(`0x${expires}`), Buffer.from(nonce, 'hex'), Number(coordinator));
}

export async function join(cluster: Cluster, scope: Scope, transaction: string, fn: (unit: JoinedUnit) => unknown): Promise<Prepared> {
  const work = new Work(cluster, scope, attemptIn(transaction));
  const further = new Receipts(transaction);
  const unit: JoinedUnit = {
    ...work.unit, transaction,
    fetch: async (input, init) => { work.checkOpen(); return further.fetch(fetch, input, { signal: work.scope.signal, ...init }); },
  };
  let votes: wire.Vote[];
  try {
    await cluster.now(scope);
    await work.run(async () => {
      await fn(unit);
      await further.settled();
      if (further.missing) throw further.missing.error;
    });
    votes = await work.prepare();
  } catch (error) {
    await work.end('roll_back');
    return refuse(cluster, transaction, error);
  }
  const idle = votes.length + work.operations.length === 0; // a receipt has to stand for something, so it reads a key that nobody writes
  try {
    const prepared = await prepare(cluster, scope, transaction, idle ? [op.get(transaction)] : work.operations, votes);
    await work.end('wait');
    return { ...prepared, ...(idle && { reads: [], shards: [] }), receipt: [prepared.receipt, ...further.all].join(',') };
  } catch (error) {
    if (error instanceof WrongResourceError) cluster.resources.clear();
    // After an abort the branches are rolled back here: the cluster may not know their database.
    await work.end(error instanceof AbortedError ? 'roll_back' : 'wait', error instanceof OutcomeError ? error.result.cause : undefined);
    if (error instanceof AbortedError || error instanceof AlreadyCommittedError) throw error;
    return refuse(cluster, transaction, error);
  }
}

/** Aborts the transaction for a part that has failed, even if that was for want of time. */
async function refuse(cluster: Cluster, transaction: string, why: unknown): Promise<never> {
  const request = why instanceof Failure
    ? { transaction, reason: why.message, cause: why.kind === 'refused' && !why.inWork() ? 'unavailable' : why.kind } // "refused" would consume the name
    : { transaction, reason: 'a process that took part failed' };
  const answer = await within(undefined, finishMs, (scope) => abort(cluster, scope, request)).catch(ignore);
  if (!(why instanceof Failure)) throw why;
  if (!answer) throw why.as('unknown');
  // The log may hold a cause that leaves the name free.
  throwEnded(answer.outcome === 'aborted' && answer.reason === why.message ? { ...answer, cause: why.kind } : answer, why.cause);
}
