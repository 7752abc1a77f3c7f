// A run's values, which are JSON text. Empty text stands for null.
import { InvalidError, messageOf } from '../errors.js';
import { parseJson, stringifyJson } from '../json.js';

export const maxStatusBytes = 4 << 10;

/** Checks a value that has come from JSON, as a schema's `parse` does, and throws if it does not fit. */
export type Parse<T> = (value: unknown) => T;

export function encode(what: string, value: unknown, limit = 256 << 10): string {
  let text: string;
  try {
    text = stringifyJson(value);
  } catch (cause) {
    throw new InvalidError(`the ${what} does not encode as JSON: ${messageOf(cause)}`, { cause });
  }
  if (Buffer.byteLength(text) > limit) throw new InvalidError(`the ${what} has ${Buffer.byteLength(text)} bytes; the limit is ${limit >> 10} KiB`);
  return text;
}

export function decode<T>(what: string, text: string, parse?: Parse<T>): T {
  const value = parseJson(text || 'null');
  try {
    return parse ? parse(value) : value as T;
  } catch (cause) {
    throw new InvalidError(`the ${what} does not fit its type: ${messageOf(cause)}`, { cause });
  }
}
