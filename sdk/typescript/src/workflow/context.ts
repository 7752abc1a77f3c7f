import { randomUUID } from 'node:crypto';
import { messageOf, noted } from '../errors.js';
import type { Stored } from '../json.js';
import type { Unit } from '../sql/work.js';
import { quote } from '../text.js';
import type { Branch } from './branch.js';
import type { Workflow } from './definition.js';
import { Continuation } from './errors.js';
import type { Action, Policy, Step, StepContext } from './step.js';
import { parking } from './try.js';
import { decode, encode, maxStatusBytes, type Parse } from './values.js';

/** A plain step's undo runs if the step may have, so there may be nothing to undo. An atomic undo commits exactly once. */
export type Undo = { undo?: (step: StepContext) => unknown; atomicUndo?: never } | { undo?: never; atomicUndo?: (unit: Unit, step: StepContext) => unknown };

export interface Checked<T> {
  /** Checks a logged result. One that does not fit leaves the run to other code, as diverged. */
  parse?: Parse<Stored<T>>;
}

export type StepOptions<T> = Policy & Undo & Checked<T>;
export interface AtomicStepOptions<T> extends Policy, Checked<T> {
  /** Runs only if the step has committed, and is atomic too. */
  undo?: (unit: Unit, step: StepContext) => unknown;
}

/** A branch of a workflow's function. Wait for it with `all` or `first`. */
export class Future<T> {
  /** @internal */
  readonly branch: Branch;
  protected value!: T;

  /** @internal */
  constructor(parent: Branch, fn: (w: Context) => T | Promise<T>) {
    this.branch = parent.go(async (own) => { this.value = await fn(new Context(own)); });
  }

  /** @internal */
  result(): T { return this.value; }
}

type ValueOf<F> = F extends Future<infer T> ? T : never;

/** A workflow's function's way to the world. Await each call before the next; `go` does several things at once. */
export class Context {
  readonly #branch: Branch;

  /** @internal */
  constructor(branch: Branch) { this.#branch = branch; }

  /** What the run was started under. */
  get name(): string { return this.#branch.run.info.name; }
  /** Whether the function is catching up with its history. It is for keeping logs quiet, and must decide nothing else. */
  get replaying(): boolean { return this.#branch.run.replaying; }

  /** The time for which a schedule has started the run, or else when it was started. */
  get due(): Date {
    const { labels, started_ms } = this.#branch.run.info, due = labels.due ?? '';
    return new Date((/^\d{4}-\d\d-\d\dT/.test(due) && Date.parse(due)) || Number(started_ms));
  }

  /** Calls `fn` until it succeeds, throws a Refusal, or has used up its tries. After a crash it may be called again though it has succeeded. */
  step<T>(name: string, fn: (step: StepContext) => T | Promise<T>, options: StepOptions<T> = {}): Promise<Stored<T>> {
    return this.#step(name, { run: async (step) => loggable(await fn(step), options.parse) }, options);
  }

  /** A step whose result commits with what it does through the unit, and so takes effect exactly once. A failed check or constraint is a refusal. */
  atomic<T>(name: string, fn: (unit: Unit, step: StepContext) => T | Promise<T>, { undo, ...options }: AtomicStepOptions<T> = {}): Promise<Stored<T>> {
    return this.#step(name, { transact: async (unit, step) => loggable(await fn(unit, step), options.parse) }, { ...options, ...(undo && { atomicUndo: undo }) });
  }

  /** Waits for a time, or until a moment, across any restart. */
  sleep(name: string, time: number | Date): Promise<void> {
    return this.#waiting(async () => { await this.#branch.pause('timer', name, time instanceof Date ? time.getTime() - this.#branch.run.now() : time); });
  }

  /** The value of the oldest signal of a name that no such call has had. It waits for one, by default for ever. */
  signal<T = unknown>(name: string, { timeoutMs, parse }: { timeoutMs?: number; parse?: Parse<T> } = {}): Promise<T> {
    return this.#waiting(async () => decode(`signal ${quote(name)}`, await this.#branch.pause('await', name, timeoutMs || undefined), parse));
  }

  /** Runs a workflow with a history of its own. It is started exactly once, and cancelled with its parent. */
  child<In, Out>(name: string, workflow: Workflow<In, Out>, input: In, options: StepOptions<Out> = {}): Promise<Stored<Out>> {
    return this.#waiting(async () => {
      const text = await this.#branch.child(this.#settings(name, options), workflow.type, encodeIn(this.#branch, 'input', input));
      return fitting(this.#branch, `result of ${quote(name)}`, text, options.parse);
    });
  }

  /** Begins a branch, which has a context of its own. A function waits for its branches when it returns, and cancels them if it throws. */
  go<T>(fn: (w: Context) => T | Promise<T>): Future<T> { return new Future(this.#branch, fn); }

  /** Waits for some branches. If one fails, it cancels the others, waits for them, and throws that error. */
  all<const Futures extends readonly Future<unknown>[]>(futures: Futures): Promise<{ -readonly [K in keyof Futures]: ValueOf<Futures[K]> }> {
    return this.#waiting(async () => {
      const thrown = await this.#branch.all(futures.map(({ branch }) => branch));
      if (thrown) throw thrown.error;
      return futures.map((future) => future.result()) as { -readonly [K in keyof Futures]: ValueOf<Futures[K]> };
    });
  }

  /** Waits for one of some branches to end, cancels the others, and runs the undos of their steps. */
  first<const Futures extends readonly Future<unknown>[]>(futures: Futures): Promise<{ index: number; value: ValueOf<Futures[number]> }> {
    return this.#waiting(async () => {
      const branches = futures.map(({ branch }) => branch), winner = await this.#branch.first(branches), index = branches.indexOf(winner);
      if (winner.thrown) throw winner.thrown.error;
      return { index, value: futures[index]?.result() as ValueOf<Futures[number]> };
    });
  }

