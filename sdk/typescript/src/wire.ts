// The node's messages, as api/*.proto has them in JSON. 64-bit numbers are strings.
import type { Attempt, Cause, Outcome, Page } from './result.js';

export type Verdict = 'wait' | 'commit' | 'roll_back';
export interface RequestId { expires_ns: string; nonce: string }
export interface Read { key: string; found: boolean; value?: string; binary_value?: string; version: string; operation: number }

export interface Answer {
  outcome: Outcome;
  name?: string;
  cause?: Cause;
  reason?: string;
  operation?: number;
  replayed?: boolean;
  shards?: string[];
  reads?: Read[];
  pages?: Page[];
  verdict?: Verdict;
  latest_attempt?: Attempt;
  response?: string;
  binary_response?: string;
  reads_dropped?: boolean;
  at?: string;
  outdated?: boolean;
}

export interface Vote {
  resource: string;
  number: string;
  certain: boolean;
  identity: string;
  read_only?: boolean;
  xid?: string;
  server?: string;
  position?: string;
}

export interface Resource { name: string; database: 'postgres' | 'mysql'; identity: string; role: string; roles: string[] }
export interface Clock { now_ns: string; cluster: string; leading: boolean }
export interface Snapshot { at: string; life_ms: number }
export interface Ending { ended?: Answer }
export interface Prepared extends Ending { receipt: string; shards: string[]; reads: Read[]; pages: Page[] }
