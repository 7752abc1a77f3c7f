import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { InvalidError } from './errors.js';

/** What bounds a call. Ending one early does not mean that it has aborted: read its error. */
export interface CallOptions {
  signal?: AbortSignal | undefined;
  /** The default is the client's. */
  timeoutMs?: number | undefined;
}

/** A longer timer would fire at once. */
export const longestTimerMs = 2 ** 31 - 1;

/** A signal with a deadline. It has to be ended, or its parent keeps it. */
export class Scope {
  readonly #controller = new AbortController();
  readonly signal: AbortSignal = this.#controller.signal;
  readonly #deadline: number;
  readonly #timer: NodeJS.Timeout | undefined;
  readonly #parent: AbortSignal | undefined;
  readonly #follow = (): void => { this.end(this.#parent?.reason); };

  constructor(parent?: AbortSignal, ms = Infinity, why = 'the deadline has passed') {
    if (Number.isNaN(ms)) throw new InvalidError('the time-out is not a number');
    setMaxListeners(0, this.signal);
    this.#deadline = performance.now() + ms;
    this.#parent = parent;
    if (ms <= longestTimerMs) this.#timer = setTimeout(() => { this.end(new DOMException(why, 'TimeoutError')); }, Math.max(0, ms));
    if (parent?.aborted) this.#follow();
    else parent?.addEventListener('abort', this.#follow);
  }

  get leftMs(): number { return Math.max(0, this.#deadline - performance.now()); }
  ended(): boolean { return this.signal.aborted; }
  timedOut(): boolean {
    const reason: unknown = this.signal.reason;
    return this.leftMs === 0 || (reason instanceof DOMException && reason.name === 'TimeoutError');
  }

  end(reason: unknown = finished): void {
    clearTimeout(this.#timer);
    this.#parent?.removeEventListener('abort', this.#follow);
    this.#controller.abort(reason);
  }

  /** Rejects when the scope ends, if the work has not by then. The work itself goes on. */
  race<T>(work: PromiseLike<T> | T): Promise<T> {
    return new Promise((resolve, reject) => {
      const give = (): void => { reject(this.signal.reason as Error); };
      void Promise.resolve(work).then(resolve, reject).finally(() => { this.signal.removeEventListener('abort', give); });
      if (this.ended()) give();
      else this.signal.addEventListener('abort', give);
    });
  }

  /** Resolves to false if the scope ends first. A background pause does not keep the process alive. */
  pause(ms: number, background = false): Promise<boolean> {
    return sleep(Math.min(ms, longestTimerMs), true, { signal: this.signal, ref: !background }).catch(() => false);
  }
}

const finished = new DOMException('the call has ended', 'AbortError');

export async function within<T>(parent: AbortSignal | undefined, ms: number, work: (scope: Scope) => Promise<T>): Promise<T> {
  const scope = new Scope(parent, ms);
  try {
    return await work(scope);
  } finally {
    scope.end();
  }
}

/** The pause before a retry, of which the first is number 0. Chance takes up to the jitter's share off. */
export function backoff(retry: number, firstMs: number, maxMs: number, jitter: number): number {
  return Math.min(firstMs * 2 ** retry, maxMs) * (1 - jitter * Math.random());
}
