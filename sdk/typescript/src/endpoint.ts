// One node's HTTP port: a single exchange with it, and its health.
import http from 'node:http';
import https from 'node:https';
import { buffer } from 'node:stream/consumers';
import type { ConnectionOptions } from 'node:tls';
import { InvalidError } from './errors.js';
import { within } from './scope.js';
import { quote } from './text.js';

/** How long a call may take before its node is asked whether it is well. One that merely waits for a lock is left alone. */
export const probeMs = 750;
const probeLifeMs = 100;
const connectMs = 2000;
/** Below the idle time-outs of most proxies, since a send on a connection that is being closed may have arrived. */
const idleMs = 30_000;

export type TlsOptions = Pick<ConnectionOptions, 'ca' | 'cert' | 'key' | 'servername' | 'checkServerIdentity' | 'minVersion'>;
export type Health = 'silent' | 'cut off' | 'well';

/** Only a node's own error is `refused`. Without a status there was no answer, and `connected` tells whether the request may have arrived. */
export type Reply = { status: number; text: string; refused: boolean } | { status?: undefined; connected: boolean; error: unknown };

export class Endpoint {
  /** Counts the node's answers. */
  answers = 0;
  readonly #url: URL;
  readonly #agent: http.Agent;
  readonly #headers: Record<string, string> = { 'Content-Type': 'application/json' };
  #probe: Promise<Health> | undefined;

  constructor(readonly address: string, tls: TlsOptions | undefined, token: string | undefined) {
    const url = `${tls ? 'https' : 'http'}://${address}`;
    if (!/^[^/@?#\s]+:\d+$/.test(address) || !URL.canParse(url)) throw new InvalidError(`the endpoint ${quote(address)} is not HOST:PORT`);
    this.#url = new URL(url);
    if (token) {
      if (/[^!-~]/.test(token)) throw new InvalidError('the token has a space or a character that no token has');
      if (!tls && !/^(localhost|127(\.\d+){3}|\[::1\])$/.test(this.#url.hostname)) {
        throw new InvalidError(`the token would travel to ${address} in the clear; use TLS`);
      }
      this.#headers.Authorization = `Bearer ${token}`;
    }
    const options = { keepAlive: true, noDelay: true, timeout: idleMs };
    this.#agent = tls ? new https.Agent({ ...tls, ...options }) : new http.Agent(options);
  }

  exchange(path: string, body: string | undefined, cluster: string | undefined, signal: AbortSignal): Promise<Reply> {
    const secure = this.#url.protocol === 'https:';
    return new Promise((resolve) => {
      let connected = false;
      const headers = { ...this.#headers, ...(cluster !== undefined && { 'Decree-Cluster': cluster }) };
      const request = (secure ? https : http).request(this.#url, { path, method: body === undefined ? 'GET' : 'POST', headers, agent: this.#agent });
      const settle = (reply: Reply): void => {
        clearTimeout(slow);
        signal.removeEventListener('abort', leave);
        resolve(reply);
      };
      const fail = (error: unknown): void => {
        request.destroy(); // so that it cannot be sent after it is reported as unsent
        settle({ connected, error });
      };
      const leave = (): void => { fail(signal.reason); };
      const slow = setTimeout(() => { if (!connected) fail(new Error('no connection in time')); }, connectMs);
      signal.addEventListener('abort', leave);
      request.on('error', fail).on('socket', (socket) => {
        if (request.reusedSocket || (!secure && !socket.connecting)) connected = true;
        else socket.once(secure ? 'secureConnect' : 'connect', () => { connected = true; });
      }).on('response', (response) => {
        connected = true;
        buffer(response).then((bytes) => { settle({ status: response.statusCode ?? 0, text: bytes.toString(), refused: 'decree-refused' in response.headers }); }, fail);
      }).end(body);
      if (signal.aborted) leave();
    });
  }

  /** One probe serves all calls for a while, so that a slow node is not flooded with them. */
  health(): Promise<Health> {
    return this.#probe ??= within(undefined, probeMs, async ({ signal }) => {
      const before = this.answers;
      const { status } = await this.exchange('/ready', undefined, undefined, signal);
      setTimeout(() => { this.#probe = undefined; }, probeLifeMs).unref();
      if (status !== undefined) return status === 200 ? 'well' : 'cut off';
      return this.answers === before ? 'silent' : 'well'; // it is only busy, and sending everything again would make that worse
    });
  }

  close(): void { this.#agent.destroy(); }
}
