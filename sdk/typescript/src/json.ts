// JSON in which 64-bit integers stay exact. Node 20's parser does not show a number's digits, so they pass as marked strings.
import { randomUUID } from 'node:crypto';

/** An integer of up to 64 bits. From JSON it is a number if that is exact, and otherwise a bigint. */
export type Int64 = number | bigint;

/** What a value is once it has been through JSON, as each of a workflow's has. */
export type Stored<T> = unknown extends T ? unknown
  : T extends bigint ? Int64
  : T extends string | number | boolean | null ? T
  : T extends { toJSON(): infer J } ? Stored<J>
  : T extends readonly unknown[] ? { [K in keyof T]: Stored<T[K]> }
  : T extends object ? { [K in keyof T]: Stored<Exclude<T[K], undefined>> | (undefined extends T[K] ? undefined : never) }
  : null;

const tokens = /"[^"\\]*(?:\\.[^"\\]*)*"|-?[1-9]\d*(?:\.\d+)?(?:[eE][+-]?\d+)?|0(?:\.\d+)?(?:[eE][+-]?\d+)?/g;

/** JSON.parse, but an integer that a number would round becomes a bigint. */
export function parseJson(text: string): unknown {
  const plain: unknown = JSON.parse(text);
  if (!/\d{16}/.test(text)) return plain;
  const mark = randomUUID();
  const marked = text.replace(tokens, (token) => (/^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${mark}${token}"` : token));
  return JSON.parse(marked, (_, value: unknown) => (typeof value === 'string' && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value));
}

/** JSON.stringify, but it writes a bigint as a number, and refuses what it would silently lose. */
export function stringifyJson(value: unknown): string {
  const mark = randomUUID();
  const text = JSON.stringify(value ?? null, (_, each: unknown) => {
    if (typeof each === 'bigint') return `${mark}${each}`;
    if (typeof each === 'number' && !Number.isFinite(each)) throw new TypeError(`JSON has no ${each}`);
    if (Number.isInteger(each) && !Number.isSafeInteger(each)) return mark + (each as number).toExponential(); // so that it comes back as a number
    if (each instanceof Map || each instanceof Set || each instanceof Promise) throw new TypeError(`JSON has no ${each.constructor.name}`);
    return each;
  }) as string | undefined;
  if (text === undefined) throw new TypeError(`JSON has no ${typeof value}`);
  return text.includes(mark) ? text.replace(new RegExp(`"${mark}([^"]*)"`, 'g'), '$1') : text;
}

/** Renames an object's own keys from the API's spelling, and leaves their values alone. */
export function camelKeys(object: object): object {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase()), value]));
}
