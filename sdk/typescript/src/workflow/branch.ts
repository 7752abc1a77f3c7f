// One line of a function's control flow, and all that it can do to its run.
import { messageOf } from '../errors.js';
import { cut, flawOf, line, maxNameBytes, quote } from '../text.js';
import { causesOf, Continuation, Fault, isBug, WorkflowError } from './errors.js';
import { describe, event, type HistoryEvent, sizeOf } from './protocol.js';
import { type Body, digest, type Entry, type Run, type Wait } from './run.js';
import type { Step } from './step.js';

const maxBranches = 1000, maxKeptSignals = 5000, maxKeptBytes = 4 << 20;
/** A cancelled branch's calls do not wait, so a loop that ignores their errors would never end. */
const patience = 100_000;

/** Anything can be thrown, also undefined. */
type Thrown = { error: unknown } | undefined;

const allEnded = (all: readonly Branch[]): boolean => all.every(({ ended }) => ended !== 0);
const earliest = (all: readonly Branch[]): Branch | undefined => all.filter(({ ended }) => ended !== 0).sort((a, b) => a.ended - b.ended)[0];

export class Branch {
  waiting: Wait | undefined;
  /** Its place among the run's ends, from 1. */
  ended = 0;
  thrown: Thrown;
  resume: () => void;
  #cancelled: boolean;
  /** Those that have not ended, or whose failure nobody has seen. */
  readonly #children = new Set<Branch>();
  #refusals = 0;

