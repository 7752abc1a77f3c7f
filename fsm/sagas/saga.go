// Package sagas is the code of the built-in type of workflow: it decides every move of a declared saga. It keeps
// nothing. Package fsm/workflow stores each saga as a run, and a runner makes the tries that are due, and reports on them.
//
// A turn is a fencing number: a saga gets a new one whenever what it waits for changes.
//
// Invariants:
//   - A saga ends as T1…Tn, or as T1…Tj Cj…C1. It never ends past its pivot but completed.
//   - A try is due in the log before it is made, and only a report in its turn counts.
//   - An action that may have taken effect is compensated, and a compensation
//     is never given up.
//   - A refusal ends an action that cannot be undone only if no other try of it may take effect.
//   - A saga outlasts every start that it answered, so none that is sent again runs it twice.
package sagas

import (
	"bytes"
	"cmp"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/retry"
	"github.com/decree/decree/internal/wire"
)

// smallBytes of a result or a signal always have room.
const smallBytes = 256

// Env is what a move depends on, besides its saga.
type Env struct {
	// Now is cluster time.
	Now time.Duration
	// Retention is how long an ended saga is kept, unless it says otherwise.
	Retention time.Duration
	// Room is by how many bytes the sagas may grow, and may be negative. Spare lies beyond it, for the results of
	// sagas that are under way. New work takes whatever room there is, and would otherwise starve them.
	Room, Spare int64
	// Runner is the random id of the runner that last took over. It is no Raft term, and has no order.
	Runner uint64
	// Events is the length of the saga's history.
	Events uint32
}

// roomForSignal is for data that its sender can keep, and send again.
func (e Env) roomForSignal(value string) bool {
	return len(value) <= smallBytes || int64(len(value)) <= e.Room
}

// RoomForResult reports whether a step's result can be kept.
func (e Env) RoomForResult(result string) bool {
	return len(result) <= smallBytes || int64(len(result))-e.Spare <= e.Room
}

func noRoom(what, value string) string {
	return fmt.Sprintf("the saga's shard is too full for %s of %d bytes; it has room again as ended sagas and runs expire", what, len(value))
}

// Change is a saga after a move, and what its history gains. No move changes the saga that it is given.
type Change struct {
	// Saga has the turn 0 if it needs a new one.
	Saga *wire.Saga
	// At most one event has a value: the one result that is new. A timer's until_ms counts from now.
	Events []*api.WorkflowEvent
}

// Check refuses a command with a value that this build does not know.
func Check(command *wire.SagaCommand) error {
	if start := command.GetStart(); start != nil && len(start.GetPlan().GetSteps()) == 0 {
		return fmt.Errorf("a saga with no steps is %w", fsm.ErrUnreadable)
	}
	if outcome := command.GetReport().GetOutcome(); outcome < wire.SagaReport_FAILED || outcome > wire.SagaReport_WORKING {
		return fmt.Errorf("a try's outcome %d is %w", outcome, fsm.ErrUnreadable)
	}
	if steer := command.GetSteer(); steer != nil && (steer.GetAction() < api.SteerSagaRequest_retry || steer.GetAction() > api.SteerSagaRequest_resolve) {
		return fmt.Errorf("the action %d on a saga is %w", steer.GetAction(), fsm.ErrUnreadable)
	}
	return nil
}

// Start begins a saga, or says why not. Earlier is the one that has its name, or nil.
func Start(earlier *wire.Saga, start *wire.SagaStart, env Env) (Change, *wire.SagaAnswer) {
	switch {
	case earlier != nil && !bytes.Equal(earlier.GetStart().GetDigest(), start.GetDigest()):
		return Change{}, &wire.SagaAnswer{Objection: wire.SagaAnswer_NAME_REUSED,
			Reason: fmt.Sprintf("the name %q was already used with another definition", start.GetName())}
	case earlier != nil:
		m := moveOf(earlier, env)
		m.keep(start.GetExpires())
		return m.change(), nil
	case reached(start.GetExpires(), env.Now):
		return Change{}, &wire.SagaAnswer{Objection: wire.SagaAnswer_EXPIRED,
			Reason: "the start has expired; if it arrived before, the saga has run and is past its retention"}
	case env.Room <= 0:
		return Change{}, Full("the saga's shard")
	}
	m := &move{Env: env, start: Outline(start), SagaProgress: &wire.SagaProgress{Started: int64(env.Now)}}
	m.keep(start.GetExpires())
	for range start.GetPlan().GetSteps() {
		m.Steps = append(m.Steps, &wire.SagaProgress_Step{})
	}
	m.Deadline = retry.After(m.Now, start.GetPlan().GetTimeout())
	m.log(&api.WorkflowEvent{Kind: api.WorkflowEvent_started})
	m.advance()
	return m.change(), nil
}

// Full is the answer to a start that has no room in a group.
func Full(group string) *wire.SagaAnswer {
	return &wire.SagaAnswer{Objection: wire.SagaAnswer_FULL, Reason: group + " is full, by its quota or its nodes' disks; decree status says which"}
}

// Awaits reports whether a saga, which may be nil, still wants the try of a turn.
func Awaits(saga *wire.Saga, turn uint64) bool {
	return saga.GetProgress().GetDue() && saga.GetProgress().GetTurn() == turn
}

// Report takes the result of a try that a saga Awaits, and makes the next one due.
func Report(saga *wire.Saga, report *wire.SagaReport, env Env) Change {
	m := moveOf(saga, env)
	m.hear(report)
	return m.change()
}

// Alarm is the next time that a saga waits for, or 0.
func Alarm(p *wire.SagaProgress) (alarm int64) {
	for _, moment := range [...]int64{p.GetPauseEnds(), p.GetStepDeadline(), p.GetDeadline(), p.GetExpires()} {
		if moment != 0 && moment != forever {
			alarm = min(cmp.Or(alarm, moment), moment)
		}
	}
	return alarm
}

// Expired reports whether a saga is past its retention.
func Expired(p *wire.SagaProgress, now time.Duration) bool { return reached(p.GetExpires(), now) }

// Wake ends one sleep, back-off or time-out of a saga whose Alarm has come, and which has not Expired.
func Wake(saga *wire.Saga, env Env) Change {
	m := moveOf(saga, env)
	m.wake()
	return m.change()
}

func reached(moment int64, now time.Duration) bool {
	return moment != 0 && time.Duration(moment) <= now
}
