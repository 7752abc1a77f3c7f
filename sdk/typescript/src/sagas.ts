import { randomBytes } from 'node:crypto';
import { type Call, type Cluster, roundPauseMs } from './cluster.js';
import { errorOf, ignore } from './errors.js';
import { camelKeys, stringifyJson } from './json.js';
import { stillUnknown } from './requests.js';
import { resultOf } from './result.js';
import { type SagaDefinition, sagaText } from './saga-definition.js';
import { type CallOptions, type Scope, within } from './scope.js';
import { checkName } from './text.js';

export type SagaState = 'running' | 'compensating' | 'completed' | 'compensated' | 'stuck';

/** How a saga stands. api/saga.proto explains each field. */
export interface Saga {
  name: string; id: string; state: SagaState; step: string; failedStep: string; reason: string; error: string; replayed: boolean;
  ageMs: number; callback: string; nextTryMs: number; awaitedSignal: string; cannotCancel: boolean; cannotFail: boolean;
  labels: Record<string, string>; steps: SagaStepState[];
}

export interface SagaStepState {
  name: string; state: 'pending' | 'running' | 'done' | 'failed' | 'compensating' | 'compensated'; tries: number; compensationTries: number;
  result: unknown; error: string; resolved: boolean; beganMs: number; endedMs: number; compensationBeganMs: number; compensationEndedMs: number;
}

export interface StartSagaOptions extends CallOptions {
  /** A template's data. Nothing in it is expanded. */
  input?: unknown;
}

export const labelList = (labels: Record<string, string> = {}): string[] => Object.entries(labels).map(([key, value]) => `${key}=${value}`);
export const hasEnded = ({ state }: { state: string }): boolean => state === 'completed' || state === 'compensated';

function sagaOf(document: { steps?: object[] }): Saga {
  return { cannotCancel: false, cannotFail: false, labels: {}, ...camelKeys(document), steps: (document.steps ?? []).map(camelKeys) } as Saga;
}

/** The sagas of a cluster, which runs them itself. */
export class Sagas {
  readonly #cluster: Cluster;

  /** @internal */
  constructor(cluster: Cluster) { this.#cluster = cluster; }

  /** Starts a saga, from an object or from JSON or YAML. The name is an idempotency key: after an UnknownOutcomeError, start it again. */
  start(name: string, definition: SagaDefinition | string, options: StartSagaOptions = {}): Promise<Saga> {
    return this.#start(name, definition, options, false);
  }

  /** `start` and `wait` in one call. */
  run(name: string, definition: SagaDefinition | string, options: StartSagaOptions = {}): Promise<Saga> {
    return this.#patient(options, async (scope) => this.#wait(scope, await this.#start(name, definition, options, true)));
  }

  /** Waits for the end. It throws AbortedError if the saga was compensated, and UnknownOutcomeError if the time is up first; the saga then runs on. */
  wait(name: string, options: CallOptions = {}): Promise<Saga> {
    return this.#patient(options, async (scope) => this.#wait(scope, await this.get(name, options)));
  }

  async get(name: string, options: CallOptions = {}): Promise<Saga> {
    return sagaOf(await this.#cluster.ask(options, { path: '/v1/saga/show', query: { name: checkName(name) }, mark: 'state' }));
  }

  /** Yields the sagas by name, without their steps. */
  async *list(filter: { state?: SagaState; prefix?: string; labels?: Record<string, string> } = {}, options: CallOptions = {}): AsyncGenerator<Saga, void> {
    let after = '';
    do {
      const query = { state: filter.state, prefix: filter.prefix, label: labelList(filter.labels), after };
      const page = await this.#cluster.ask<{ sagas: object[]; next: string }>(options, { path: '/v1/saga/list', query, mark: 'sagas' });
      yield* page.sagas.map(sagaOf);
      after = page.next;
    } while (after !== '');
  }

  /** Ends a back-off, so that the next try is made now. */
  retry(name: string, options: CallOptions = {}): Promise<Saga> { return this.#steer('retry', name, {}, undefined, options); }

  /** Makes the saga compensate. It throws WrongStateError once that has reached its pivot. */
  cancel(name: string, options: CallOptions = {}): Promise<Saga> { return this.#steer('cancel', name, {}, undefined, options); }

  /** Ends the step that waits for a signal, now or when the saga gets there. */
  signal(name: string, signal: string, value?: unknown, options: CallOptions = {}): Promise<Saga> {
    return this.#steer('signal', name, { signal_name: signal }, value, options);
  }

  /** Takes a failing action as done by hand, or with `failed` as not done, or with `compensation` takes that as done. */
  resolve(name: string, how: { step?: string; result?: unknown; failed?: boolean; compensation?: boolean } = {}, options: CallOptions = {}): Promise<Saga> {
    const { result, ...query } = how;
    return this.#steer('resolve', name, { ...query, nonce: (randomBytes(8).readBigUInt64BE() | 1n).toString() }, result, options);
  }

  #patient(options: CallOptions, work: (scope: Scope) => Promise<Saga>): Promise<Saga> {
    return within(options.signal, options.timeoutMs ?? this.#cluster.timeoutMs, work);
  }

  #start(name: string, definition: SagaDefinition | string, options: StartSagaOptions, wait: boolean): Promise<Saga> {
    return this.#cluster.bound(options, async (scope) => {
      const body = typeof definition === 'string' ? definition : sagaText(definition);
      const query = {
        name: checkName(name), wait, input: options.input === undefined ? undefined : stringifyJson(options.input),
        // One expiry for all resends, so that none outlasts the saga and runs it again.
        expires_ns: this.#cluster.requestId(scope, await this.#cluster.now(scope)).expires_ns,
      };
      const saga = sagaOf(await this.#cluster.call(scope, { path: '/v1/saga/start', query, body, mark: 'state', changes: true, timed: true }, name));
      if ((saga.state as string) === 'unknown') throw stillUnknown(name, saga.error);
      return saga;
    });
  }

  async #wait(scope: Scope, started: Saga): Promise<Saga> {
    const { name, id, replayed } = started;
    let saga = started;
    while (!hasEnded(saga) && !scope.ended()) {
      const later = await this.#cluster.call<object>(scope, { path: '/v1/saga/show', query: { name, wait: true }, mark: 'state', timed: true }).then(sagaOf, ignore);
      if (later?.id !== id) break;
      saga = { ...later, replayed };
      if (!hasEnded(saga)) await scope.pause(roundPauseMs);
    }
    if (saga.state === 'completed') return saga;
    if (saga.state !== 'compensated') throw stillUnknown(name, `the saga is ${saga.state} at ${saga.step}`);
    throw errorOf(resultOf({ outcome: 'aborted', cause: 'refused', replayed, reason: `the saga was compensated; at ${saga.failedStep}, ${saga.reason}` }, name));
  }

  async #steer(action: string, name: string, query: Call['query'], value: unknown, options: CallOptions): Promise<Saga> {
    const body = value === undefined ? '' : stringifyJson(value);
    return sagaOf(await this.#cluster.ask(options, { path: `/v1/saga/${action}`, query: { name: checkName(name), ...query }, body, mark: 'state', changes: true }, name));
  }
}
