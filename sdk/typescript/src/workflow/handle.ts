// A run, as those outside of it see it.
import type { Client } from '../client.js';
import { type Call, roundPauseMs } from '../cluster.js';
import { errorOf, messageOf, NameReusedError, UnavailableError } from '../errors.js';
import { camelKeys } from '../json.js';
import { stillUnknown } from '../requests.js';
import { resultOf } from '../result.js';
import { hasEnded, type SagaState } from '../sagas.js';
import { type CallOptions, within } from '../scope.js';
import { checkName, line, quote } from '../text.js';
import type { RequestId } from '../wire.js';
import { encode } from './values.js';

/** How a run stands. api/workflow.proto explains each field. */
export interface RunState {
  name: string; type: string; id: string; state: SagaState | 'diverged'; result: unknown; status: unknown; step: string; awaitedSignal: string;
  error: string; reason: string; cancel: string; cannotCancel: boolean; labels?: Record<string, string>; startedMs: number; endedMs: number;
  wakeMs: number; worker: string; queued: boolean; key: string; awaitedTurn: string; generation: number; events: number; parent?: string;
}

/** One call of a wait, which may last for days. */
const waitMs = 20_000;

/** Gives a change an id, so that the client's own resends take effect once. */
export function changeOnce(client: Client, options: CallOptions, name: string, call: (id: RequestId) => Call): Promise<unknown> {
  const { cluster } = client;
  return cluster.bound(options, async (scope) => cluster.call(scope, { ...call(cluster.requestId(scope, await cluster.now(scope))), changes: true }, name));
}

export const compensated = (name: string, reason: string): Error => (
  errorOf(resultOf({ outcome: 'aborted', cause: 'refused', reason: `the run was compensated: ${reason}` }, name)));

export class RunHandle<Out = unknown> {
  readonly #client: Client;
  readonly #type: string | undefined;

  /** With a type, `result` refuses a run of another. */
  constructor(client: Client, readonly name: string, type?: string) {
    checkName(name, "run's name");
    this.#client = client;
    this.#type = type;
  }

  show(options: CallOptions = {}): Promise<RunState> { return this.#show(options, false); }

  /** Waits for the end, by default for ever. It throws AbortedError if the run was compensated, and UnknownOutcomeError if the time is up first. */
  result({ signal, timeoutMs = Infinity }: CallOptions = {}): Promise<Out> {
    return within(signal, timeoutMs, async (scope) => {
      let run = await this.#show({ signal: scope.signal }, false);
      if (run.type !== (this.#type ?? run.type)) throw new NameReusedError(`the run ${quote(this.name)} is of the type ${quote(run.type)}`);
      while (!hasEnded(run) && !scope.ended()) {
        const later = await this.#show({ signal: scope.signal, timeoutMs: waitMs }, true).catch((error: unknown) => {
          if (error instanceof UnavailableError) return run;
          throw stillUnknown(this.name, `the run was started, but ${messageOf(error)}`, error);
        });
        if (later.id !== run.id) throw stillUnknown(this.name, "the run is past its retention, and its name is another's");
        run = later;
        if (!hasEnded(run)) await scope.pause(roundPauseMs);
      }
      if (run.state === 'completed') return run.result as Out;
      throw run.state === 'compensated' ? compensated(this.name, run.reason) : stillUnknown(this.name, `the run is ${run.state}`);
    });
  }

  /** Sends a value, which is kept until the run asks for it. To send it once across your own retries, use `op.signal` in a named request. */
  async signal(signal: string, value?: unknown, options: CallOptions = {}): Promise<void> {
    await this.#steer('signal', { signal_name: checkName(signal, "signal's name") }, encode("signal's value", value), options);
  }

  /** Has the run compensate. It throws WrongStateError if that has completed, or passed its point of no return. */
  async cancel(reason = '', options: CallOptions = {}): Promise<void> { await this.#steer('cancel', { reason: line(reason) }, '', options); }

  /** Has a stuck or diverged run go on, and ends any back-off. */
  async retry(options: CallOptions = {}): Promise<void> { await this.#steer('retry', {}, '', options); }

  async #show(options: CallOptions, wait: boolean): Promise<RunState> {
    return camelKeys(await this.#client.cluster.ask(options, { path: '/v1/workflow/show', query: { name: this.name, wait }, mark: 'state', timed: true })) as RunState;
  }

  #steer(action: string, query: Call['query'], body: string, options: CallOptions): Promise<unknown> {
    return changeOnce(this.#client, options, this.name, (id) => ({ path: `/v1/workflow/${action}`, query: { name: this.name, ...query, ...id }, body, mark: 'state' }));
  }
}
