// Carries a transaction to another service over HTTP, and its receipts back.
import { DecreeError } from './errors.js';

export const transactionHeader = 'Decree-Transaction';
export const receiptHeader = 'Decree-Receipt';

/** A service has answered 2xx and has not joined, so what it did is outside of the transaction. That then aborts. */
export class NoReceiptError extends DecreeError {}

/** A proxy may join repeated headers with commas, and so does a service that has called others. */
export const receiptsIn = (text: string): string[] => text.split(',').map((receipt) => receipt.trim()).filter(Boolean);

/** The parts of a transaction that one process has gathered, or is still waiting for. */
export class Receipts {
  readonly all: string[] = [];
  /** The failure of a part without which the rest must not commit. */
  missing: { error: unknown } | undefined;
  readonly #pending = new Set<Promise<unknown>>();

  constructor(private readonly transaction: string) {}

  add<Part extends { receipt: string }>(part: Promise<Part>): Promise<Part> {
    return this.#track(part.then((made) => {
      this.all.push(...receiptsIn(made.receipt));
      return made;
    }));
  }

  /** A call that fails counts as missing too: its service may have been meant to take part, and nothing has told the cluster. */
  fetch(via: typeof fetch, input: string | URL | Request, init?: RequestInit): Promise<Response> {
    return this.#track((async () => {
      const headers = new Headers(init?.headers ?? (input instanceof Request ? input.headers : undefined));
      headers.set(transactionHeader, this.transaction);
      const response = await via(input, { ...init, headers });
      const receipts = receiptsIn(response.headers.get(receiptHeader) ?? '');
      if (!response.ok) {
        this.missing ??= { error: new Error(`a service has answered ${response.status}`) };
      } else if (receipts.length === 0) {
        await response.body?.cancel();
        throw new NoReceiptError(`the service has answered ${response.status} with no ${receiptHeader}, and so has not joined the transaction`);
      } else {
        this.all.push(...receipts);
      }
      return response;
    })());
  }

  /** Waits for the parts that nobody has awaited, so that a commit leaves none out. */
  async settled(): Promise<void> {
    while (this.#pending.size > 0) await Promise.all(this.#pending);
  }

  #track<T>(part: Promise<T>): Promise<T> {
    const watched: Promise<unknown> = part.catch((error: unknown) => { this.missing ??= { error }; }).finally(() => this.#pending.delete(watched));
    this.#pending.add(watched);
    return part;
  }
}
