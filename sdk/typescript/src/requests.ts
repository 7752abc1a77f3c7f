// One-shot requests, and the outcomes of names.
import type { Cluster } from './cluster.js';
import { errorOf, NameReusedError, UnavailableError, UnknownOutcomeError, WrongStateError } from './errors.js';
import { type Op, writes } from './op.js';
import { conclude, type Result, resultOf } from './result.js';
import type { Scope } from './scope.js';
import { Failure } from './sql/failure.js';
import type * as wire from './wire.js';

export interface Request {
  operations: readonly Op[];
  name?: string;
  age_ns?: string;
  optimistic?: boolean;
  own_operations?: number;
  omit_reads?: boolean;
  binary_response?: string;
  at?: string;
  after?: string;
  snapshot?: boolean;
}

/** An idempotency key, which may be empty, and what the requests that share it must have in common. */
export interface Naming { name: string; fingerprint?: string | undefined }

export async function execute(cluster: Cluster, scope: Scope, request: Request): Promise<Result> {
  const changes = Boolean(request.name) || request.operations.some(writes);
  let body: object = request;
  if (changes) {
    const now = await cluster.now(scope);
    body = { age_ns: now.toString(), ...request, request_id: cluster.requestId(scope, now) };
  }
  const result = conclude(await cluster.call(scope, { path: '/v1/txn', body, mark: 'outcome', changes, timed: true }, request.name), request.name);
  if (request.at !== undefined && result.at !== request.at) throw new WrongStateError('the node has not read from the snapshot; it may run the first release');
  return result;
}

export function lookUp(cluster: Cluster, scope: Scope, query: Naming | { transaction: string }): Promise<wire.Answer> {
  return cluster.call(scope, { path: '/v1/outcome', query: { ...query }, mark: 'outcome' });
}

export function abort(cluster: Cluster, scope: Scope, body: object, name = ''): Promise<wire.Answer> {
  return cluster.call(scope, { path: '/v1/abort', body, mark: 'outcome', changes: true }, name);
}

/** A name's outcome as a later request hears it, if it has one. A function must not run if this throws. */
export async function consumed(cluster: Cluster, scope: Scope, naming: Naming): Promise<Result | undefined> {
  if (naming.name === '') return undefined;
  const answer = await lookUp(cluster, scope, naming);
  return answer.outcome === 'unknown' ? undefined : conclude({ ...answer, replayed: true }, naming.name);
}

/**
 * Reports work that ended before it was sent to be committed, by a Failure or by an error of the caller's own.
 * Under a name it may have tripped over its own earlier commit, and only the cluster can say "aborted".
 */
export async function failed(cluster: Cluster, scope: Scope, naming: Naming, why: unknown): Promise<Result> {
  const { name } = naming;
  if (name === '') throw why instanceof Failure ? why.as('aborted') : why;
  if (why instanceof Failure && why.inWork()) {
    const answer = await abort(cluster, scope, { ...naming, cause: why.kind, reason: why.message }, name).catch((error: unknown) => {
      throw error instanceof UnavailableError || error instanceof UnknownOutcomeError ? why.as('unknown', name) : error;
    });
    return conclude(answer, name, why.cause);
  }
  const earlier = await lookUp(cluster, scope, naming).catch((error: unknown) => {
    if (error instanceof NameReusedError) throw error;
  });
  if (earlier && earlier.outcome !== 'unknown') return conclude({ ...earlier, replayed: true }, name);
  throw why instanceof Failure ? why.as('unknown', name) : why;
}

/** The error of a wait that ends before its saga or run has. */
export function stillUnknown(name: string, reason: string, cause?: unknown): Error {
  return errorOf(resultOf({ outcome: 'unknown', reason }, name), cause);
}
