// One call of a step's or an undo's function, and the event that follows its failure.
import { isRefusal } from '../barrier.js';
import { chainOf, messageOf } from '../errors.js';
import { backoff, longestTimerMs, Scope } from '../scope.js';
import { line } from '../text.js';
import { causesOf, Fault } from './errors.js';
import { event, type HistoryEvent, type Operation } from './protocol.js';
import type { Run, Wait } from './run.js';
import type { Step, StepContext } from './step.js';
import { decode, encode, maxStatusBytes } from './values.js';

/** How long a step may take to return once its signal has ended. It outlasts the clean-up of an atomic one. */
export const graceMs = 5000;
const progressPauseMs = 10_000;

export type Ending = { value: string; unfinished?: string | undefined } | { error: unknown };

/** What a try tells its execution. */
export type Report = { ending: Ending } | { progress: string } | { value: string; grant: (record: Operation) => void };

export class Try {
  readonly scope: Scope;
  readonly context: StepContext;
  readonly ending: Promise<Ending>;
  hangs = false;
  progress: string;
  #toldAt = -Infinity;
  #silence: NodeJS.Timeout | undefined;

  constructor(readonly wait: Wait, readonly step: Step, parent: AbortSignal, call: (self: Try) => Promise<Ending>, private readonly report: (self: Try, what: Report) => void) {
    const { timeoutMs, heartbeatTimeoutMs } = step.policy;
    const ms = timeoutMs || ('transact' in step.action ? 10_000 : heartbeatTimeoutMs ? Infinity : 60_000);
    const scope = this.scope = new Scope(parent, ms, `the try has passed its time-out of ${ms} ms`);
    if (heartbeatTimeoutMs) {
      this.#silence = setTimeout(() => { scope.end(new Error(`the try has sent no heartbeat for ${heartbeatTimeoutMs} ms`)); }, Math.min(heartbeatTimeoutMs, longestTimerMs));
    }
    this.progress = wait.progress;
    this.context = {
      signal: scope.signal, idempotencyKey: wait.key, undoneKey: wait.undoes, attempt: wait.tries + 1,
      progress: decode('progress', wait.progress), heartbeat: (progress) => { this.#heartbeat(progress); },
    };
    this.ending = this.#run(call);
    void this.ending.then((ending) => { report(this, { ending }); });
  }

  /** The operation that logs an atomic step's result. It is to be asked for last, and once at most. */
  record(value: string): Promise<Operation> {
    return this.scope.race(new Promise<Operation>((grant) => { this.report(this, { value, grant }); }));
  }

  async #run(call: (self: Try) => Promise<Ending>): Promise<Ending> {
    const { scope } = this;
    let grace: NodeJS.Timeout | undefined, giveUp = (): void => undefined;
    // A function that ignores its signal must not hold the run for ever.
    const overdue = new Promise<Ending>((resolve) => {
      giveUp = () => { grace = setTimeout(resolve, graceMs, { error: new Error('it has not returned') }); };
    });
    scope.signal.addEventListener('abort', giveUp);
    let ending = await Promise.race([overdue, call(this).catch((error: unknown) => ({ error }))]);
    if ('error' in ending && scope.ended() && !chainOf(ending.error).includes(scope.signal.reason)) {
      ending = { error: new Error(`${messageOf(scope.signal.reason)}: ${messageOf(ending.error)}`, { cause: ending.error }) };
    }
    scope.signal.removeEventListener('abort', giveUp);
    clearTimeout(grace);
    clearTimeout(this.#silence);
    this.#silence = undefined;
    scope.end();
    return ending;
  }

  #heartbeat(progress: unknown): void {
    this.scope.signal.throwIfAborted();
    this.#silence?.refresh();
    this.progress = parking(() => encode('progress', progress, maxStatusBytes));
    if (performance.now() - this.#toldAt < progressPauseMs) return;
    this.#toldAt = performance.now();
    this.report(this, { progress: this.progress });
  }
}

/** For what no further try would change, and that is no answer from the world either. */
export function parking<T>(code: () => T): T {
  try {
    return code();
  } catch (error) {
    throw new Fault(messageOf(error));
  }
}

export function failureOf(run: Run, { wait, step: { policy } }: Try, error: unknown): HistoryEvent {
  const failed = event({ kind: 'failed', op: wait.number, tries: wait.tries + 1, error: line(messageOf(error)) });
  const undoing = wait.began.kind === 'undo', refused = isRefusal(error);
  const attempts = undoing ? policy.undoAttempts || 20 : policy.attempts || Infinity, exhausted = wait.failures + 1 >= attempts;
  if (wait.interrupted) return { ...failed, failure: 'cancelled', error: 'it was cancelled' };
  if (chainOf(error).some((each) => each instanceof Fault) || (refused ? undoing : exhausted && (undoing || run.noReturn))) return { ...failed, kind: 'parked' };
  if (refused || exhausted) return { ...failed, failure: refused ? 'refused' : 'exhausted', causes: causesOf(error) };
  const first = policy.backoffMs || 100;
  return { ...failed, kind: 'retrying', until_ms: run.after(backoff(wait.failures, first, policy.maxBackoffMs || Math.max(first, 60_000), 0.2)) };
}
