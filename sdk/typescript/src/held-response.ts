import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';

const held = ['writeHead', 'flushHeaders', 'write', 'end'] as const;

/** Keeps all that a handler writes from leaving, until its transaction's part is safe. */
export class HeldResponse {
  /** Resolves to the status, once the handler has ended the response. */
  readonly ended: Promise<number>;
  readonly #chunks: Buffer[] = [];
  readonly #originals: Pick<ServerResponse, (typeof held)[number]>;
  readonly #headersBefore: OutgoingHttpHeaders;
  #status: number | undefined;

  constructor(private readonly response: ServerResponse) {
    this.#headersBefore = response.getHeaders();
    this.#originals = Object.fromEntries(held.map((method) => [method, response[method].bind(response)])) as unknown as ServerResponse;
    this.ended = new Promise((resolve) => {
      Object.assign(response, {
        flushHeaders: () => undefined,
        writeHead: (status: number, ...rest: unknown[]) => { this.#head(status, rest); return response; },
        write: (...parts: unknown[]) => { this.#keep(parts, (done) => { process.nextTick(done); }); return true; },
        end: (...parts: unknown[]) => {
          this.#keep(parts, (done) => response.once('finish', done));
          resolve(this.#status ??= response.statusCode);
          return response;
        },
      });
    });
  }

  /** Sends what the handler has written. */
  release(): void {
    this.response.statusCode = this.#status ?? this.response.statusCode;
    this.#send(Buffer.concat(this.#chunks));
  }

  /** Sends an error in its place. */
  replace(status: number, text: string): void {
    const { response } = this;
    for (const name of response.getHeaderNames()) response.removeHeader(name);
    for (const [name, value] of Object.entries(this.#headersBefore)) if (value !== undefined) response.setHeader(name, value);
    Object.assign(response, { statusCode: status, statusMessage: '' }).setHeader('Content-Type', 'text/plain; charset=utf-8');
    this.#send(Buffer.from(`${text}\n`));
  }

  /** A handler that is still at work, as after a deadline, goes on writing into nothing. */
  #send(body: Buffer): void {
    const { response } = this;
    Object.assign(response, this.#originals).end(body);
    Object.assign(response, { setHeader: () => response, write: () => true, end: () => response });
    if (response.headersSent) Object.assign(response, { writeHead: () => response });
  }

  #head(status: number, rest: unknown[]): void {
    this.response.statusCode = status;
    if (typeof rest[0] === 'string') this.response.statusMessage = rest[0];
    const headers = rest.find((part) => typeof part === 'object' && part !== null);
    if (Array.isArray(headers)) {
      const flat = (Array.isArray(headers[0]) ? headers.flat() : headers) as string[];
      for (let at = 0; at + 1 < flat.length; at += 2) this.response.appendHeader(flat[at] ?? '', flat[at + 1] ?? '');
    } else {
      for (const [name, value] of Object.entries(headers ?? {})) this.response.setHeader(name, value as string);
    }
  }

  #keep(parts: unknown[], later: (done: () => void) => void): void {
    const [chunk, encoding] = parts, done = parts.at(-1);
    if (this.#status === undefined && typeof chunk === 'string') this.#chunks.push(Buffer.from(chunk, typeof encoding === 'string' ? encoding as BufferEncoding : 'utf8'));
    if (this.#status === undefined && chunk instanceof Uint8Array) this.#chunks.push(Buffer.from(chunk));
    if (typeof done === 'function') later(done as () => void);
  }
}