  /** Calls `fn` the first time that the run comes here, and returns that value in every replay. It is for what is quick and changes nothing. */
  record<T>(name: string, fn: () => T): Stored<T> {
    const what = `value ${quote(name)}`;
    return decode(what, this.#branch.record(name, () => encode(what, fn())));
  }

  /** The cluster's time. Each call is recorded, as is each of `newId`. */
  now(): Date { return new Date(this.record('now', () => new Date(this.#branch.run.now()))); }
  newId(): string { return this.record('id', (): string => randomUUID()); }

  /** Lets code change under running runs: `newest` for a run that first comes here now, `oldest` for one that came before this call was written. */
  version(change: string, oldest: number, newest: number): number { return this.#branch.version(change, oldest, newest); }

  /** Publishes a value of up to 4 KiB, which shows with the run. */
  setStatus(status: unknown): void { this.#branch.publish(encodeIn(this.#branch, 'status', status, maxStatusBytes)); }

  /** From here the run only goes forward: a cancel is refused, and an error parks it. It throws if the run is cancelled already. */
  noReturn(): void { this.#branch.noReturn(); }

  /** Ends the function by throwing. The run begins afresh with this input, and keeps its name, its status and the signals that it has not had. */
  continueAsNew(input: unknown): never { throw new Continuation(encodeIn(this.#branch, 'input', input)); }

  #step<T>(name: string, action: Action, options: StepOptions<T>): Promise<Stored<T>> {
    return this.#waiting(async () => {
      const what = `result of ${quote(name)}`;
      const text = await this.#branch.step({ ...this.#settings(name, options), action, check: (result) => decode(what, result, options.parse) });
      return fitting(this.#branch, what, text, options.parse);
    });
  }

  #settings(name: string, { undo, atomicUndo, ...policy }: Policy & Undo): Omit<Step, 'action'> {
    if (Object.values(policy).some((value) => typeof value === 'number' && !(value >= 0 && value < 1e15))) this.#branch.fail(`an option of the step ${quote(name)} is negative, or not finite`);
    if (atomicUndo) return { name, policy, undo: { transact: async (unit, step) => { await atomicUndo(unit, step); return ''; } } };
    return { name, policy, undo: undo && { run: async (step) => { await undo(step); return ''; } } };
  }

  /** Once the run is parked, a call never returns, so that no catch can make the function go on. */
  #waiting<T>(call: () => Promise<T>): Promise<T> {
    const { run } = this.#branch;
    return noted(call().catch((error: unknown) => {
      if (run.halt ?? run.closed) return new Promise<never>(() => undefined);
      throw error;
    }));
  }
}

/** A result that could not come back in a replay parks the run, before anything is logged. */
function loggable(value: unknown, parse: Parse<unknown> | undefined): string {
  return parking(() => {
    const text = encode("step's result", value);
    decode("step's result", text, parse);
    return text;
  });
}

export function encodeIn(branch: Branch, what: string, value: unknown, limit?: number): string {
  try {
    return encode(what, value, limit);
  } catch (error) {
    return branch.fail(messageOf(error));
  }
}

export function fitting<T>(branch: Branch, what: string, text: string, parse: Parse<T> | undefined): T {
  try {
    return decode(what, text, parse);
  } catch (error) {
    return branch.diverge(messageOf(error));
  }
}
