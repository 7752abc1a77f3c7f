import { InvalidError } from './errors.js';

export const maxReasonBytes = 1024;
export const maxNameBytes = 256;

/** Cuts text to so many bytes of UTF-8, between two characters. */
export function cut(text: string, bytes: number): string {
  const whole = text.toWellFormed();
  return whole.slice(0, new TextEncoder().encodeInto(whole, new Uint8Array(bytes)).read);
}

/** Makes text one line that the protocol takes as a reason. */
export function line(text: string): string {
  return cut(text.split(/\p{Cc}+/u).filter(Boolean).join(' '), maxReasonBytes);
}

/** Says what is wrong with a name, if anything is. */
export function flawOf(what: string, name: string): string | undefined {
  if (typeof name !== 'string' || name === '') return `the ${what} is empty, or is no string`;
  if (Buffer.byteLength(name) > maxNameBytes) return `the ${what} has ${Buffer.byteLength(name)} bytes; the limit is ${maxNameBytes}`;
  if (!name.isWellFormed() || /\p{Cc}/u.test(name)) return `the ${what} must be UTF-8 text without control characters`;
  return undefined;
}

export function checkName(name: string, what = 'name'): string {
  const flaw = flawOf(what, name);
  if (flaw !== undefined) throw new InvalidError(flaw);
  return name;
}

/** An empty idempotency key is refused, since the caller would take the request for safe to repeat. */
export function optionalName(name: string | undefined): string {
  return name === undefined ? '' : checkName(name);
}

export const quote = (text: string): string => JSON.stringify(text);
