// The cluster's calls to a service over HTTP: their signatures, and the listeners for a barrier and an inbox.
import { createHmac, timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from 'node:http';
import { type Barrier, type Call, type CallOp, checkCall, type Inbox, isRefusal, type ReceivedEvent, RecordedRefusal, StillWorking } from './barrier.js';
import { InvalidError, messageOf } from './errors.js';

/** Holds a callback, which has every step's result. */
const maxCallBytes = 8 << 20;
/** Allows for clocks that differ. Within it, a replay is a duplicate like any other. */
const signatureLifeMs = 5 * 60_000;
const eventHeaders = ['ce-id', 'ce-aggregatetype', 'ce-subject', 'ce-type'] as const;

/** `url` is the path and the query, as they were sent. */
export interface SignedRequest { url: string; headers: IncomingHttpHeaders; body: string | Uint8Array }

export interface SigningOptions {
  /** What the nodes' --service-key-file holds. If the option is there, only calls that a node has signed get through. */
  key?: string | Uint8Array;
}

const headerOf = (headers: IncomingHttpHeaders, name: string): string => String(headers[name] ?? '');

/** Whether a node has signed a call, lately, with this key. */
export function verifySignature(key: string | Uint8Array, { url, headers, body }: SignedRequest): boolean {
  const secret = Buffer.from(Buffer.from(key).toString('latin1').replace(/^[\t-\r ]+|[\t-\r ]+$/g, ''), 'latin1');
  const signature = headerOf(headers, 'decree-signature'), unix = /^t=(\d+),/.exec(signature)?.[1];
  if (secret.length === 0 || unix === undefined || Math.abs(Date.now() - Number(unix) * 1000) > signatureLifeMs) return false;
  const signed = [unix, url, ...eventHeaders.map((name) => headerOf(headers, name)), ''].join('\n');
  const wanted = Buffer.from(`v1=${createHmac('sha256', secret).update(signed, 'latin1').update(body).digest('hex')}`);
  // Other fields are passed over, so that a node may add those of another key or scheme.
  return signature.split(',').map((field) => Buffer.from(field)).some((field) => field.length === wanted.length && timingSafeEqual(field, wanted));
}

async function bodyOf(request: IncomingMessage): Promise<Buffer> {
  if (request.readableEnded) {
    const { body } = request as { body?: unknown };
    if (Buffer.isBuffer(body)) return body;
    throw new Error('the body has been read already; mount this handler before any body parser');
  }
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of request as AsyncIterable<Buffer>) {
    if ((bytes += chunk.length) > maxCallBytes) throw new InvalidError(`the body has more than ${maxCallBytes} bytes`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

function statusOf(error: unknown): number {
  return isRefusal(error) ? 409 : error instanceof StillWorking ? 425 : 500;
}

type Listener = (request: IncomingMessage, response: ServerResponse) => void;

function listener<T>(options: SigningOptions, read: (request: SignedRequest) => T, run: (what: T, request: IncomingMessage, signal: AbortSignal) => Promise<string>): Listener {
  const { key = '' } = options; // one that is there but undefined is a setting gone missing
  if ('key' in options && key.length === 0) throw new InvalidError('the service key is empty');
  return (request, response) => {
    const reply = (status: number, text: string): void => {
      response.writeHead(status, { 'Content-Type': status === 200 ? 'application/json' : 'text/plain; charset=utf-8' }).end(text);
    };
    const gone = new AbortController();
    response.once('close', () => { gone.abort(); });
    let status: number | undefined = 400;
    void bodyOf(request).then(async (body) => {
      // Express cuts a router's prefix off the url.
      const call = { url: (request as { originalUrl?: string }).originalUrl ?? request.url ?? '', headers: request.headers, body };
      if (options.key !== undefined && !verifySignature(options.key, call)) { reply(401, "the call is not signed with this service's key, or is too old"); return; }
      const what = read(call);
      status = undefined;
      reply(200, await run(what, request, gone.signal));
    }).catch((error: unknown) => {
      if (error instanceof RecordedRefusal) response.setHeader('Decree-Refusal', 'final');
      reply(status ?? statusOf(error), messageOf(error));
    });
  };
}

function callOf({ url, headers, body }: SignedRequest): Call {
  const query = new URLSearchParams(url.slice(url.indexOf('?') + 1)), age = headerOf(headers, 'decree-age');
  const call = {
    gid: query.get('gid') ?? '', branch: query.get('branch_id') ?? '', op: query.get('op') as CallOp,
    payload: body.toString(), ageMs: /^\d{1,10}$/.test(age) ? Number(age) * 1000 : 0,
  };
  checkCall(call);
  return call;
}

function eventOf({ headers, body }: SignedRequest): ReceivedEvent {
  const [id, aggregatetype, aggregateid, type] = eventHeaders.map((name) => {
    if (!headers[name]) throw new InvalidError(`the header ${name} is missing`);
    return decodeURIComponent(headerOf(headers, name));
  }) as [string, string, string, string];
  return { id, aggregatetype, aggregateid, type, payload: body.toString() };
}

/** A listener for a saga's step or a reservation, with `Barrier.run` behind it. */
export function barrierHandler<Handle>(
  barrier: Barrier<Handle>, handler: (transaction: Handle, call: Call, request: IncomingMessage) => unknown, options: SigningOptions = {},
): Listener {
  return listener(options, callOf, (call, request, signal) => barrier.run(call, (transaction) => handler(transaction, call, request), { signal }));
}

/** A webhook for a relay, with `Inbox.run` behind it. */
export function inboxHandler<Handle>(inbox: Inbox<Handle>, handler: (transaction: Handle, event: ReceivedEvent) => unknown, options: SigningOptions = {}): Listener {
  return listener(options, eventOf, (event, _, signal) => inbox.run(event, handler, { signal }).then(() => ''));
}
