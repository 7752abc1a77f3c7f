import type { Scope } from '../scope.js';
import type { Session } from './session.js';

/** Has the deadline come first, so that the failure is a time-out and not a conflict. */
const marginMs = 250;
/** A statement that asks about the one before it, which a SET in between would spoil. */
const diagnostics = /(row_count|found_rows)\s*\(|@@\S*(warning|error)_count|show\s.*(warnings|errors)|get\s.*diagnostics/i;

/**
 * Keeps a MySQL session's lock time-outs at the time that its branch has left. The server does
 * not notice a closed connection in a lock wait, so the branch would keep its locks until that ends.
 */
export class LockWait {
  #current: string;
  /** The application's statements use the settings themselves. */
  #overridden = false;

  /** `original` is the seconds for rows and for tables, with a space between. */
  constructor(private readonly session: Session, private readonly original: string) {
    this.#current = original;
  }

  async limit(scope: Scope, statement: string): Promise<void> {
    this.#overridden ||= /lock_wait_timeout/i.test(statement);
    if (this.#overridden || diagnostics.test(statement)) return;
    const left = Math.floor((scope.leftMs + marginMs) / 1000) + 1;
    await this.#set(scope, this.original.split(' ').map((seconds) => Math.min(Number(seconds), left)).join(' '));
  }

  /** Comes before a prepare or a commit, which must not be cut short, and before the connection goes back to its pool. */
  restore(scope: Scope): Promise<void> { return this.#set(scope, this.original); }

  async #set(scope: Scope, wanted: string): Promise<void> {
    if (wanted === this.#current) return;
    const [row, table] = wanted.split(' ').map(Number) as [number, number];
    await this.session.query(scope, `SET SESSION innodb_lock_wait_timeout = ${row}, lock_wait_timeout = ${table}`);
    this.#current = wanted;
  }
}
