// Reads and writes one run's history under a lease.
import { DeniedError, ignore, InvalidError, messageOf, NotFoundError, OutcomeError } from '../errors.js';
import { backoff, type Scope, within } from '../scope.js';
import { isPermanent } from '../sql/failure.js';
import { line } from '../text.js';
import { event, type History, type HistoryEvent, type Lease, leaseMs, type News, type Operation, type RunRecord, sizeOf, type Standing, type Task } from './protocol.js';
import type { Run } from './run.js';
import type { Ending, Try } from './try.js';

/** A cluster, or what stands for one in a test. */
export interface Host {
  try(attempt: Try): Promise<Ending>;
  commit(signal: AbortSignal, operations: Operation[]): Promise<unknown>;
  history(signal: AbortSignal, name: string, page: number): Promise<History>;
  news(signal: AbortSignal, lease: Lease, waitMs: number): Promise<News | undefined>;
  finish(signal: AbortSignal, transaction: string): Promise<unknown>;
  warn(message: string): void;
}

/** A record ends at whichever of these comes first. A history may end anywhere, so one turn's events can take several. */
const recordBytes = 1 << 20, recordEvents = 1024;

/** Whether the cluster refuses the record itself, whoever sends it. */
const unloggable = (error: unknown): boolean => error instanceof InvalidError || isPermanent(error);

export class Journal {
  /** Of children, to go with the next flush. */
  cancels: Operation[] = [];
  idleSince = performance.now();
  /** Of the logged history's end. */
  #position: number;

  constructor(private readonly host: Host, private readonly life: Scope, private readonly task: Task, private readonly run: Run) {
    this.#position = task.workflow.events;
  }

  /** Makes a call until it is answered for good. */
  async insist<T>(call: (signal: AbortSignal) => Promise<T>): Promise<T> {
    for (let tries = 0; ; tries++) {
      try {
        return await call(this.life.signal);
      } catch (error) {
        const fenced = error instanceof OutcomeError && error.result.cause === 'fenced';
        if (fenced || unloggable(error) || error instanceof DeniedError || error instanceof NotFoundError) throw error;
        if (tries === 3 && !this.life.ended()) this.host.warn(`the run ${this.task.workflow.name} waits for the cluster: ${messageOf(error)}`);
        await this.life.pause(backoff(tries, 20, 2000, 0.2));
        this.life.signal.throwIfAborted();
      }
    }
  }

  /** Waits until the databases show a transaction, which may be none. The next step would not find its rows before. */
  async finish(transaction: string | undefined): Promise<void> {
    if (transaction) await this.insist((signal) => this.host.finish(signal, transaction));
  }

  async load(): Promise<HistoryEvent[]> {
    const info = this.task.workflow;
    let events = this.task.events.splice(0), page = this.task.next_page;
    while (events.length < info.events) {
      const { workflow: now, events: more, next_page } = await this.insist((signal) => this.host.history(signal, info.name, page));
      if (now.id !== info.id || now.generation !== info.generation || now.events !== info.events) throw new Error('the worker has lost the run');
      events = events.concat(more);
      page = next_page;
    }
    return events.map(event);
  }

  /** Puts the first so many unlogged events into a record. */
  record(standing: Standing, count: number): RunRecord & { events: HistoryEvent[] } {
    const entries = this.run.unlogged.slice(0, count);
    return {
      ...standing, error: line(standing.error ?? ''), fence: this.task.fence, position: this.#position,
      events: entries.map((entry) => entry.event), accepted: entries.at(-1)?.accepted ?? 0,
    };
  }

  logged(count: number): void {
    this.run.unlogged.splice(0, count);
    this.#position += count;
    this.idleSince = performance.now();
  }

  /** Logs all that is unlogged, and then does with the run as `standing` says. */
  async flush(standing: Standing): Promise<void> {
    for (let last = false; !last;) {
      const { unlogged } = this.run, count = this.#fitting();
      last = count === unlogged.length;
      const operations = [
        { name: this.task.workflow.name, record: this.record(last ? standing : { ...standing, then: 'keep' }, count) },
        ...unlogged.slice(0, count).flatMap((entry) => entry.with ?? []), ...(last ? this.cancels.splice(0) : []),
      ];
      // If a send whose answer was lost has committed, the next is fenced, and a replay goes on from there.
      await this.insist((signal) => this.host.commit(signal, operations));
      this.logged(count);
    }
  }

  /** Spares the next worker the wait for the lease, if it can. */
  async giveUp(why: unknown): Promise<void> {
    const record = this.record(unloggable(why) ? { then: 'stuck', error: `its events cannot be logged: ${messageOf(why)}` } : { then: 'release' }, 0);
    await within(this.life.signal, leaseMs, ({ signal }) => this.host.commit(signal, [{ name: this.task.workflow.name, record }])).catch(ignore);
  }

  /** Counts the unlogged events that go into the next record. The start of a new history is not split. */
  #fitting(): number {
    const all = this.run.unlogged;
    let bytes = 0;
    for (const [place, entry] of all.entries()) {
      if ((bytes >= recordBytes || place === recordEvents) && all[0]?.event.kind !== 'started') return place;
      bytes += sizeOf(entry.event) + Buffer.byteLength(JSON.stringify(entry.with ?? ''));
    }
    return all.length;
  }
}
