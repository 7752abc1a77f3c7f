import { causeOf, codesOf } from './failure.js';

const name = String.raw`(?:(\w+)|\x60([^\x60]+)\x60|"([^"]+)")\s*;?\s*$`;
const setting = new RegExp(String.raw`^\s*SAVEPOINT\s+${name}`, 'i');
const rollingBack = new RegExp(String.raw`^\s*ROLLBACK\s+(?:WORK\s+)?TO\s+(?:SAVEPOINT\s+)?${name}`, 'i');

function nameIn(pattern: RegExp, sql: string): string | undefined {
  const match = pattern.exec(sql);
  return (match?.[1] ?? match?.[2] ?? match?.[3])?.toLowerCase();
}

/** Keeps a failed statement's error until a rollback to an earlier savepoint undoes it. MySQL would go on without the statement. */
export class Savepoints {
  standing: unknown;
  /** Those that were set while no failure stood. */
  readonly #sound = new Set<string>();
  #final = false;
  /** An error with which the server may have rolled the whole transaction back. */
  #lost: unknown;

  /** Outside XA, a statement after such an error would commit by itself. A rollback to a savepoint shows whether the transaction has lasted. */
  admit(sql: string): void {
    if (this.#lost !== undefined && nameIn(rollingBack, sql) === undefined) throw this.#lost as Error;
  }

  failed(error: unknown): void {
    const { state, code, family } = codesOf(error), lockTableFull = '1206';
    if (state !== '' && (causeOf(error) !== 'refused' || code === lockTableFull)) this.#lost ??= error;
    this.standing ??= error;
    this.#final ||= state === '' || family === '40'; // a deadlock has rolled everything back
  }

  succeeded(sql: string): void {
    const set = nameIn(setting, sql), back = nameIn(rollingBack, sql);
    if (back !== undefined) {
      this.#lost = undefined;
      if (this.#sound.has(back) && !this.#final) this.standing = undefined;
    } else if (set !== undefined) {
      if (this.standing === undefined) this.#sound.add(set);
      else this.#sound.delete(set);
    } else if (this.standing !== undefined && /savepoint/i.test(sql) && !/^\s*RELEASE\s[^;]*$/i.test(sql)) {
      this.#sound.clear(); // it may have moved one past the failure
    }
  }
}
