import { InvalidError } from './errors.js';

/** A row of an outbox. Events with one `aggregateid` are delivered in order. */
export interface Event {
  /** A random UUID by default. */
  id?: string;
  aggregatetype: string;
  aggregateid: string;
  type: string;
  /** Text, as a rule JSON. */
  payload?: string;
}

export const maxEventIdBytes = 128;
export const maxPayloadBytes = 1 << 20;

export function checkEvent(event: Event): void {
  const limits = { id: maxEventIdBytes, aggregatetype: 1024, aggregateid: 1024, type: 1024, payload: maxPayloadBytes };
  for (const [field, limit] of Object.entries(limits)) {
    const bytes = Buffer.byteLength(event[field as keyof Event] ?? '');
    if (bytes === 0 && field !== 'id' && field !== 'payload') throw new InvalidError(`the event's ${field} is empty`);
    if (bytes > limit) throw new InvalidError(`the event's ${field} has ${bytes} bytes; the limit is ${limit}`);
  }
}
