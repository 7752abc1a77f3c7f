// Sorts the errors of databases. A name that is wrongly left free costs a retry; one that is wrongly consumed refuses good work for a day.
import { AbortedError, chainOf, errorOf, messageOf, type OutcomeError } from '../errors.js';
import { type Cause, resultOf } from '../result.js';
import { line } from '../text.js';

const words = (list: string): ReadonlySet<string> => new Set(list.split(' '));

const operationCauses = words('check_failed out_of_bounds not_a_number overflow too_large quota no_run');
// These go by PostgreSQL's SQLSTATE or MySQL's number, or by a state's class. client/failure.go explains each.
const workClasses = words('02 21 22 23 27 44 P0');
const workCodes = words('1172 1265 1300 1366 1411 1525 1369 1644 3819');
const schemaCodes = words('2200H 167 22023 22P03 1052 1058 1136 1222');
const serverClasses = words('00 01 03 07 08 09 0A 0B 0F 0K 0L 0N 0P 0Z 10 20 24 25 26 28 2B 2D 2E 2F 34 35 38 39 3B 3D 3F 40 42 53 54 55 57 58 70 72 F0 HV HY OP S1 SR XA XX');
const conflictCodes = words('55P03 1205 3572 1614 1020');
const outageClasses = words('08 53 57 70');
const outageCodes = words('25P03 25P04 3024 25006 1290 1203 1226 26000 42P05');

/** `code` is MySQL's number, or else the state. All are empty for an error that is not a server's. */
export function codesOf(error: unknown): { state: string; code: string; family: string } {
  for (const each of chainOf(error)) {
    if (!(each instanceof Error)) continue;
    const { code, severity, sqlState, errno } = each as { code?: unknown; severity?: unknown; sqlState?: unknown; errno?: unknown };
    if (typeof sqlState === 'string' && sqlState !== '') return { state: sqlState, code: String(errno), family: sqlState.slice(0, 2) };
    if (typeof severity === 'string' && typeof code === 'string') return { state: code, code, family: code.slice(0, 2) };
  }
  return { state: '', code: '', family: '' };
}

export function causeOf(error: unknown): Cause {
  const { state, code, family } = codesOf(error);
  if (family === '40' || conflictCodes.has(code)) return 'conflict';
  return state === '' || outageClasses.has(family) || outageCodes.has(code) ? 'unavailable' : 'refused';
}

/** Why a unit cannot commit. */
export class Failure extends Error {
  constructor(readonly kind: Cause, reason: string, driverError?: unknown) {
    super(line(reason.replace(/\s+/g, ' ').trim()), driverError === undefined ? undefined : { cause: driverError });
  }

  /** Whether it is the data's answer to the work, and so consumes a name. */
  inWork(): boolean {
    if (this.kind !== 'refused') return operationCauses.has(this.kind);
    const { state, code, family } = codesOf(this.cause);
    // With no state, a statement has ended the transaction. Part of that work may have committed, so it must not run again.
    if (state === '') return true;
    const refusesWork = workCodes.has(code) || (!schemaCodes.has(code) && (workClasses.has(family) || !serverClasses.has(family)));
    return refusesWork && !messageOf(this.cause).includes('no partition of relation');
  }

  as(outcome: 'aborted' | 'unknown', name = ''): OutcomeError {
    return errorOf(resultOf({ outcome, cause: this.kind, reason: this.message }, name), this.cause);
  }
}

/** Whether an error is an abort that trying again would not change: a check, a constraint, a bad value, a count of rows. */
export function isPermanent(error: unknown): boolean {
  return error instanceof AbortedError && error.result.cause !== 'quota' && new Failure(error.result.cause, '', error.cause).inWork();
}
