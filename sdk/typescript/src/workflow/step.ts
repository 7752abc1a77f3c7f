import type { Unit } from '../sql/work.js';

/** One try of a step or an undo. */
export interface StepContext {
  /** Ends at the time-out, at a cancel, and when the worker stops or loses the run. */
  readonly signal: AbortSignal;
  /** 32 hex digits that are the same for each try, on any worker, and differ from those of all other steps. */
  readonly idempotencyKey: string;
  /** In an undo, the key of its step. */
  readonly undoneKey: string;
  /** Counts the tries from 1. */
  readonly attempt: number;
  /** What was last logged of an earlier try's heartbeats, or null. */
  readonly progress: unknown;
  /** Says that a long step is alive, and how far it has got, in up to 4 KiB. It throws once the signal has ended. */
  heartbeat(progress?: unknown): void;
}

/** How a step is tried. Its undo shares this. */
export interface Policy {
  /** No limit by default. A try that a crash cuts short does not count. */
  attempts?: number;
  /** 20 by default. */
  undoAttempts?: number;
  /** Doubles after each failure, from 100 ms up to a minute by default. */
  backoffMs?: number;
  maxBackoffMs?: number;
  /** For each try: a minute by default, none with a heartbeat time-out, and 10 s for an atomic step. */
  timeoutMs?: number;
  heartbeatTimeoutMs?: number;
}

/** Each of these resolves to JSON text. */
export type Action = { run: (step: StepContext) => Promise<string> } | { transact: (unit: Unit, step: StepContext) => Promise<string> };

/** A step as the function has asked for it. */
export interface Step {
  name: string;
  action: Action;
  undo?: Action | undefined;
  /** Throws if a result does not fit. */
  check?: (text: string) => unknown;
  policy: Policy;
}
