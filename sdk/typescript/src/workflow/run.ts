// A workflow's function, in step with its history. It has no I/O: an Execution feeds it.
//
// The function's branches are coroutines, of which one runs at a time. They run until all wait; then they hear one
// event, and run again. So what the function does follows from the order of what it has heard, which the history keeps.
// The order of every queue here is that of the Go SDK, since a worker of either may go on with a run.
import { createHash } from 'node:crypto';
import { messageOf } from '../errors.js';
import { quote } from '../text.js';
import { Branch } from './branch.js';
import { describe, event, type HistoryEvent, type Info, isAct, type Operation, sizeOf } from './protocol.js';
import type { Step } from './step.js';
import type { Try } from './try.js';

/** A workflow's function, on JSON text. */
export type Body = (root: Branch, input: string) => Promise<string>;

/** Something that a branch waits for. */
export interface Wait {
  number: number;
  began: HistoryEvent;
  branch: Branch;
  outcome?: HistoryEvent;
  /** When a timer, an await or a back-off ends. 0 is never, or for a step now. */
  until: number;
  /** It is to end as soon as it can. That takes an event, like any other end. */
  interrupted: boolean;
  step?: Step;
  key: string;
  undoes: string;
  tries: number;
  /** Since an operator's last retry. */
  failures: number;
  lastError: string;
  parked: boolean;
  progress: string;
  /** These two are an Execution's, and no part of the history. */
  try?: Try | undefined;
  told?: boolean;
}

/** An event that is not logged yet. `with` commits together with it. A lazy one need not be logged before the next step. */
export interface Entry { event: HistoryEvent; accepted?: number; with?: Operation | undefined; heard?: boolean; lazy?: boolean }

interface Signal { event: HistoryEvent; number: number }

const maxEvents = 50_000, maxBytes = 16 << 20;
const blockedMs = 10_000;

export const digest = (...parts: (string | number)[]): string => createHash('sha256').update(parts.join('\0')).digest('hex').slice(0, 32);

export function resolves(e: HistoryEvent, wait: Wait): boolean {
  return e.kind === 'resolved' && wait.step !== undefined && wait.began.name === e.name && (wait.began.kind !== 'undo' || wait.number < e.op);
}

export class Run {
  /** Of the events so far, the unlogged ones too. */
  length = 0;
  unlogged: Entry[] = [];
  /** How many messages those events have taken up. */
  accepted = 0;
  readonly alive = new Set<Branch>();
  readonly runnable: Branch[] = [];
  /** They wait for others to end. */
  readonly joining: Branch[] = [];
  current: Branch | undefined;
  ends = 0;
  /** Under way, oldest first. */
  waits: Wait[] = [];
  /** By branches that may yet lose a race. */
  taken: (Signal & { taker: Branch })[] = [];
  undos: { step: Pick<Step, 'name' | 'policy'>; action: Step['action']; key: string; by: Branch }[] = [];
  readonly versions = new Map<string, number>();
  cancelled = false;
  reason = '';
  /** A cancel has found only branches that wait for each other. */
  deadlocked = false;
  noReturn = false;
  over = false;
  closed = false;
  /** Why an operator's last resolve had no effect. */
  unmatched = '';
  /** Why the function cannot go on under this code. */
  halt: { then: 'stuck' | 'diverged'; why: string } | undefined;
  /** Gives control back to `advance`. */
  yield = (): void => undefined;
  /** What is left to replay, last first. */
  #history: HistoryEvent[] = [];
  /** A cancel that came while no worker held the run. It is heard where the history ends, which may be between two acts. */
  #early: HistoryEvent | undefined;
  #bytes = 0;
  #root: Branch | undefined;
  readonly #signals = new Map<string, Signal[]>();
  readonly #uses = new Map<string, number>();

  constructor(readonly info: Info, readonly now: () => number) {}

