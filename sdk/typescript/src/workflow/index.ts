export { Refusal } from '../barrier.js';
export type { AtomicStepOptions, Checked, Context, Future, StepOptions, Undo } from './context.js';
export { type AnyWorkflow, define, type DefineOptions, type StartOptions, type Workflow } from './definition.js';
export { WorkflowError } from './errors.js';
export { RunHandle, type RunState } from './handle.js';
export type { Policy, StepContext } from './step.js';
export type { Parse } from './values.js';
export { serve, type WorkerOptions } from './worker.js';
