export type { AtomicOptions } from './atomic.js';
export { Barrier, type Call, type CallHandler, type CallOp, Inbox, type ReceivedEvent, Refusal, StillWorking } from './barrier.js';
export { barrierHandler, inboxHandler, type SignedRequest, type SigningOptions, verifySignature } from './calls.js';
export { NoReceiptError, receiptHeader, transactionHeader } from './carry.js';
export { Client, type ExecuteOptions } from './client.js';
export type { ClientOptions } from './cluster.js';
export type { TlsOptions } from './endpoint.js';
export {
  AbortedError, AlreadyCommittedError, CheckFailedError, ConflictError, DecreeError, DeniedError, FullError, InvalidError, NameReusedError,
  NotFoundError, OutcomeError, SnapshotTooOldError, UnavailableError, UnknownOutcomeError, WrongResourceError, WrongStateError,
} from './errors.js';
export type { Event } from './event.js';
export type { JoinedUnit, Prepared, Reservation, Reserved } from './join.js';
export { type Int64, parseJson, type Stored, stringifyJson } from './json.js';
export { middleware, type MiddlewareOptions, transactional, unitOf } from './middleware.js';
export { type Op, op } from './op.js';
export { Outbox } from './outbox.js';
export type { Isolation } from './reader.js';
export type { Attempt, Cause, Outcome, Page, Read, Result } from './result.js';
export type { SagaDefinition, SagaRetry, SagaStep } from './saga-definition.js';
export type { Saga, Sagas, SagaState, SagaStepState, StartSagaOptions } from './sagas.js';
export type { CallOptions } from './scope.js';
export type { Snapshot } from './snapshot.js';
export type { Connection, Database, DatabaseKind, Gate, Nest, Parameter, SqlIsolation } from './sql/database.js';
export { isPermanent } from './sql/failure.js';
export type { Unit } from './sql/work.js';
export type { TransactOptions } from './transact.js';
export type { BeginOptions, Transaction } from './transaction.js';
export type { Tx } from './tx.js';
export type { View } from './view.js';
