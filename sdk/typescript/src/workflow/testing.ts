// Runs workflows in a unit test: with no cluster, with time skipped, and with steps replaced.
import { once } from 'node:events';
import { InvalidError, messageOf } from '../errors.js';
import type { Stored } from '../json.js';
import { quote } from '../text.js';
import type { AnyWorkflow, Workflow } from './definition.js';
import { Fault, Hang } from './errors.js';
import { Execution } from './execution.js';
import { compensated, type RunState } from './handle.js';
import type { Host } from './journal.js';
import { has, Memory, type MemoryRun } from './memory.js';
import { event, type History, type HistoryEvent } from './protocol.js';
import { type Body, Run } from './run.js';
import type { StepContext } from './step.js';
import { type Ending, parking, type Try } from './try.js';
import { decode, encode } from './values.js';
import { bodiesOf } from './worker.js';

/** These end a test that would go on for ever. */
const maxTries = 200, maxTurns = 20_000;

/** Stands for a cluster and one worker. Its methods resolve once every run waits. A run is replayed after every wait. */
export class TestEnv {
  /** The tries that have ended, in order: a step by its name, and an undo as "undo " and its step's. */
  readonly calls: string[] = [];
  /** @internal */
  readonly memory = new Memory();
  readonly #replacements = new Map<string, (step: StepContext) => unknown>();
  readonly #crashAfter: number;
  #bodies: Map<string, Body>;
  #turns = 0;
  #failure: Error | undefined;
  /** Keeps a crash from coming between an atomic step's replacement and its record, since nothing would roll that back. */
  #atomic: Promise<unknown> = Promise.resolve();

  /** With `crashAfter`, the worker crashes after so many calls. */
  constructor(workflows: readonly AnyWorkflow[], { crashAfter = 0 }: { crashAfter?: number } = {}) {
    this.#bodies = bodiesOf(workflows);
    this.#crashAfter = crashAfter;
  }

  /** It starts at midnight UTC on 1 January 2030. */
  get now(): Date { return new Date(this.memory.now); }

