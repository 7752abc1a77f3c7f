// Commits one process's work in SQL databases and on the shards.
import { createHash } from 'node:crypto';
import { type Cluster, renewMs } from './cluster.js';
import { DecreeError, InvalidError, OutcomeError } from './errors.js';
import { op } from './op.js';
import { consumed, failed, type Naming } from './requests.js';
import { conclude, responded, type Result, resultOf, storing, withoutFiller } from './result.js';
import type { CallOptions, Scope } from './scope.js';
import { type Unit, Work } from './sql/work.js';
import { attemptOf } from './sql/xa.js';
import { optionalName } from './text.js';
import type * as wire from './wire.js';

export interface AtomicOptions extends CallOptions {
  /** An idempotency key. If it is consumed, the function does not run. Overlapping calls may both run it, so return values through `respond`. */
  name?: string | undefined;
  /** Describes the work. The same name with another body is a NameReusedError. */
  body?: string | Uint8Array | undefined;
}

/** Leaves time to log a lease within the second that recovery waits for a prepared branch's vote. */
const leaseAfterMs = 400;

export async function atomic(cluster: Cluster, scope: Scope, fn: (unit: Unit) => unknown, options: AtomicOptions): Promise<Result> {
  const name = optionalName(options.name);
  const fingerprint = name !== '' && options.body?.length ? createHash('sha256').update(options.body).digest().toString('base64', 0, 16) : undefined;
  const naming = { name, fingerprint };
  const now = await cluster.now(scope);
  const earlier = await consumed(cluster, scope, naming);
  if (earlier) return earlier;
  const id = cluster.requestId(scope, now);
  const work = new Work(cluster, scope, attemptOf(BigInt(id.expires_ns), Buffer.from(id.nonce, 'base64'), 0));
  const unnamed = (): boolean => name === '' && work.operations.length === 0;
  let votes: wire.Vote[] | undefined;
  try {
    await work.run(() => fn(work.unit));
    if (!unnamed() || work.branches.length > 1) votes = await prepare(work, scope, id);
  } catch (error) {
    await work.end('roll_back');
    return failed(cluster, scope, naming, error);
  }
  if (votes) return responded(await commit(work, scope, naming, { request_id: id, age_ns: now.toString(), branches: votes }), work.response);
  try {
    await work.branches[0]?.commitAlone();
  } finally {
    await work.end('roll_back');
  }
  return responded(resultOf({ outcome: 'committed' }), work.response);
}

/** A slow branch must not get the prepared ones taken for orphans. The lease lasts until the votes are in. */
async function prepare(work: Work, scope: Scope, id: wire.RequestId): Promise<wire.Vote[]> {
  const keepLease = async (): Promise<void> => {
    do {
      const over = await work.cluster.call<wire.Ending>(scope, { path: '/v1/renew', body: { request_id: id } })
        .then(({ ended }) => ended !== undefined, (error: unknown) => error instanceof InvalidError);
      if (over) return; // the commit finds out
    } while (await scope.pause(renewMs));
  };
  const slow = setTimeout(() => { void keepLease(); }, leaseAfterMs);
  return work.prepare().finally(() => { clearTimeout(slow); });
}

async function commit(work: Work, scope: Scope, naming: Naming, attempt: { request_id: wire.RequestId; age_ns: string; branches: wire.Vote[] }): Promise<Result> {
  const idle = attempt.branches.length + work.operations.length === 0; // the name has to be consumed, and a request cannot be empty
  const operations = idle ? [op.get(naming.name)] : work.operations;
  // As optimistic, it is known by its fingerprint, and not by operations that the function may choose anew.
  const body = { ...naming, ...attempt, ...storing(naming.name, work.response), operations, optimistic: true, own_operations: operations.length, omit_reads: idle };
  let answer: wire.Answer;
  try {
    answer = await work.cluster.call(scope, { path: '/v1/txn', body, mark: 'outcome', changes: true, timed: true }, naming.name);
  } catch (error) {
    // Once the votes may have arrived, only the cluster can roll the branches back.
    const unsent = error instanceof DecreeError && !(error instanceof OutcomeError);
    await work.end(unsent ? 'roll_back' : 'wait');
    throw error;
  }
  await work.end(answer.verdict ?? 'wait', answer.cause);
  if (answer.cause === 'wrong_resource') work.cluster.resources.clear();
  const result = conclude(answer, naming.name);
  if (answer.verdict === 'commit' && work.unfinished) {
    result.unfinished = `0-${BigInt(attempt.request_id.expires_ns).toString(16)}-${Buffer.from(attempt.request_id.nonce, 'base64').toString('hex')}`;
  }
  return idle ? withoutFiller(result) : result;
}
