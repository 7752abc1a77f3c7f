import type { Cause, Result } from './result.js';

/** The base of the SDK's errors. Any that is not an {@link OutcomeError} means that nothing changed. */
export class DecreeError extends Error {
  override readonly name: string = this.constructor.name;
}

const checkCauses: readonly Cause[] = ['check_failed', 'out_of_bounds', 'not_a_number', 'overflow'];

/** An outcome other than committed. Its `cause` is the database driver's error, if one led to it. */
export class OutcomeError extends DecreeError {
  constructor(readonly result: Result, cause?: unknown) {
    super(`${result.outcome}: ${result.reason}`, cause === undefined ? undefined : { cause });
  }
}

/** The request may have committed, or may yet. Send it again under the same name. */
export class UnknownOutcomeError extends OutcomeError {}
/** The request has not committed, and never will. */
export class AbortedError extends OutcomeError {}
/** A check, a count of rows or the bounds of an add did not hold. */
export class CheckFailedError extends AbortedError {}
/** Other transactions were in the way. It is worth trying again. */
export class ConflictError extends AbortedError {}
/** A group has reached its quota, or is short of disk. */
export class FullError extends AbortedError {}
/** The cluster does not know a resource, or knows another database under its name. */
export class WrongResourceError extends AbortedError {}

/** The request is malformed, or past a limit. */
export class InvalidError extends DecreeError {}
/** No node took the request. */
export class UnavailableError extends DecreeError {}
/** The token is missing, unknown or too weak. */
export class DeniedError extends DecreeError {}
/** The name belongs to another request. */
export class NameReusedError extends DecreeError {}
/** No run, saga or resource has the name. */
export class NotFoundError extends DecreeError {}
/** The snapshot is past the cluster's retention. */
export class SnapshotTooOldError extends DecreeError {}
/** The request does not fit what it is about as that stands. */
export class WrongStateError extends DecreeError {}
/** A begin, prepare or abort came after the commit of that name or transaction. */
export class AlreadyCommittedError extends DecreeError {}

export function errorOf(result: Result, cause?: unknown): OutcomeError {
  if (result.outcome !== 'aborted') return new UnknownOutcomeError(result, cause);
  if (checkCauses.includes(result.cause)) return new CheckFailedError(result, cause);
  if (result.cause === 'conflict' || result.cause === 'stale_read') return new ConflictError(result, cause);
  if (result.cause === 'quota') return new FullError(result, cause);
  if (result.cause === 'wrong_resource') return new WrongResourceError(result, cause);
  return new AbortedError(result, cause);
}

export function messageOf(error: unknown): string {
  if (error instanceof AggregateError && error.message === '') return error.errors.map(messageOf).join('; ');
  try {
    return error instanceof Error ? error.message || error.name : String(error);
  } catch {
    return 'a value with no text was thrown';
  }
}

/** An error, and all that it wraps. */
export function chainOf(error: unknown): unknown[] {
  const chain = new Set([error]);
  for (const each of chain) {
    if (each instanceof Error && each.cause !== undefined) chain.add(each.cause);
    if (each instanceof AggregateError) for (const inner of each.errors) chain.add(inner);
  }
  return [...chain];
}

/** For a promise whose failure is reported elsewhere, or does not matter. */
export function ignore(): undefined {
  return undefined;
}

/** Keeps a rejection that the SDK has noted from ending the process if the caller does not await it. */
export function noted<T>(promise: Promise<T>): Promise<T> {
  promise.catch(ignore);
  return promise;
}
