package workflow

import (
	"fmt"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

// A saga's turn is its run's fence. The shard makes each move itself, so the entry that logs a step's result also
// leases the next try, and nothing is claimed or replayed.

// maxCalls bounds the memory of the sagas that have a try due, here and in the runner's queues.
const maxCalls = 1 << 18

func isSaga(name string) bool { return strings.HasPrefix(name, api.SagaPrefix) }

func needsTurn(run *wire.Run) bool {
	return run.GetSaga() != nil && run.GetSaga().GetProgress().GetTurn() == 0
}

// SagaOp returns the operation by which a transaction changes a saga.
func SagaOp(op *wire.SagaOp) *wire.RunOp {
	return &wire.RunOp{Operation: &api.WorkflowOperation{Name: api.SagaPrefix + op.GetName()}, AtMs: op.GetAtMs(), Saga: op}
}

// envOf completes the shard's Env for a move of a run, which may be nil.
func (s *State) envOf(env sagas.Env, run *wire.Run) sagas.Env {
	env.Runner, env.Events = s.runner, run.GetWorkflow().GetEvents()
	return env
}

// ApplySaga runs a command that is safe to apply again, and so needs no transaction. The answer is nil if there is nothing to tell.
func (s *State) ApplySaga(op *wire.SagaOp, env sagas.Env) (answer *wire.SagaAnswer, _ error) {
	if err := sagas.Check(op.GetCommand()); err != nil {
		return nil, err
	}
	if number := op.GetCommand().GetLeaderTerm(); number != 0 {
		s.runner = number
		return nil, nil
	}
	name := api.SagaPrefix + op.GetName()
	if s.foreign(name) {
		return &wire.SagaAnswer{Objection: wire.SagaAnswer_MOVED}, nil
	}
	if s.Busy(name) {
		return &wire.SagaAnswer{Objection: wire.SagaAnswer_LOCKED}, nil
	}
	run, moved := s.run(name), sagas.Change{}
	env.Retention = time.Duration(op.GetRetention())
	switch env = s.envOf(env, run); kind := op.GetCommand().GetKind().(type) {
	case *wire.SagaCommand_Start:
		if moved, answer = sagas.Start(run.GetSaga(), kind.Start, env); run == nil && answer == nil && s.calls.Len() >= maxCalls {
			return &wire.SagaAnswer{Objection: wire.SagaAnswer_FULL, Reason: fmt.Sprintf("%d sagas on its shard wait for a call to be made, which is the limit", maxCalls)}, nil
		}
	case *wire.SagaCommand_Report:
		if sagas.Awaits(run.GetSaga(), kind.Report.GetTurn()) {
			moved = sagas.Report(run.GetSaga(), kind.Report, env)
		}
	case *wire.SagaCommand_Steer:
		moved, answer = sagas.Steer(s.withResults(run), kind.Steer, env)
	default:
		return nil, fmt.Errorf("the saga command %T is %w", kind, fsm.ErrUnreadable)
	}
	if moved.Saga != nil {
		c := change{&wire.RunChange{Run: copyOf(run)}, op.GetAtMs()}
		if run == nil {
			c.create(op.GetCommand().GetStart())
		}
		c.move(moved)
		s.Commit(c.RunChange, "", env.Now)
	}
	return answer, nil
}

// saga is for the two changes that commit with other work.
func (d *Draft) saga(c change, op *wire.SagaOp) *wire.Refusal {
	env, report := d.state.envOf(d.env, c.Run), op.GetCommand().GetReport()
	switch env.Retention = time.Duration(op.GetRetention()); {
	case op.GetAdopt() != nil && (c.Run != nil || !sagas.Sound(op.GetAdopt())):
		return refuse(api.Cause_check_failed, "the saga %q is here already, or is not sound", op.GetName())
	case op.GetAdopt() != nil:
		saga, records := sagas.Adopt(op.GetAdopt())
		c.create(op.GetAdopt().GetStart())
		c.Run.Workflow.StartedMs = max(0, c.at-max(0, int64(env.Now)-saga.GetProgress().GetStarted())/1e6)
		for _, events := range records {
			c.move(sagas.Change{Events: events})
		}
		c.hold(saga)
	case !sagas.Awaits(c.Run.GetSaga(), report.GetTurn()):
		return refuse(api.Cause_fenced, "the saga has moved on")
	case report.GetOutcome() != wire.SagaReport_DONE || !env.RoomForResult(report.GetResult()):
		// The step would commit, and be made again.
		return refuse(api.Cause_unavailable, "the saga's shard is too full for what the step has read")
	default:
		c.move(sagas.Report(c.Run.GetSaga(), report, env))
	}
	return nil
}

// create gives a change a new run, which has yet to get its saga.
func (c change) create(start *wire.SagaStart) {
	c.Restarts, c.Definition = true, fsm.Pack(nil, start)
	c.Run = &wire.Run{DefinitionBytes: int64(len(c.Definition)),
		Workflow: &api.Workflow{Name: api.SagaPrefix + start.GetName(), Type: api.SagaType, StartedMs: max(0, c.at)}}
}

// move logs a change's events, and has the run hold its saga, if it has one.
func (c change) move(moved sagas.Change) {
	if len(moved.Events) > 0 {
		for _, event := range moved.Events {
			if event.AtMs = c.at; event.GetUntilMs() != 0 {
				event.UntilMs += c.at
			}
		}
		c.log(moved.Events...)
	}
	if moved.Saga != nil {
		c.hold(moved.Saga)
	}
}

// hold takes a saga over. Any result that has no record yet is in the last.
func (c change) hold(saga *wire.Saga) {
	for _, mark := range saga.GetProgress().GetSteps() {
		if mark.GetResult() != "" && mark.GetRecord() == 0 {
			mark.Record = c.Run.GetRecords() - 1
		}
		mark.Result = ""
	}
	setSaga(c.Run, saga)
	if c.Run.GetWorkflow().GetEndedMs() == 0 && sagas.Ended(saga.GetProgress()) {
		c.Run.Workflow.EndedMs = c.at
	}
}

func setSaga(run *wire.Run, saga *wire.Saga) {
	p := saga.GetProgress()
	switch run.Saga, run.Compensating = saga, p.GetPhase() == wire.SagaProgress_COMPENSATED; {
	case sagas.Final(p):
		run.Phase = wire.Run_ENDED
	case p.GetDue():
		run.Phase = wire.Run_LEASED
	default:
		run.Phase = wire.Run_SUSPENDED
	}
}

func (s *State) dropDefinition(run *wire.Run) {
	if run.GetDefinitionBytes() > 0 {
		s.rows.Set(definitionKey(run.GetWorkflow().GetName()), nil)
		run.DefinitionBytes = 0
	}
}

// wake acts on a saga whose alarm has come.
func (s *State) wake(run *wire.Run, atMs int64, env sagas.Env) {
	if sagas.Expired(run.GetSaga().GetProgress(), env.Now) {
		s.forget(run)
		return
	}
	c := change{&wire.RunChange{Run: copyOf(run)}, atMs}
	// Several of its times may have come, and each move ends one.
	for saga := run.GetSaga(); alarmed(saga, env); saga = c.Run.GetSaga() {
		c.move(sagas.Wake(saga, s.envOf(env, c.Run)))
	}
	s.Commit(c.RunChange, "", env.Now)
}

func alarmed(saga *wire.Saga, env sagas.Env) bool {
	alarm := sagas.Alarm(saga.GetProgress())
	return alarm != 0 && alarm <= int64(env.Now) && !sagas.Expired(saga.GetProgress(), env.Now)
}
