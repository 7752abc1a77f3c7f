// The workers' messages, as api/workflow.proto has them.
import { quote } from '../text.js';

const done = ['started', 'step', 'atomic', 'undo', 'timer', 'await', 'child', 'recorded', 'version', 'published', 'no_return', 'compensating', 'completed', 'compensated'] as const;
export type Kind = (typeof done)[number] | 'done' | 'failed' | 'retrying' | 'parked' | 'progress' | 'signal' | 'cancel' | 'retry' | 'resolved';
export type FailureKind = 'none' | 'refused' | 'exhausted' | 'cancelled' | 'timed_out';

/** Whether the function does this, as opposed to hearing it. */
export const isAct = (kind: Kind): boolean => (done as readonly Kind[]).includes(kind);

/** One entry of a history. */
export interface HistoryEvent {
  kind: Kind; name: string; op: number; value: string; at_ms: number; until_ms: number;
  failure: FailureKind; error: string; causes: string[]; tries: number; transaction: string;
}

/** Fills an event in. The API gives its times as strings. */
export function event(given: Partial<HistoryEvent> & { kind: Kind }): HistoryEvent {
  const { at_ms = 0, until_ms = 0 } = given as { at_ms?: number | string; until_ms?: number | string };
  return { name: '', op: 0, value: '', failure: 'none', error: '', causes: [], tries: 0, transaction: '', ...given, at_ms: Number(at_ms), until_ms: Number(until_ms) };
}

/** An event's size in protobuf, by which every language finds a history's limit at the same place. */
export function sizeOf(e: HistoryEvent): number {
  const varint = (n: number): number => Math.ceil(n.toString(2).length / 7);
  const texts = [e.name, e.value, e.error, e.transaction].filter(Boolean).concat(e.causes).map((text) => Buffer.byteLength(text));
  const numbers = [1, e.op, e.at_ms, e.until_ms, e.tries, e.failure === 'none' ? 0 : 1].filter(Boolean);
  return [...numbers, ...texts].reduce((sum, n) => sum + 1 + varint(n), 0) + texts.reduce((sum, n) => sum + n, 0);
}

const words: Partial<Record<Kind, string>> = {
  step: 'the step', atomic: 'the atomic step', undo: 'the undo of', timer: 'the sleep', await: 'the await of', child: 'the child',
  recorded: 'the recorded value', version: 'a version of', published: 'a new status', no_return: 'the point of no return',
  compensating: 'a failure', completed: 'a result', compensated: 'the end of the undos', signal: 'a wait, and the signal',
};

export const describe = ({ kind, name }: HistoryEvent): string => (words[kind] ?? `a wait, and ${kind}`) + (name && ` ${quote(name)}`);

export interface Parent { name: string; id: string; generation: number; op: number }
export interface Info { name: string; type: string; id: string; generation: number; events: number; labels: Record<string, string>; started_ms: string | number; cancel: string; parent?: Parent }
export interface History { workflow: Info; events: HistoryEvent[]; next_page: number }
export interface Task extends History { fence: string; accepted: string; received: string; transaction: string }
export interface Lease { name: string; fence: string; received: number; cancelled: boolean }
export interface News { fence?: string; lost?: boolean; cancel?: string; messages?: HistoryEvent[]; skipped?: string }

/** Where a run stands, and what becomes of it. */
export interface Standing { then?: 'keep' | 'release' | 'suspend' | 'stuck' | 'diverged'; wake_ms?: number; step?: string; awaited_signal?: string; error?: string }
export interface RunRecord extends Standing { fence: string; position?: number; events?: HistoryEvent[]; accepted?: number }

export interface Operation {
  name: string;
  start?: { type: string; input: string; labels?: Record<string, string>; parent?: Parent; key?: string };
  signal?: { name: string; value: string };
  cancel?: { reason: string; if_possible?: boolean };
  record?: RunRecord;
  report?: { id: string; generation: number; event: HistoryEvent };
}

/** The silence after which a worker loses a run. */
export const leaseMs = 2000;
