import { chainOf, CheckFailedError, messageOf } from '../errors.js';
import { line, maxNameBytes } from '../text.js';
import type { FailureKind } from './protocol.js';

/** Histories have these texts among an error's causes, in every language. */
export const failureTexts: Partial<Record<FailureKind, string>> = {
  cancelled: 'the run or its branch was cancelled', timed_out: 'no signal came in time', refused: 'the step was refused',
};

/** What a step, a sleep, a signal or a child fails with. A replay has only the history, so it has the texts of the step's errors and not those themselves. */
export class WorkflowError extends Error {
  override readonly name = 'WorkflowError';

  constructor(readonly step: string, reason: string, readonly failure: FailureKind, readonly causes: readonly string[] = []) {
    super(step ? `${step}: ${reason}` : reason);
  }

  /** The run or the branch is cancelled. Throw the error on. */
  get cancelled(): boolean { return this.#has('cancelled'); }
  /** No signal came in time. */
  get timedOut(): boolean { return this.#has('timed_out'); }
  /** A step was refused, or a child was compensated. */
  get refused(): boolean { return this.#has('refused'); }

  /** Whether the step's error, or one that it wrapped, had this message. */
  causedBy(message: string): boolean { return this.causes.includes(line(message)); }

  #has(failure: FailureKind): boolean { return this.failure === failure || this.causes.includes(failureTexts[failure] ?? ''); }
}

/** A mistake in the code, which parks its run. */
export class Fault extends Error {}

/** How a function asks to begin afresh. */
export class Continuation extends Error {
  constructor(readonly input: string) { super("continueAsNew counts only in the workflow's own function"); }
}

/** For a test's host: the try neither ends nor keeps its run awake. */
export class Hang extends Error {}

/** Whether the workflow's function has thrown for a bug, where Go would panic. Compensating would hide that. */
export const isBug = (error: unknown): boolean => [Fault, TypeError, ReferenceError, RangeError, SyntaxError].some((kind) => error instanceof kind);

/** Lists the texts of what an error wraps, and keeps the innermost if they are too many. */
export function causesOf(error: unknown): string[] {
  const texts = chainOf(error).flatMap((each) => [
    messageOf(each),
    ...(each instanceof WorkflowError ? [failureTexts[each.failure] ?? '', ...each.causes] : []),
    ...(each instanceof CheckFailedError ? ['check failed'] : []),
  ]);
  return [...new Set(texts.map(line))].filter((text) => text !== '' && Buffer.byteLength(text) <= maxNameBytes).slice(-8);
}
