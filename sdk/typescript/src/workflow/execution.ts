// Takes a run as far as it can go under one lease.
//
// - A step that has an undo begins only after its beginning is logged, and any step only after all that the function has heard.
// - The function may hear an event before that is logged. If logging it fails, this execution ends, and has done nothing on it.
// - A value or an error reaches the function only through its event, and so is the same in a replay.
import { Scope } from '../scope.js';
import { failureTexts, Hang } from './errors.js';
import { type Host, Journal } from './journal.js';
import { event, type HistoryEvent, type Lease, type News, type Operation, type Standing, type Task } from './protocol.js';
import { type Body, resolves, Run, type Wait } from './run.js';
import { type Ending, failureOf, graceMs, type Report, Try } from './try.js';

/** A run that waits stays in memory for a time that grows with its history, so that replays cost a bounded share of it. */
const lingerPerEventMs = 2, minLingerMs = 30, maxLingerMs = 20_000, shortTimerMs = 150;
/** How long a step runs before the run shows that. */
const lazyDelayMs = 200;
const newsWaitMs = 2000;

type Message = (Report & { try: Try }) | { news: News | undefined; watched?: true };

/** What the waits need. `flying` means that a try is under way, and `listening` that a message may end one. */
interface Survey { standing: Standing; startable: Wait[]; flying: boolean; listening: boolean; parked: boolean }

/** False for a try that was given up, or whose step an operator has resolved. */
const isCurrent = (attempt: Try): boolean => attempt.wait.try === attempt && !attempt.wait.outcome;

export class Execution {
  readonly #run: Run;
  readonly #journal: Journal;
  /** `life` ends with the lease, or a little after the worker. That of the tries ends first. */
  readonly #life = new Scope();
  readonly #working: Scope;
  readonly #messages: Message[] = [];
  /** Fetched, and not heard yet. */
  readonly #inbox: HistoryEvent[] = [];
  #received: number;
  #cancel: string;
  #watching = false;
  #wake = (): void => undefined;

  constructor(private readonly host: Host, private readonly body: Body, private readonly task: Task, private readonly now: () => number,
    private readonly linger: boolean, stop?: AbortSignal) {
    this.#run = new Run(task.workflow, now);
    this.#run.accepted = this.#received = Number(task.accepted);
    this.#cancel = task.workflow.cancel;
    this.#working = new Scope(stop);
    this.#journal = new Journal(host, this.#life, task, this.#run);
  }

