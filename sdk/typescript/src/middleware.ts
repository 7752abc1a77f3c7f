// Runs an HTTP handler within its caller's transaction.
import type { IncomingMessage, ServerResponse } from 'node:http';
import { receiptHeader, transactionHeader } from './carry.js';
import type { Client } from './client.js';
import { AbortedError, AlreadyCommittedError, DecreeError, ignore, InvalidError, UnavailableError, UnknownOutcomeError } from './errors.js';
import { HeldResponse } from './held-response.js';
import type { JoinedUnit } from './join.js';

export interface MiddlewareOptions {
  /** Bounds the handler and its prepare. The default is the client's. */
  timeoutMs?: number;
  /** Hears why a handler's answer was replaced by an error. The default prints those that are not the SDK's own. */
  onError?: (error: unknown, request: IncomingMessage) => void;
}

const units = new WeakMap<IncomingMessage, JoinedUnit>();

/** The unit of a request that has passed `middleware`. */
export function unitOf(request: IncomingMessage): JoinedUnit {
  const unit = units.get(request);
  if (!unit) throw new InvalidError("the request has not passed Decree's middleware");
  return unit;
}

class NotSuccessful extends Error {}

/**
 * A listener for node:http. With the header Decree-Transaction, the handler joins that transaction, and a 2xx answer is held back until its
 * work is prepared, and gets a receipt. Without it, the handler has a transaction of its own. Any other status, or an error, aborts.
 */
export function transactional<In extends IncomingMessage, Out extends ServerResponse>(
  client: Client, handler: (request: In, response: Out, unit: JoinedUnit) => unknown, options: MiddlewareOptions = {},
): (request: In, response: Out) => void {
  const { timeoutMs, onError = (error) => { if (!(error instanceof DecreeError)) console.error(error); } } = options;
  const serve = async (request: In, response: Out): Promise<void> => {
    const held = new HeldResponse(response), gone = new AbortController(), bounds = { timeoutMs, signal: gone.signal };
    response.once('close', () => { gone.abort(new DecreeError('the caller has left')); });
    let status = undefined as number | undefined, began = false as boolean;
    const run = async (unit: JoinedUnit): Promise<void> => {
      began = true;
      units.set(request, unit);
      await handler(request, response, unit);
      status = await held.ended;
      if (!isSuccess(status)) throw new NotSuccessful(`the handler has answered ${status}`);
    };
    const id = request.headers[transactionHeader.toLowerCase()];
    try {
      if (id === undefined) await alone(client, run, bounds);
      else response.setHeader(receiptHeader, (await client.join(String(id), run, bounds)).receipt);
      held.release();
    } catch (error) {
      if (status !== undefined && !isSuccess(status)) { held.release(); return; }
      held.replace(...answerTo(error, began));
      onError(error, request);
    }
  };
  return (request, response) => { serve(request, response).catch((error: unknown) => response.destroy(error as Error)); };
}

/** `transactional` for Express and the like. The routes behind it find their unit with `unitOf`, and their work ends with their answer. */
export function middleware(client: Client, options: MiddlewareOptions = {}): (request: IncomingMessage, response: ServerResponse, next: () => void) => void {
  return (request, response, next) => { transactional(client, () => { next(); }, options)(request, response); };
}

const isSuccess = (status: number): boolean => status >= 200 && status < 300;

/** The transaction is an open one, so that the handler can carry it on to further services. */
async function alone(client: Client, run: (unit: JoinedUnit) => Promise<void>, bounds: { timeoutMs: number | undefined; signal: AbortSignal }): Promise<void> {
  let id = '';
  await client.transaction((transaction) => { id = transaction.id; return transaction.join(run, bounds); });
  await client.finish(id, bounds).catch(ignore); // it has committed; this only lets the caller read its own writes
}

/** A database's message may quote data, so it stays out of the answer. */
function answerTo(error: unknown, began: boolean): [number, string] {
  if (error instanceof AbortedError) return [409, `the transaction has aborted: ${error.result.cause}`];
  if (error instanceof AlreadyCommittedError) return [409, 'the transaction has committed without this request'];
  if (error instanceof UnknownOutcomeError) return [504, 'the outcome of the transaction is unknown'];
  if (error instanceof UnavailableError) return [503, 'the transaction coordinator is unavailable'];
  return error instanceof InvalidError && !began ? [400, error.message] : [500, 'the request has failed'];
}