  /** Has `fn` called in place of every step of a name. An atomic step must be replaced, since there is no database. */
  replace(step: string, fn: (step: StepContext) => unknown): void { this.#replacements.set(step, fn); }
  replaceUndo(step: string, fn: (step: StepContext) => unknown): void { this.replace(`undo ${step}`, fn); }
  /** Has a step never answer, so that a timer can win a race with it. */
  hang(step: string): void { this.replace(step, () => { throw new Hang(); }); }

  async start<In, Out>(workflow: Workflow<In, Out>, name: string, input: In): Promise<TestRun<Stored<Out>>> {
    this.memory.commit([{ name, start: { type: workflow.type, input: encode('input', input) } }]);
    await this.work();
    return new TestRun(this, this.memory.get(name));
  }

  /** Lets time pass, and fires each timer on the way. */
  async advance(ms: number): Promise<void> {
    const until = this.memory.now + ms;
    while (this.memory.skip(until)) await this.work();
    this.memory.now = until;
  }

  /** Replaces the code under the runs, as a new version of the program would. */
  deploy(workflows: readonly AnyWorkflow[]): Promise<void> {
    this.#bodies = bodiesOf(workflows);
    for (const run of this.memory.runs.values()) if (run.phase === 'diverged') run.phase = 'ready';
    return this.work();
  }

  /** @internal */
  async work(): Promise<void> {
    for (let run; (run = [...this.memory.runs.values()].find(({ phase }) => phase === 'ready'));) {
      const body = this.#bodies.get(run.info.type);
      if (!body) throw new InvalidError(`the TestEnv was not given the workflow ${quote(run.info.type)}`);
      if (++this.#turns === maxTurns) throw new Error(`the runs have woken ${maxTurns} times, and go on; use advance for one that never ends`);
      const task = this.memory.lease(run);
      await new Execution(this.#host(run, task.fence), body, task, () => this.memory.now, false).drive();
      if (this.#failure) throw this.#failure;
    }
  }

  #host(run: MemoryRun, fence: string): Host {
    return {
      try: (attempt) => {
        if ('run' in attempt.step.action) return this.#try(run, fence, attempt);
        const turn = this.#atomic.then(() => this.#try(run, fence, attempt));
        this.#atomic = Promise.allSettled([turn]);
        return turn;
      },
      commit: (_, operations) => Promise.resolve().then(() => { this.memory.commit(operations); }),
      history: () => Promise.resolve({ workflow: run.info, events: run.history, next_page: 0 }),
      // While the worker holds a run, the test sends it nothing.
      news: async (signal, lease) => this.memory.news(lease) ?? await once(signal, 'abort').then(() => undefined),
      finish: () => Promise.resolve(),
      warn: () => undefined,
    };
  }

  async #try(run: MemoryRun, fence: string, attempt: Try): Promise<Ending> {
    const { context, step: { action, name, check } } = attempt;
    const call = context.undoneKey ? `undo ${name}` : name, replacement = this.#replacements.get(call);
    if (!this.memory.holds(run, fence)) throw new Hang();
    let ending: Ending;
    try {
      let value: string;
      if (replacement) {
        const made = await replacement(context);
        value = parking(() => encode("step's result", made));
        parking(() => check?.(value));
      } else if ('run' in action) {
        value = await action.run(context);
      } else {
        throw this.#failure ??= new Fault(`${quote(call)} is atomic, and a test has no database; use replace or replaceUndo`);
      }
      if ('transact' in action) this.memory.commit([await attempt.record(value)]);
      ending = { value };
    } catch (error) {
      if (error instanceof Hang) throw error;
      ending = { error: context.attempt < maxTries ? error : this.#failure ??= new Fault(`${quote(call)} has failed ${maxTries} times, and would be tried for ever: ${messageOf(error)}`) };
    }
    if ('run' in action) await this.#atomic;
    if (this.calls.push(call) === this.#crashAfter && this.memory.holds(run, fence)) run.phase = 'ready';
    return ending;
  }
}

export type TestRunState = Pick<RunState, 'state' | 'step' | 'error' | 'awaitedSignal' | 'status' | 'generation'>;

/** A run in a TestEnv. */
export class TestRun<Out> {
  readonly #env: TestEnv;
  readonly #run: MemoryRun;

  /** @internal */
  constructor(env: TestEnv, run: MemoryRun) {
    this.#env = env;
    this.#run = run;
  }

  signal(name: string, value?: unknown): Promise<void> { return this.#send(event({ kind: 'signal', name, value: encode("signal's value", value) })); }
  retry(): Promise<void> { return this.#send(event({ kind: 'retry' })); }

  /** Takes the step or undo at which the run is stuck as done by hand. */
  async resolve(result?: unknown): Promise<void> {
    const { phase, standing, history } = this.#run;
    if (phase !== 'stuck') throw new InvalidError('only a run that is stuck can be resolved');
    await this.#send(event({ kind: 'resolved', name: standing.step ?? '', value: encode("step's result", result), op: history.length }));
  }

  async cancel(reason = ''): Promise<void> {
    this.#env.memory.commit([{ name: this.#run.info.name, cancel: { reason } }]);
    await this.#env.work();
  }

  /** How the run stands. No time passes. */
  show(): TestRunState {
    const run = this.#run, { phase, standing: { step = '', error = '', awaited_signal = '' } } = run;
    const state = phase === 'stuck' || phase === 'diverged' ? phase : (['completed', 'compensated', 'compensating'] as const).find((kind) => has(run, kind)) ?? 'running';
    return { state, step, error, awaitedSignal: awaited_signal, status: decode('status', run.status), generation: run.info.generation };
  }

  /** The run with its events, as JSON text that `replay` takes. */
  history(): string { return JSON.stringify({ workflow: this.#run.info, events: this.#run.history }); }

  /** Skips time until the run has ended, or no timer is left. */
  async settle(): Promise<TestRunState> {
    while (this.#run.phase !== 'ended' && this.#env.memory.skip(Infinity)) await this.#env.work();
    return this.show();
  }

  /** Skips time to the end. It throws AbortedError if the run was compensated, and another error if it would not end. */
  async result(): Promise<Out> {
    const { state, step, error, awaitedSignal } = await this.settle(), end = this.#run.history.at(-1);
    if (state === 'completed') return decode('result', end?.value ?? '');
    if (state === 'compensated') throw compensated(this.#run.info.name, end?.error ?? '');
    throw new Error(`the run does not end: it is ${state} at ${quote(step)}${error && `: ${error}`}${awaitedSignal && `, and waits for the signal ${quote(awaitedSignal)}`}`);
  }

  async #send(message: HistoryEvent): Promise<void> {
    this.#env.memory.send(this.#run, message);
    if (message.kind !== 'signal') this.#run.phase = 'ready';
    await this.#env.work();
  }
}

/** Runs a test, and then again for each call of a step or an undo that it made, with the worker crashing just after that call. */
export async function withCrashes(workflows: readonly AnyWorkflow[], test: (env: TestEnv) => Promise<void>): Promise<void> {
  const calm = new TestEnv(workflows);
  await test(calm);
  for (const [place, call] of calm.calls.entries()) {
    await test(new TestEnv(workflows, { crashAfter: place + 1 })).catch((cause: unknown) => {
      throw new Error(`with a crash after call ${place + 1}, ${quote(call)}: ${messageOf(cause)}`, { cause });
    });
  }
}

/** Throws unless the code matches a history, as `decree workflow history NAME --json` prints it. It runs no step. */
export async function replay(history: string, workflows: readonly AnyWorkflow[]): Promise<void> {
  const { workflow, events: given = [], next_page } = JSON.parse(history) as Partial<History>;
  const events = given.map(event), last = events.at(-1);
  if (!workflow || !last || events[0]?.kind !== 'started' || next_page) throw new InvalidError('the text is not a whole history, as decree workflow history --json prints it');
  const body = bodiesOf(workflows).get(workflow.type);
  if (!body) throw new InvalidError(`no workflow of the type ${quote(workflow.type)} is given`);
  if (last.name !== '' && (last.kind === 'completed' || last.kind === 'compensated')) events.pop(); // an operator's
  const run = new Run({ generation: 0, labels: {}, ...workflow as Pick<typeof workflow, 'name' | 'type' | 'id' | 'events' | 'started_ms' | 'cancel'> }, () => last.at_ms);
  await run.replay(body, events, '');
  if (run.halt?.then === 'diverged') throw new Error(`the run ${quote(workflow.name)} diverges: ${run.halt.why}`);
}
