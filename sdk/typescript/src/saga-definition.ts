// A saga's definition as an object. docs/sagas.md explains each field.
import { stringifyJson } from './json.js';
import type { Op } from './op.js';

export interface SagaRetry { tries?: number; stuckAfter?: number; backoffMs?: number; maxBackoffMs?: number; callTimeoutMs?: number }

interface CallStep {
  /** A URL. */
  action: string;
  payload?: unknown;
  method?: string;
  headers?: Record<string, string>;
  refuseOn?: number[];
  finalOn?: number[];
}

export type SagaStep = (CallStep | { txn: Op[] } | { sleepMs: number } | { signal: string }) & {
  name: string;
  /** A URL, or operations on the shards. */
  compensate?: string | Op[];
  compensatePayload?: unknown;
  compensateMethod?: string;
  timeoutMs?: number;
  retry?: SagaRetry;
  /** Once this step is done, the saga only goes forward. */
  pivot?: boolean;
};

export interface SagaDefinition {
  steps: SagaStep[];
  timeoutMs?: number;
  retry?: SagaRetry;
  callback?: string;
  retentionMs?: number;
  labels?: Record<string, string>;
  /** Makes `${...}` stand for earlier results and the input. Your users' text then belongs in the input alone. */
  template?: boolean;
}

/** Spells the keys and durations as a file does. Payloads, headers and labels stay as they are. */
function documentOf(object: object): object {
  return Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined).map(([key, value]: [string, unknown]) => {
    const name = key.replace(/Ms$/, '').replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    if (key.endsWith('Ms')) return [name, `${value as number}ms`];
    if (key === 'steps') return [name, (value as object[]).map(documentOf)];
    return [name, key === 'retry' ? documentOf(value as object) : value];
  }));
}

export function sagaText(definition: SagaDefinition): string {
  const text = stringifyJson(documentOf(definition));
  // A node of the first release would expand the text. It refuses this field.
  return !definition.template && text.includes('${') ? stringifyJson(documentOf({ ...definition, template: false })) : text;
}