  constructor(readonly run: Run, readonly parent: Branch | undefined, life: (branch: Branch) => Promise<Thrown>) {
    this.#cancelled = parent !== undefined && parent.#cancelled;
    this.resume = () => { life(this).then((thrown) => { this.#end(thrown); }, (error: unknown) => { run.stop(explain(error)); }); };
    run.alive.add(this);
    run.runnable.push(this);
  }

  /** Parks the run. A cancel is the way out of a fault, so after one it is a failure like any other. */
  fail(why: string): never {
    if (!this.run.takeCancel()) this.run.stop(why);
    throw new Fault(why);
  }

  /** Parks the run until other code takes it. */
  diverge(why: string): never {
    this.run.diverge(why);
    throw new Fault(why);
  }

  cancel(): void {
    this.#cancelled = true;
    if (this.waiting && this.waiting.began.kind !== 'undo') this.waiting.interrupted = true;
    for (const child of this.#children) child.cancel();
    this.run.wakeJoining();
  }

  /** Begins a branch, which runs once this one waits. */
  go(body: (branch: Branch) => Promise<void>): Branch {
    this.#enter();
    if (this.run.alive.size > maxBranches) this.fail(`${maxBranches} branches are under way, which is the limit`);
    const child = new Branch(this.run, this, async (own) => own.#join(await own.#guard(() => body(own))));
    this.#children.add(child);
    return child;
  }

  /** If one fails, it cancels the others, and gives that error. */
  async all(all: readonly Branch[]): Promise<Thrown> {
    this.#enter();
    await this.#until(() => all.some(({ thrown }) => thrown) || allEnded(all) || this.#leftAlone(all));
    if (this.#leftAlone(all)) return { error: this.#refusal('') };
    const failed = earliest(all.filter(({ thrown }) => thrown));
    await this.#stopAll(all);
    return failed?.thrown;
  }

  /** Waits for one to end. It cancels the others, and undoes what they did. */
  async first(all: readonly Branch[]): Promise<Branch> {
    this.#enter();
    if (all.length === 0) this.fail('first has no branch to wait for');
    await this.#until(() => earliest(all) !== undefined || this.#leftAlone(all));
    const winner = earliest(all), { run } = this;
    if (!winner || this.#leftAlone(all)) throw this.#refusal('');
    await this.#stopAll(all);
    const raceOf = (by: Branch | undefined): Branch | undefined => (!by || all.includes(by) ? by : raceOf(by.parent));
    const lost = (by: Branch): boolean => (raceOf(by) ?? winner) !== winner;
    run.giveBack(lost);
    if (!this.parent) run.taken = run.taken.filter(({ taker }) => raceOf(taker) !== winner); // the winner's are in no other race
    await this.#undo(lost);
    return winner;
  }

  /** The root's life. */
  async main(body: Body, input: string): Promise<undefined> {
    const { run } = this;
    let result = '';
    let thrown = run.takeCancel() ? undefined : await this.#guard(async () => { result = await body(this, input); });
    const next = thrown?.error instanceof Continuation ? thrown.error : undefined;
    thrown = await this.#join(next ? undefined : thrown);
    if (run.cancelled) thrown = { error: new WorkflowError('', `it was cancelled: ${run.reason}`, 'cancelled') };
    if (thrown && run.noReturn) throw new Fault(`it has failed past its point of no return: ${messageOf(thrown.error)}`);
    if (thrown) {
      const { error, causes } = this.#emit({ event: event({ kind: 'compensating', error: line(messageOf(thrown.error)), causes: causesOf(thrown.error) }) });
      await this.#undo(() => true);
      this.#finish(event({ kind: 'compensated', error, causes }));
    } else if (next) {
      this.#restart(next.input);
    } else {
      this.#finish(event({ kind: 'completed', value: result }));
    }
  }

  async step(step: Step): Promise<string> {
    const atomic = 'transact' in step.action;
    const wait = this.#begin({ event: event({ kind: atomic ? 'atomic' : 'step', name: step.name }), lazy: atomic || !step.undo });
    Object.assign(wait, { step, key: this.run.nextKey(step.name) });
    if (!atomic) this.#owe(step, wait.key); // it may take effect however it ends
    const value = await this.#wait(wait);
    if (atomic) this.#owe(step, wait.key);
    return value;
  }

  /** A sleep, or the await of a signal. That has no end if `ms` is undefined. */
  pause(kind: 'timer' | 'await', name: string, ms: number | undefined): Promise<string> {
    if (ms !== undefined && !(ms < 1e15)) this.fail(`${ms} ms is no time to wait for ${quote(name)}`);
    return this.#wait(this.#begin({ event: event({ kind, name, until_ms: ms === undefined ? 0 : this.run.after(ms) }) }));
  }

  /** Starts a run, in the transaction that logs that, and waits for its end. */
  async child(step: Omit<Step, 'action'>, type: string, input: string): Promise<string> {
    this.#enter();
    const { run } = this, { info } = run, key = run.nextKey(step.name), unique = 12;
    const name = `${cut(`${info.name}/${step.name}`, maxNameBytes - unique - 1)}-${key.slice(0, unique)}`;
    const parent = { name: info.name, id: info.id, generation: info.generation, op: run.length };
    const value = await this.#wait(this.#begin({
      event: event({ kind: 'child', name: step.name, value: quote(name) }), with: { name, start: { type, input, labels: info.labels, parent } },
    }));
    this.#owe(step, key);
    return value;
  }

  /** What `compute` gave when the function first came here. */
  record(name: string, compute: () => string): string {
    this.#enter();
    this.#checkName('name of a recorded value', name);
    const fresh = event({ kind: 'recorded', name });
    if (!this.run.next()) {
      this.run.current = undefined; // a replay skips this code, so it must leave the run alone
      try {
        fresh.value = compute();
      } catch (error) {
        if (!this.run.cancelled) this.fail(explain(error));
        fresh.error = line(explain(error));
      } finally {
        this.run.current = this;
      }
    }
    const { value, error } = this.#emit({ event: fresh });
    return error === '' ? value : this.fail(error);
  }

  version(change: string, oldest: number, newest: number): number {
    this.#enter();
    this.#checkName('name of a change', change);
    if (!Number.isSafeInteger(oldest) || !Number.isSafeInteger(newest) || oldest > newest) this.fail(`the versions of ${quote(change)} are not two integers in order`);
    const { run } = this, next = run.next();
    let version = run.versions.get(change);
    if (next?.kind === 'version' && next.name === change) version ??= Number(run.pass().value);
    if (next !== undefined || oldest === newest) version ??= oldest; // with no choice nothing is logged, so that the call can go in the end
    version ??= Number(this.#emit({ event: event({ kind: 'version', name: change, value: String(newest) }) }).value);
    run.versions.set(change, version);
    if (version < oldest || version > newest) this.diverge(`the history has version ${version} of ${quote(change)}, and the code has those from ${oldest} to ${newest}`);
    return version;
  }

  publish(value: string): void {
    this.#enter();
    this.#emit({ event: event({ kind: 'published', value }) });
  }

  noReturn(): void {
    this.#enter();
    if (this.parent) this.fail("the point of no return belongs in the workflow's own function, not in a branch");
    if (this.#cancelled) throw this.#refusal('');
    if (!this.run.noReturn) this.#emit({ event: event({ kind: 'no_return' }) });
    this.run.noReturn = true;
  }

  /** Begins each call from the function. */
  #enter(): void {
    const { run } = this;
    if (run.current !== this || run.halt) {
      const why = "a workflow's context was used in a step, in a branch that has its own, or while it waited; await each call, and use go to do several at once";
      run.stop(why);
      throw new Fault(why);
    }
    run.takeCancel();
  }

  #checkName(what: string, name: string): void {
    const flaw = flawOf(what, name);
    if (flaw !== undefined) this.fail(flaw);
  }

  #block(): Promise<void> {
    return new Promise((resolve) => {
      this.resume = resolve;
      this.run.yield();
    });
  }

  async #guard(code: () => Promise<void>): Promise<Thrown> {
    try {
      await code();
      return undefined;
    } catch (error) {
      if (isBug(error) && !this.run.takeCancel()) throw error;
      return { error };
    }
  }

  /** Returns the event as the history has it. */
  #emit(entry: Entry): HistoryEvent {
    const { run } = this, next = run.next(), { kind, name } = entry.event;
    // In a replay too, since after a cancel the run goes on from this fault.
    if (run.overLimit() && !['undo', 'compensating', 'completed', 'compensated'].includes(kind)) this.fail(run.overLimit());
    if (next && (next.kind !== kind || next.name !== name)) this.diverge(`the history has ${describe(next)}, and the code has ${describe(entry.event)}`);
    if (next) return run.pass();
    run.add(entry);
    return entry.event;
  }

  #begin(entry: Entry): Wait {
    this.#enter();
    this.#checkName('name of a step', entry.event.name);
    if (this.#cancelled && entry.event.kind !== 'undo') throw this.#refusal(entry.event.name);
    const number = this.run.length, began = this.#emit(entry);
    return { number, began, branch: this, until: began.until_ms, interrupted: false, key: '', undoes: '', tries: 0, failures: 0, lastError: '', parked: false, progress: '' };
  }

  async #wait(wait: Wait): Promise<string> {
    this.run.waits.push(this.waiting = wait);
    while (!wait.outcome) await this.#block();
    const { kind, failure, error, causes, value } = wait.outcome;
    if (failure !== 'none' || kind === 'failed') throw new WorkflowError(wait.began.name, error, failure, causes);
    return value;
  }