  lease(): Lease { return { name: this.task.workflow.name, fence: this.task.fence, received: this.#received, cancelled: this.#cancel !== '' }; }

  /** Takes the news of a renewal. */
  hear(news: News): void {
    if (news.lost) this.#lose('the worker has lost the run');
    else this.#post({ news });
  }

  /** Resolves when the run has ended, sleeps, is parked or was given up. No step is under way then. */
  async drive(): Promise<void> {
    let leaving: NodeJS.Timeout | undefined;
    const leave = (): void => {
      leaving = setTimeout(() => { this.#lose('the worker is stopping'); }, graceMs + 1000);
      this.#wake();
    };
    if (this.#working.ended()) leave();
    else this.#working.signal.addEventListener('abort', leave);
    try {
      await this.#load();
      while (!await this.#turn()) this.#life.signal.throwIfAborted();
    } catch (error) {
      await this.#drain(error);
      await this.#journal.giveUp(error);
    } finally {
      this.#run.closed = true;
      this.#lose('the worker has let go of the run');
      clearTimeout(leaving);
    }
  }

  #lose(why: string): void {
    this.#working.end(new Error(why));
    this.#life.end(new Error(why));
    this.#wake();
  }

  #post(message: Message): void {
    this.#messages.push(message);
    this.#wake();
  }

  async #load(): Promise<void> {
    const events = await this.#journal.load();
    // An operator may have resolved the very step that is next.
    while (this.#received < Number(this.task.received) && !this.#life.ended()) {
      await this.#journal.insist(async (signal) => {
        const news = await this.host.news(signal, this.lease(), 0);
        if (!news) throw new Error("the shard's leader has yet to catch up");
        this.#learn(news);
      });
    }
    // Only an atomic step and a start share their record with SQL.
    if (['done', 'started'].includes(events.at(-1)?.kind ?? '')) await this.#journal.finish(this.task.transaction);
    this.#life.signal.throwIfAborted();
    await this.#run.replay(this.body, events, this.#cancel);
    this.#journal.idleSince = performance.now();
  }

  /** Does what can be done now, or else waits for something to happen. It resolves to whether the lease is over. */
  async #turn(): Promise<boolean> {
    const run = this.#run, journal = this.#journal;
    await this.#absorb();
    const survey = this.#survey();
    if (run.halt) return this.#park(run.halt).then(() => true);
    if (run.over) return journal.flush({ then: 'release' }).then(() => true);
    // A request for a record stays until all else is handled.
    const at = this.#messages.findIndex((message) => !('grant' in message) || !isCurrent(message.try));
    if (at >= 0) return this.#handle(this.#messages.splice(at, 1)[0]).then(() => false);
    const wake = this.#plan(survey);
    if (wake === undefined) return journal.flush(survey.standing).then(() => true);
    if (journal.cancels.length > 0 || run.unlogged.some(({ lazy }) => !lazy) || this.now() >= this.#showAt()) await journal.flush(survey.standing);
    for (const wait of survey.startable) this.#start(wait);
    const request = this.#messages[0];
    if (request && 'grant' in request && isCurrent(request.try)) {
      this.#messages.shift();
      await this.#commit(request.try, request.value, request.grant);
    } else if (!request) {
      await this.#sleep(Math.min(wake || Infinity, this.#showAt()), survey);
    }
    return false;
  }

  #showAt(): number { return (this.#run.unlogged[0]?.event.at_ms ?? Infinity) + lazyDelayMs; }

  /** Has the function hear all that is due. */
  async #absorb(): Promise<void> {
    const run = this.#run;
    while (!run.halt && !run.over) {
      const cancelling = this.#cancel !== '' && !run.cancelled;
      if (cancelling && run.noReturn) throw new Error('a cancel has come before its point of no return was logged');
      const due = cancelling ? event({ kind: 'cancel', error: this.#cancel }) : this.#due();
      const message = due ? undefined : this.#inbox.shift();
      if (due) await run.hear(due);
      else if (message) await this.#accept(message);
      else return;
    }
  }

  /** The end of a wait that needs nothing more. It interrupts what is to be. */
  #due(): HistoryEvent | undefined {
    // A signal is in time if it was sent in time, however long no worker has looked.
    const through = Math.min(this.now(), this.#inbox[0]?.at_ms ?? Infinity);
    let first: Wait | undefined;
    for (const wait of this.#run.waits) {
      if (!wait.interrupted) {
        if (!wait.step && wait.until !== 0 && wait.until <= through && (!first || wait.until < first.until)) first = wait;
      } else if (wait.began.kind === 'child') { // it goes on waiting: the child has steps to undo, or may be past its point of no return
        if (!wait.told) this.#journal.cancels.push({ name: JSON.parse(wait.began.value) as string, cancel: { reason: 'its parent has cancelled it', if_possible: true } });
        wait.told = true;
      } else if (wait.try && !wait.try.hangs) {
        wait.try.scope.end(new Error(failureTexts.cancelled));
      } else if (!this.#inbox.some((message) => resolves(message, wait))) { // one that was done by hand may have to be undone
        return event({ kind: 'failed', op: wait.number, failure: 'cancelled', error: 'it was cancelled', tries: wait.tries });
      }
    }
    if (!first) return undefined;
    const end = event({ kind: 'done', op: first.number, until_ms: first.until });
    return first.began.kind === 'await' ? { ...end, kind: 'failed', failure: 'timed_out', error: failureTexts.timed_out ?? '' } : end;
  }

  async #accept(message: HistoryEvent): Promise<void> {
    const run = this.#run;
    if (message.kind === 'signal') await this.#journal.finish(message.transaction);
    run.accepted++;
    run.unmatched = '';
    const senseless = (message.kind === 'done' || message.kind === 'failed') && run.find(message.op)?.began.kind !== 'child';
    await run.hear(senseless ? event({ kind: 'retry' }) : { ...message, transaction: '' });
    if (run.unmatched) run.stop(run.unmatched);
  }

  #survey(): Survey {
    const run = this.#run, now = this.now(), standing: Standing = {};
    const survey: Survey = { standing, startable: [], flying: false, listening: false, parked: false };
    for (const wait of run.waits) {
      const { name, kind } = wait.began;
      if (!standing.step || (wait.parked && !survey.parked) || (wait.lastError && !standing.error)) Object.assign(standing, { step: name, error: wait.lastError });
      if (kind === 'await') standing.awaited_signal ??= name;
      survey.listening ||= kind === 'await' || kind === 'child';
      if (wait.try) {
        survey.flying ||= !wait.try.hangs;
      } else if (wait.parked) {
        survey.parked = true;
      } else if (wait.step && wait.until <= now && !this.#working.ended()) {
        survey.startable.push(wait);
        if (kind !== 'undo' && wait.tries > 0 && run.overLimit()) run.stop(run.overLimit());
      } else if (wait.until !== 0) {
        standing.wake_ms = Math.min(standing.wake_ms ?? Infinity, wait.until);
      }
    }
    return survey;
  }

