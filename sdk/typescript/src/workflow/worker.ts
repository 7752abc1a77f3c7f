// Takes runs from each partition, and keeps their leases.
import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import type { Client } from '../client.js';
import { DeniedError, InvalidError, messageOf } from '../errors.js';
import { backoff, Scope } from '../scope.js';
import { quote } from '../text.js';
import type { AnyWorkflow } from './definition.js';
import { Execution } from './execution.js';
import { ClusterHost } from './host.js';
import { leaseMs, type Task } from './protocol.js';
import type { Body } from './run.js';

export interface WorkerOptions {
  /** Stops the worker. It then ends the steps under way, and hands their runs on. */
  signal?: AbortSignal;
  /** How many it has in memory at a time: 1,000 by default, and 10,000 at most. One that sleeps does not count. */
  maxRuns?: number;
  /** Shows with its runs. The default is the machine's name and the process id. */
  name?: string;
  /** Changes with the code. A run that has diverged is offered to each other build. By default each start is a new one. */
  build?: string;
  /** The default is the console. */
  logger?: { warn(message: string): void };
}

/** Short, since a node that shuts down waits for the calls that it has. */
const pollWaitMs = 2000;
const maxPolled = 64;
/** Lets three renewals in a row fail. */
const renewPauseMs = leaseMs / 5;
/** How long steps go on without a renewal. It may be the cluster that is down, and then nobody else has the runs. */
const cutOffMs = 30_000;

interface Polled { tasks: Task[]; available: boolean; partitions: number; now_ms: string }
interface Partition { number: number; host: ClusterHost; held: Map<string, { execution: Execution; driven: Promise<void> }>; failedRenewals: number }

export function bodiesOf(workflows: readonly AnyWorkflow[]): Map<string, Body> {
  const bodies = new Map<string, Body>();
  for (const { type, body } of workflows) {
    if (bodies.has(type) || !body) throw new InvalidError(`the workflow ${quote(type)} ${body ? 'is given twice' : 'has no function'}`);
    bodies.set(type, body);
  }
  return bodies;
}

/** Runs workflows until the signal ends. It outlasts an outage of the cluster, and throws only if it is set up wrongly or its token is refused. */
export async function serve(client: Client, workflows: readonly AnyWorkflow[], options: WorkerOptions = {}): Promise<void> {
  await new Worker(client, workflows, options).serve();
}

class Worker {
  readonly #bodies: Map<string, Body>;
  readonly #request: { worker: string; build: string; types: string[]; limits: Record<string, number> };
  readonly #scope: Scope;
  readonly #partitions: Promise<void>[] = [];
  /** Slots that no run has, and no poll has asked for. */
  #free: number;

  constructor(private readonly client: Client, workflows: readonly AnyWorkflow[], private readonly options: WorkerOptions) {
    this.#bodies = bodiesOf(workflows);
    this.#free = options.maxRuns ?? 1000;
    if (!Number.isInteger(this.#free) || this.#free < 1 || this.#free > 10_000) throw new InvalidError(`maxRuns is ${this.#free}; it must be from 1 to 10000`);
    this.#request = {
      worker: options.name ?? `${hostname()}:${process.pid}`, build: options.build ?? randomUUID(), types: [...this.#bodies.keys()],
      limits: Object.fromEntries(workflows.filter(({ limit }) => limit > 0).map(({ type, limit }) => [type, limit])),
    };
    this.#scope = new Scope(options.signal);
  }

  async serve(): Promise<void> {
    this.#cover(1);
    for (const partition of this.#partitions) await partition; // the list grows meanwhile
    if (!this.options.signal?.aborted) throw this.#scope.signal.reason as Error;
  }

  /** Each partition polls and renews by itself, so that one which is down holds up no other. */
  #cover(count: number): void {
    while (this.#partitions.length < count) {
      const number = this.#partitions.length;
      const host = new ClusterHost(this.client, number, (message) => { (this.options.logger ?? console).warn(`decree: ${message}`); });
      this.#partitions.push(this.#serve({ number, host, held: new Map(), failedRenewals: 0 }));
    }
  }

  async #serve(partition: Partition): Promise<void> {
    const renewing = setInterval(() => { void this.#renew(partition); }, renewPauseMs); // one that hangs must not delay the next
    for (let failures = 0, known = false; !this.#scope.ended();) {
      try {
        await this.#poll(partition, known);
        [failures, known] = [0, true];
      } catch (error) {
        if (error instanceof DeniedError || error instanceof InvalidError) this.#scope.end(error);
        if (++failures === 2 && !this.#scope.ended()) partition.host.warn(`the worker cannot take runs from partition ${partition.number}, and keeps trying: ${messageOf(error)}`);
        await this.#scope.pause(backoff(failures, 50, 1000, 0.2));
      }
    }
    await Promise.all([...partition.held.values()].map(({ driven }) => driven));
    clearInterval(renewing);
  }

  /** A poll that waits keeps its slots from the other partitions, so it has only a share of them. The first does not wait: it finds out how many there are. */
  async #poll(partition: Partition, wait: boolean): Promise<void> {
    const share = Math.floor(this.#free / (2 * Math.max(1, this.#partitions.length)));
    if (!await this.#take(partition, share, wait ? pollWaitMs : 0)) return;
    if (this.#free > 0) await this.#take(partition, this.#free, 0);
    else await this.#scope.pause(50);
  }

  /** Resolves to whether a run waits that it had no slot for. */
  async #take(partition: Partition, slots: number, waitMs: number): Promise<boolean> {
    const limit = Math.min(slots, maxPolled), body = { ...this.#request, partition: partition.number, limit, wait_ms: waitMs };
    this.#free -= limit;
    const polled = await this.client.cluster.ask<Polled>({ signal: this.#scope.signal, timeoutMs: 3 * pollWaitMs }, { path: '/v1/workflow/poll', body, mark: 'tasks' })
      .catch((error: unknown) => { this.#free += limit; throw error; });
    this.#free += limit - polled.tasks.length;
    const heard = performance.now(), now = (): number => Number(polled.now_ms) + Math.floor(performance.now() - heard);
    for (const task of polled.tasks) {
      const code = this.#bodies.get(task.workflow.type);
      if (!code) throw new InvalidError(`the node has sent a run of the type ${quote(task.workflow.type)}, which was not asked for`);
      const execution = new Execution(partition.host, code, task, now, true, this.#scope.signal);
      partition.held.set(task.fence, { execution, driven: execution.drive().finally(() => { partition.held.delete(task.fence); this.#free++; }) });
    }
    this.#cover(polled.partitions);
    return polled.available;
  }

  async #renew(partition: Partition): Promise<void> {
    const executions = [...partition.held.values()].map(({ execution }) => execution);
    try {
      const leases = executions.map((execution) => execution.lease());
      const all = leases.length === 0 ? [] : await partition.host.renew(undefined, leaseMs, { leases, worker: this.#request.worker });
      partition.failedRenewals = 0;
      for (const news of all) partition.held.get(news.fence ?? '')?.execution.hear(news);
    } catch { // the polls report it
      if (++partition.failedRenewals > cutOffMs / renewPauseMs) for (const execution of executions) execution.hear({ lost: true });
    }
  }
}
