// Runs a function until its reads validate.
import type { Cluster } from './cluster.js';
import { ConflictError, errorOf, InvalidError, OutcomeError, UnavailableError } from './errors.js';
import { Locks } from './locks.js';
import { op } from './op.js';
import { type Isolation, Reader } from './reader.js';
import { consumed, execute, failed } from './requests.js';
import { responded, type Result, resultOf, storing, withoutFiller } from './result.js';
import { backoff, type CallOptions, type Scope } from './scope.js';
import { Failure } from './sql/failure.js';
import { optionalName } from './text.js';
import { type Tx, TxRun } from './tx.js';

export interface TransactOptions extends CallOptions {
  /** An idempotency key. If it is consumed, the function does not run, and the result is the earlier one. */
  name?: string | undefined;
  isolation?: Isolation | undefined;
}

/** A function takes locks after so many conflicts, or once they have cost this share of its time. */
const optimisticRuns = 3, optimisticShare = 1 / 8;

export async function transact(cluster: Cluster, scope: Scope, fn: (tx: Tx) => unknown, options: TransactOptions): Promise<Result> {
  const name = optionalName(options.name), isolation = options.isolation ?? 'serializable';
  if (!['serializable', 'snapshot'].includes(isolation)) throw new InvalidError(`${isolation} is no isolation`);
  const age = await cluster.now(scope);
  const earlier = await consumed(cluster, scope, { name });
  if (earlier) return earlier;
  const impatient = scope.leftMs * (1 - optimisticShare);
  let conflict: ConflictError | undefined, locks: Locks | undefined;
  try {
    for (let run = 1; !conflict || !scope.ended(); run++) {
      const tx = new TxRun(new Reader(cluster, scope, isolation, age, locks));
      try {
        const end = await runOnce(tx, name, fn);
        if (!(end instanceof ConflictError)) return responded(end, tx.response);
        conflict = end;
      } catch (error) {
        if (!conflict || !scope.ended() || !(error instanceof UnavailableError)) throw error;
      } finally {
        tx.reader.close();
      }
      if (!locks && tx.at !== '' && (run >= optimisticRuns || scope.leftMs < impatient)) locks = new Locks(cluster, scope, age);
      else await scope.pause(backoff(run - 1, 1, 64, 1));
      await locks?.begin(tx.checks());
    }
  } finally {
    await locks?.release();
  }
  throw name === '' ? conflict : errorOf({ ...conflict.result, outcome: 'unknown', name }); // another run under the name may yet commit
}

/** Commits one run, or validates it if it failed or wrote nothing. It returns a conflict only if that is on record, or changed nothing. */
async function runOnce(tx: TxRun, name: string, fn: (tx: Tx) => unknown): Promise<Result | ConflictError> {
  const { reader } = tx, { cluster, scope } = reader;
  // An abort short of the commit is not yet the name's.
  const end = async (error: unknown): Promise<Result | ConflictError> => {
    if (error instanceof ConflictError) return error;
    if (name === '' || !(error instanceof OutcomeError)) throw error;
    return failed(cluster, scope, { name }, new Failure(error.result.cause, error.result.reason));
  };
  let own: { error: unknown } | undefined;
  try {
    await fn(tx);
  } catch (error) {
    own = { error };
  }
  await tx.close();
  if (tx.failure ?? reader.conflict) return end(tx.failure ?? reader.conflict);
  if (!own && (name !== '' || tx.pending.length > 0)) return commit(tx, name);
  let result = resultOf({ outcome: 'committed' });
  try {
    if (reader.needsValidation) result = await execute(cluster, scope, reader.request(tx.checks(), []));
  } catch (error) {
    return end(error);
  }
  if (!own) return { ...result, at: tx.at };
  return tx.badAdds.has(own.error) ? end(own.error) : failed(cluster, scope, { name }, own.error);
}

async function commit(tx: TxRun, name: string): Promise<Result | ConflictError> {
  const checks = tx.checks();
  const idle = checks.length + tx.pending.length === 0; // the name has to be consumed, and a request cannot be empty
  const request = { ...tx.reader.request(checks, idle ? [op.get(name)] : tx.pending), name, omit_reads: idle, ...storing(name, tx.response) };
  try {
    const result = await execute(tx.reader.cluster, tx.reader.scope, request);
    return idle ? withoutFiller(result) : result;
  } catch (error) {
    if (error instanceof ConflictError) return error;
    throw error;
  }
}
