// @ts-check

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

/** @param {number} n */
export const number = (n) => (n < 10 ? short : whole).format(n);

/** @type {(n: number, noun: string) => string} */
export const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {string[]} words */
export const listed = (words) => new Intl.ListFormat("en").format(words);

/** @param {number} ms */
export function duration(ms) {
  const minutes = Math.floor(ms / 60_000);
  if (ms < 1000) return `${number(ms)} ms`;
  if (minutes < 1) return `${number(ms / 1000)} s`;
  if (minutes < 60) return `${minutes} min ${Math.floor(ms / 1000) % 60} s`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return `${number(minutes / 60 / 24)} days`;
}

/** @param {number} n */
export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, n)) / 10));
  return `${number(n / 1024 ** power)} ${units[power]}`;
}

/** @param {number} share */
export const percent = (share) => `${(100 * share).toFixed(2)}%`;