  /** The history's next event. */
  next(): HistoryEvent | undefined { return this.#history.at(-1); }
  get replaying(): boolean { return this.next() !== undefined && this.next() !== this.#early; }

  /** Runs the function to the end of a history, which starts with its input. A cancel is a reason, or empty. */
  async replay(body: Body, history: HistoryEvent[], cancel: string): Promise<void> {
    this.#history = history.toReversed();
    if (cancel !== '' && !history.some(({ kind }) => kind === 'cancel')) {
      this.#history.unshift(this.#early = event({ kind: 'cancel', name: 'early', error: cancel, at_ms: this.now() }));
    }
    const input = this.pass().value;
    if (this.next()?.kind === 'published' && this.next()?.name === 'kept') this.pass(); // what the history before has left
    while (this.next()?.kind === 'signal') this.apply(this.pass());
    this.#root = new Branch(this, undefined, (root) => root.main(body, input));
    await this.advance();
    for (let next = this.next(); next && !this.halt; next = this.next()) {
      if (isAct(next.kind)) this.diverge(`the history has ${describe(next)}, and the code ${this.#doing()}`);
      else this.apply(this.pass());
      await this.advance();
    }
  }

  pass(): HistoryEvent {
    const next = this.#history.pop();
    if (!next) throw new Error('the history has no more events');
    if (next === this.#early) this.add({ event: next, heard: true });
    else this.#count(next);
    return next;
  }

  add(entry: Entry): void {
    entry.event.at_ms ||= this.now();
    this.unlogged.push({ ...entry, accepted: this.accepted });
    this.#count(entry.event);
  }

  /** Gives the function a new event. */
  hear(heard: HistoryEvent): Promise<void> {
    this.add({ event: heard, heard: true });
    this.apply(heard);
    return this.advance();
  }

  /** Runs the branches until all wait. */
  async advance(): Promise<void> {
    while (!this.halt && (this.runnable.length > 0 || this.#matchSignal() || this.#breakDeadlock())) {
      const blocked = setTimeout(() => { this.#halt('stuck', 'its function has been blocked for 10s; only a step may wait or do I/O'); }, blockedMs);
      await new Promise<void>((resolve) => {
        this.yield = () => { this.current = undefined; resolve(); };
        (this.current = this.runnable.shift())?.resume();
      });
      clearTimeout(blocked);
    }
  }

  /** Hears an early cancel that is next in the history, and reports whether the run is cancelled. */
  takeCancel(): boolean {
    if (this.next()?.kind === 'cancel' && this.next()?.name === 'early') this.apply(this.pass());
    return this.cancelled;
  }

  wakeJoining(): void { this.runnable.push(...this.joining.splice(0)); }
  find(number: number): Wait | undefined { return this.waits.find((wait) => wait.number === number); }

  apply(heard: HistoryEvent): void {
    const wait = this.find(heard.op), { kind } = heard;
    if (kind === 'signal') {
      this.#kept(heard.name).push({ event: heard, number: this.length });
    } else if (kind === 'cancel') {
      this.cancelled = true;
      this.reason = heard.error;
      this.#root?.cancel();
    } else if (kind === 'retry') {
      for (const each of this.waits) if (each.step) Object.assign(each, { until: 0, failures: 0, parked: false });
    } else if (kind === 'resolved') {
      this.#resolve(heard);
    } else if (!wait) {
      this.diverge(`the history has news of event ${heard.op}, and the code ${this.#doing()}`);
    } else if (kind === 'retrying' || kind === 'parked') {
      Object.assign(wait, { tries: heard.tries, failures: wait.failures + 1, lastError: heard.error, until: heard.until_ms, parked: kind === 'parked' });
    } else if (kind === 'progress') {
      wait.progress = heard.value;
    } else {
      this.#settle(wait, heard);
    }
  }

  /** Has the signals that some branches have taken kept again, each in its place. */
  giveBack(of: (taker: Branch) => boolean): void {
    for (const signal of this.taken.filter(({ taker }) => of(taker))) {
      this.#signals.set(signal.event.name, [...this.#kept(signal.event.name), signal].sort((a, b) => a.number - b.number));
    }
    this.taken = this.taken.filter(({ taker }) => !of(taker));
  }

  keptSignals(): HistoryEvent[] {
    return [...this.#signals.values()].flat().sort((a, b) => a.number - b.number).map((signal) => signal.event);
  }

  /** Goes by a step's name and not by its place, so that it outlasts a change to the code before it. */
  nextKey(name: string): string {
    const uses = (this.#uses.get(name) ?? 0) + 1;
    this.#uses.set(name, uses);
    return digest(this.info.id, this.info.generation, name, uses);
  }

  after(ms: number): number { return this.now() + Math.ceil(Math.max(0, ms)); }

  /** Why a run that goes forward cannot, or empty. */
  overLimit(): string {
    if (this.length < maxEvents && this.#bytes < maxBytes) return '';
    return `the history has reached the limit of ${maxEvents} events or ${maxBytes >> 20} MiB; a long workflow needs continueAsNew`;
  }

  /** Parks the run. What goes wrong in a replay has gone right before, so it is the code that has changed. */
  stop(why: string): void {
    const next = this.next();
    if (next && this.replaying) this.diverge(`the history has ${describe(next)}, and the code fails: ${why}`);
    else this.#halt('stuck', why);
  }

  diverge(why: string): void { this.#halt('diverged', `at event ${this.length}, ${why}`); }

  #halt(then: 'stuck' | 'diverged', why: string): void {
    this.halt ??= { then, why };
    this.yield();
  }

  #count(counted: HistoryEvent): void {
    const framing = 4;
    this.length++;
    this.#bytes += sizeOf(counted) + framing;
  }

  #doing(): string { return this.waits[0] ? `waits for ${describe(this.waits[0].began)}` : 'does nothing more'; }

  #kept(name: string): Signal[] {
    const kept = this.#signals.get(name) ?? [];
    this.#signals.set(name, kept);
    return kept;
  }

  #settle(wait: Wait, outcome: HistoryEvent): void {
    wait.outcome = outcome;
    wait.branch.waiting = undefined;
    this.waits = this.waits.filter((other) => other !== wait);
    this.runnable.push(wait.branch);
  }

  /** Takes the step of that name that has parked the run, or else the oldest. */
  #resolve(heard: HistoryEvent): void {
    const matches = this.waits.filter((wait) => resolves(heard, wait)), match = matches.find(({ parked }) => parked) ?? matches[0];
    if (!match) {
      this.unmatched = `no step ${quote(heard.name)} is under way to be resolved; the code ${this.#doing()}`;
    } else if (match.began.kind === 'undo' && heard.failure !== 'none') {
      this.unmatched = `the undo of ${quote(heard.name)} can be resolved only as done`;
    } else {
      try {
        if (heard.failure === 'none') match.step?.check?.(heard.value);
        this.#settle(match, heard);
      } catch (error) {
        this.unmatched = `the step is not resolved: ${messageOf(error)}`;
      }
    }
  }

  /** Gives the oldest signal that is awaited to its await. That waits until every branch does, so that an await which loses a race takes no signal with it. */
  #matchSignal(): boolean {
    let best: { wait: Wait; signal: Signal } | undefined;
    for (const wait of this.waits) {
      const signal = wait.began.kind === 'await' && !wait.interrupted ? this.#signals.get(wait.began.name)?.[0] : undefined;
      if (signal && (!best || signal.number < best.signal.number)) best = { wait, signal };
    }
    if (!best) return false;
    this.#kept(best.wait.began.name).shift();
    if (best.wait.branch !== this.#root) this.taken.push({ ...best.signal, taker: best.wait.branch });
    this.#settle(best.wait, best.signal.event);
    return true;
  }

  #breakDeadlock(): boolean {
    if (!this.cancelled || this.deadlocked || this.waits.length > 0 || this.joining.length === 0) return false;
    this.deadlocked = true;
    this.wakeJoining();
    return true;
  }
}
