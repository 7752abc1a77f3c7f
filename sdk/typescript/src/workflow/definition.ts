import type { Client } from '../client.js';
import type { Stored } from '../json.js';
import type { Op } from '../op.js';
import { labelList } from '../sagas.js';
import type { CallOptions } from '../scope.js';
import { checkName } from '../text.js';
import { Context, encodeIn, fitting } from './context.js';
import { changeOnce, RunHandle } from './handle.js';
import type { Body } from './run.js';
import { encode, type Parse } from './values.js';

export interface DefineOptions<In> {
  /** How many of its runs may be under way at a time, on all workers together. */
  limit?: number;
  /** Checks the input. One that does not fit leaves the run to other code, as diverged. */
  parse?: Parse<In>;
}

export interface StartOptions extends CallOptions {
  labels?: Record<string, string>;
  /** Of the runs with one key, one is under way at a time. */
  key?: string;
}

/** Any workflow, whatever its input and result. */
export type AnyWorkflow = Pick<Workflow<never, unknown>, 'type' | 'limit'> & {
  /** @internal */
  readonly body: Body | undefined;
};

/** A type of workflow. `define` makes one. */
export class Workflow<In, Out> {
  /** @internal */
  readonly body: Body | undefined;

  constructor(readonly type: string, fn: ((w: Context, input: In) => Out | Promise<Out>) | undefined, readonly limit = 0, parse?: Parse<unknown>) {
    checkName(type, "workflow's type");
    this.body = fn && (async (root, input) => encodeIn(root, 'result', await fn(new Context(root), fitting(root, 'input', input, parse) as In)));
  }

  /** Starts a run. The name is an idempotency key: after an UnknownOutcomeError, start it again. With another input it is a NameReusedError. */
  async start(client: Client, name: string, input: In, options: StartOptions = {}): Promise<RunHandle<Stored<Out>>> {
    const query = { name: checkName(name), type: this.type, label: labelList(options.labels), key: options.key }, body = encode('input', input);
    await changeOnce(client, options, name, (id) => ({ path: '/v1/workflow/start', query: { ...query, ...id }, body, mark: 'state', timed: true }));
    return this.find(client, name);
  }

  /** `start` as an operation, so that the run starts if and only if a transaction commits. */
  startOp(name: string, input: In, { labels, key }: Pick<StartOptions, 'labels' | 'key'> = {}): Op {
    return { workflow: { name: checkName(name), start: { type: this.type, input: encode('input', input), labels, key } } };
  }

  /** The run with a name. It does not ask whether there is one. */
  find(client: Client, name: string): RunHandle<Stored<Out>> { return new RunHandle(client, name, this.type); }

  /** Has the cluster start a run at each time of a cron expression. It replaces the schedule of that name. */
  async schedule(client: Client, name: string, cron: string, input: In, options: StartOptions & { timeZone?: string } = {}): Promise<void> {
    const schedule = { name, cron, time_zone: options.timeZone, type: this.type, input: encode('input', input), label: labelList(options.labels), key: options.key };
    await changeOnce(client, options, name, (id) => ({ path: '/v1/schedule/set', body: { schedule, ...id }, mark: 'cron' }));
  }
}

/**
 * Names a workflow's function; a process that only starts runs may leave that out. It is run again after each long wait
 * or crash, and must do the same each time: no clock, random number or I/O, except through its context or in a step.
 */
export function define<In = null, Out = unknown>(type: string, fn?: (w: Context, input: In) => Out | Promise<Out>, options: DefineOptions<In> = {}): Workflow<In, Out> {
  return new Workflow(type, fn, options.limit, options.parse);
}