  /** Says when to look again, or 0. Or else it has the survey's standing give the run up. */
  #plan({ standing, startable, flying, listening, parked }: Survey): number | undefined {
    const run = this.#run, wake = standing.wake_ms ?? 0;
    if (flying || startable.length > 0) return wake;
    const linger = Math.min(run.length * lingerPerEventMs, maxLingerMs);
    const left = linger - (run.unlogged.length === 0 ? performance.now() - this.#journal.idleSince : 0);
    if (this.#working.ended()) standing.then = 'release';
    else if (parked) standing.then = 'stuck';
    else if (run.waits.length === 0) Object.assign(standing, { then: 'stuck', error: 'its branches wait for each other' });
    else if (this.linger && wake !== 0 && wake - this.now() <= Math.max(linger, shortTimerMs)) return wake;
    else if (this.linger && listening && linger >= minLingerMs && left > 0) return this.now() + Math.ceil(left);
    else standing.then = 'suspend';
    return undefined;
  }

  async #handle(message: Message | undefined): Promise<void> {
    if (!message) return;
    if ('news' in message) {
      if (message.watched) this.#watching = false;
      if (message.news) this.#learn(message.news);
    } else if (isCurrent(message.try)) {
      if ('ending' in message) await this.#conclude(message.try, message.ending);
      else if ('progress' in message) await this.#hearProgress(message.try.wait, message.progress);
    }
  }

  #learn({ lost, cancel = '', messages = [], skipped = '0' }: News): void {
    if (lost) this.#lose('the worker has lost the run');
    this.#cancel ||= cancel;
    const known = this.#received - Number(skipped), fresh = known < 0 ? [] : messages.slice(known);
    this.#inbox.push(...fresh.map(event));
    this.#received += fresh.length;
  }

  async #sleep(until: number, { listening, flying, startable }: Survey): Promise<void> {
    if (this.#life.ended() || (this.#working.ended() && !flying && !startable.some((wait) => wait.try))) return;
    if (listening && !this.#watching) {
      this.#watching = true;
      void this.host.news(this.#life.signal, this.lease(), newsWaitMs)
        .catch(() => this.#life.pause(newsWaitMs).then(() => undefined)) // the renewals bring it meanwhile
        .then((news) => { this.#post({ news, watched: true }); });
    }
    let alarm: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => {
      this.#wake = resolve;
      alarm = setTimeout(resolve, Math.max(0, Math.min(until - this.now(), 3_600_000)));
    });
    clearTimeout(alarm);
  }

  #start(wait: Wait): void {
    if (!wait.step || this.#working.ended()) return;
    wait.try = new Try(wait, wait.step, this.#working.signal, (attempt) => this.host.try(attempt), (attempt, report) => { this.#post({ ...report, try: attempt }); });
  }

  /** Gives the function the end of a try that has not committed its own record. */
  async #conclude(attempt: Try, ending: Ending): Promise<void> {
    const { wait } = attempt, run = this.#run;
    attempt.hangs = 'error' in ending && ending.error instanceof Hang;
    if (attempt.hangs) return;
    wait.try = undefined;
    if ('value' in ending) return run.hear(event({ kind: 'done', op: wait.number, value: ending.value, tries: wait.tries + 1 }));
    if (this.#working.ended()) return; // that is no fault of the step's
    await this.#hearProgress(wait, attempt.progress);
    // If an atomic try has committed after all, this event cannot be logged. If it is, that try cannot commit any more.
    await run.hear(failureOf(run, attempt, ending.error));
  }

  async #hearProgress(wait: Wait, value: string): Promise<void> {
    if (value !== wait.progress && !this.#run.overLimit()) await this.#run.hear(event({ kind: 'progress', op: wait.number, value }));
  }

  /** Lets an atomic try log its result. Nothing else is logged until its outcome. */
  async #commit(attempt: Try, value: string, grant: (record: Operation) => void): Promise<void> {
    const run = this.#run, { wait } = attempt;
    if (wait.interrupted || this.#working.ended()) return; // its signal has ended
    const done = event({ kind: 'done', op: wait.number, value, tries: wait.tries + 1, at_ms: this.now() });
    const count = run.unlogged.length; // these are lazy, and so have nothing beside them
    const record = this.#journal.record({ step: wait.began.name }, count);
    grant({ name: run.info.name, record: { ...record, events: [...record.events, done], accepted: run.accepted } });
    const ending = await attempt.ending;
    if ('error' in ending) return this.#conclude(attempt, ending);
    wait.try = undefined;
    await this.#journal.finish(ending.unfinished);
    run.add({ event: done });
    this.#journal.logged(count + 1);
    run.apply(done);
    await run.advance();
  }

  /** Ends the tries, so that none is still at work when the next worker undoes its step. */
  async #drain(why: unknown): Promise<void> {
    this.#working.end(why);
    for (const wait of this.#run.waits) await wait.try?.ending;
  }

  /** Logs what the function has heard. What it did after that is dropped, since other code may do otherwise. */
  async #park({ then, why }: NonNullable<Run['halt']>): Promise<void> {
    const run = this.#run, standing = { ...this.#survey().standing, then, error: why };
    await this.#drain(new Error(why));
    run.unlogged.length = run.unlogged.findLastIndex(({ heard }) => heard) + 1;
    this.#journal.cancels = [];
    this.host.warn(`the run ${run.info.name} is ${then}: ${why}`);
    await this.#journal.flush(standing);
  }
}