  #refusal(step: string): WorkflowError {
    if (++this.#refusals > patience) {
      this.run.stop('it keeps ignoring that it is cancelled'); // a catch would get any error too
      throw new Fault('it keeps ignoring that it is cancelled');
    }
    return new WorkflowError(step, 'it was cancelled', 'cancelled');
  }

  /** Whether a cancelled branch would wait for one that is not, such as its sibling, or for one that never ends. */
  #leftAlone(all: readonly Branch[]): boolean {
    return this.#cancelled && all.some((other) => other.ended === 0 && (!other.#cancelled || this.run.deadlocked));
  }

  #end(thrown: Thrown): void {
    this.ended = ++this.run.ends;
    this.thrown = thrown;
    this.run.alive.delete(this);
    if (!thrown) this.#seen();
    this.run.wakeJoining();
    this.run.yield();
  }

  #seen(): void { if (this.parent) this.parent.#children.delete(this); }

  async #until(holds: () => boolean): Promise<void> {
    while (!holds()) {
      this.run.joining.push(this);
      await this.#block();
    }
  }

  async #stopAll(all: readonly Branch[]): Promise<void> {
    for (const each of all) if (each.ended === 0) each.cancel();
    await this.#until(() => allEnded(all));
    for (const each of all) each.#seen();
  }

  /** Ends a function: none of its branches outlives it, and no failure of theirs goes unseen. */
  async #join(thrown: Thrown): Promise<Thrown> {
    this.#enter();
    if (!thrown) return this.all([...this.#children]);
    await this.#stopAll([...this.#children]);
    return thrown;
  }

  #owe({ name, policy, undo }: Omit<Step, 'action'>, key: string): void {
    if (undo) this.run.undos.push({ step: { name, policy }, action: undo, key, by: this });
  }

  /** Takes back some branches' steps, the latest first. An undo parks its run, and never fails. */
  async #undo(of: (by: Branch) => boolean): Promise<void> {
    const due = this.run.undos.filter(({ by }) => of(by));
    this.run.undos = this.run.undos.filter(({ by }) => !of(by));
    for (const { step, action, key } of due.reverse()) {
      const wait = this.#begin({ event: event({ kind: 'undo', name: step.name }), lazy: true });
      await this.#wait(Object.assign(wait, { step: { ...step, action }, key: digest(key), undoes: key }));
    }
  }

  #finish(end: HistoryEvent): void {
    this.#enter();
    const { parent } = this.run.info, { value, error, causes } = end;
    const report = event({ op: parent?.op ?? 0, value, error, causes, ...(end.kind === 'completed' ? { kind: 'done' } : { kind: 'failed', failure: 'refused' }) });
    this.#emit({ event: end, with: parent && { name: parent.name, report: { id: parent.id, generation: parent.generation, event: report } } });
    this.run.over = true;
  }

  /** Replaces the history. The signals that the function has not awaited go with it. */
  #restart(input: string): void {
    const { run } = this, next = run.next(), kept = run.keptSignals();
    if (next) this.diverge(`the history has ${describe(next)}, and the code begins afresh`);
    if (kept.length > maxKeptSignals || kept.reduce((bytes, signal) => bytes + sizeOf(signal), 0) > maxKeptBytes) {
      throw new Fault(`it has ${kept.length} signals that it has not awaited; continueAsNew keeps at most ${maxKeptSignals}, and ${maxKeptBytes >> 20} MiB`);
    }
    const dropped = run.unlogged.splice(0).map((entry) => entry.event), status = dropped.findLast(({ kind }) => kind === 'published');
    const timeUp = dropped.reduce((latest, each) => (each.kind === 'done' || each.kind === 'failed' ? Math.max(latest, each.until_ms) : latest), 0);
    run.over = true;
    run.add({ event: event({ kind: 'started', value: input, until_ms: timeUp }) });
    if (status) run.add({ event: event({ kind: 'published', name: 'kept', value: status.value }) });
    for (const signal of kept) run.add({ event: signal });
  }
}

const explain = (error: unknown): string => (error instanceof Error && !(error instanceof Fault) ? `${error.name}: ${error.message}` : messageOf(error));
