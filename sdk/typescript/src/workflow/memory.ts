// A shard's side of the workers' protocol, in memory, for the test kit. fsm/workflow is the original.
import { errorOf } from '../errors.js';
import { type Cause, resultOf } from '../result.js';
import { quote } from '../text.js';
import { event, type HistoryEvent, type Info, type Lease, type News, type Operation, type RunRecord, type Standing, type Task } from './protocol.js';

export interface MemoryRun {
  info: Info;
  input: string;
  phase: 'ready' | 'leased' | 'suspended' | 'stuck' | 'diverged' | 'ended';
  history: HistoryEvent[];
  messages: HistoryEvent[];
  accepted: number;
  fence: number;
  standing: Standing;
  status: string;
  /** A parent's cancel that has to wait for a fresh start. */
  cancelDue: string;
}

const refuse = (cause: Cause, reason: string): Error => errorOf(resultOf({ outcome: 'aborted', cause, reason }));
export const has = (run: MemoryRun, kind: HistoryEvent['kind']): boolean => run.history.some((each) => each.kind === kind);

export class Memory {
  readonly runs = new Map<string, MemoryRun>();
  now = Date.UTC(2030, 0, 1);

  get(name: string): MemoryRun {
    const run = this.runs.get(name);
    if (!run) throw refuse('no_run', `there is no run ${quote(name)}`);
    return run;
  }

  /** Only the first operation can be refused, so all apply or none. */
  commit(operations: Operation[]): void {
    for (const { name, start, signal, cancel, record, report } of structuredClone(operations)) {
      if (start) this.#start(name, start);
      else if (record) this.#record(this.get(name), record);
      else if (cancel) this.#cancel(this.get(name), cancel.reason, cancel.if_possible ?? false);
      else if (signal) this.send(this.get(name), event({ kind: 'signal', ...signal }));
      else if (report && this.get(name).phase !== 'ended' && this.get(name).info.generation === report.generation) this.send(this.get(name), report.event);
    }
  }

  send(run: MemoryRun, message: HistoryEvent): void {
    if (run.phase === 'ended') throw refuse('check_failed', `the run ${quote(run.info.name)} has ended`);
    run.messages.push({ ...message, at_ms: this.now });
    if (run.phase === 'suspended') run.phase = 'ready';
  }

  lease(run: MemoryRun): Task {
    run.phase = 'leased';
    return structuredClone({
      workflow: { ...run.info, events: run.history.length }, events: run.history, next_page: 0, transaction: '',
      fence: String(++run.fence), accepted: String(run.accepted), received: String(run.messages.length),
    });
  }

  holds(run: MemoryRun, fence: string): boolean { return run.phase === 'leased' && String(run.fence) === fence; }

  news(lease: Lease): News | undefined {
    const run = this.get(lease.name), messages = run.messages.slice(lease.received);
    if (!this.holds(run, lease.fence)) return { lost: true };
    return messages.length > 0 || (run.info.cancel && !lease.cancelled) ? { messages, skipped: String(lease.received), cancel: run.info.cancel } : undefined;
  }

  /** Goes to the next timer, unless there is none by a time. */
  skip(by: number): boolean {
    const sleeping = [...this.runs.values()].filter(({ phase, standing }) => phase === 'suspended' && standing.wake_ms);
    const next = Math.min(...sleeping.map(({ standing }) => standing.wake_ms ?? 0));
    if (sleeping.length === 0 || next > by) return false;
    this.now = Math.max(this.now, next);
    for (const run of sleeping) if ((run.standing.wake_ms ?? 0) <= this.now) run.phase = 'ready';
    return true;
  }

  #start(name: string, { type, input, labels = {}, parent }: NonNullable<Operation['start']>): void {
    const known = this.runs.get(name);
    if (known && (known.info.type !== type || known.input !== input)) throw refuse('check_failed', `the name ${quote(name)} has a run of another type or input`);
    const info = { name, type, id: String(this.runs.size + 1), generation: 0, events: 1, labels, started_ms: this.now, cancel: '', ...(parent && { parent }) };
    const history = [event({ kind: 'started', value: input, at_ms: this.now })];
    this.runs.set(name, known ?? { info, input, phase: 'ready', history, messages: [], accepted: 0, fence: 0, standing: {}, status: '', cancelDue: '' });
  }

  #cancel(run: MemoryRun, reason: string, ifPossible: boolean): void {
    if (has(run, 'compensating')) return;
    if (run.phase === 'ended' || has(run, 'no_return')) {
      if (!ifPossible) throw refuse('check_failed', `the run ${quote(run.info.name)} has ended, or passed its point of no return`);
      run.cancelDue = reason;
      return;
    }
    run.info.cancel ||= reason || 'no reason was given';
    if (run.phase !== 'leased') run.phase = 'ready';
  }

  #record(run: MemoryRun, { fence, position, events = [], accepted = 0, ...standing }: RunRecord): void {
    const missesCancel = (): boolean => run.info.cancel !== '' && !has(run, 'cancel') && !events.some(({ kind }) => kind === 'cancel');
    if (!this.holds(run, fence) || (events.length > 0 && (position !== run.history.length || missesCancel()))) throw refuse('fenced', 'the run has moved on');
    const afresh = events[0]?.kind === 'started', then = afresh ? 'release' : standing.then ?? 'keep';
    run.history = afresh ? events : run.history.concat(events);
    run.accepted = Math.max(run.accepted, accepted);
    run.status = events.findLast(({ kind }) => kind === 'published')?.value ?? run.status;
    run.standing = standing;
    if (afresh) Object.assign(run.info, { generation: run.info.generation + 1, cancel: run.cancelDue });
    const unheard = run.accepted < run.messages.length || missesCancel();
    run.phase = has(run, 'completed') || has(run, 'compensated') ? 'ended'
      : ({ keep: 'leased', release: 'ready', suspend: unheard ? 'ready' : 'suspended', stuck: 'stuck', diverged: 'diverged' } as const)[then];
  }
}
