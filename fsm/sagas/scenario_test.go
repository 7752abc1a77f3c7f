package sagas_test

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

// player drives the one saga "s" on a shard, or the one reservation in the coordinator.
type player struct {
	shard       *fsmtest.Twin[*shard.State]
	coordinator *fsmtest.Twin[*coordinator.State]
	now         time.Duration
	lastTurn    uint64 // the one before the present
	serial      uint64
}

const retention = int64(time.Minute)

// newPlayer checks the snapshots at every command.
func newPlayer(t *testing.T) *player {
	t.Helper()
	plan := &wire.Plan{Quota: 1 << 20, NameRetention: retention, Features: fsm.Level2}
	return &player{shard: fsmtest.New(t, shard.New, plan), coordinator: fsmtest.New(t, coordinator.New, plan)}
}

func (p *player) runs() *workflow.State { return p.shard.Machine.Runs() }

func (p *player) saga() *wire.Saga {
	return cmp.Or(p.runs().Saga("s"), p.coordinator.Machine.Sagas().Get("s"))
}

func (p *player) apply(command *wire.Command) *wire.Result {
	command.Now = int64(p.now)
	return p.shard.Apply(command)
}

func opOf(name string, command *wire.SagaCommand) *wire.SagaOp {
	return &wire.SagaOp{Name: name, Kind: &wire.SagaOp_Command{Command: command}, Retention: retention}
}

func (p *player) command(command *wire.SagaCommand) string {
	if command.GetStart().GetReservation() != nil || command.GetVerdict() != nil || p.saga().GetStart().GetReservation() != nil {
		return p.coordinator.Apply(&wire.Command{Kind: &wire.Command_Saga{Saga: command}}).GetSaga().GetReason()
	}
	answer := p.apply(&wire.Command{Kind: &wire.Command_RunSaga{RunSaga: opOf("s", command)}}).GetSaga()
	if answer.GetObjection() == wire.SagaAnswer_LOCKED {
		return "locked"
	}
	return answer.GetReason()
}

func (p *player) tick() {
	for p.apply(&wire.Command{Kind: &wire.Command_RunTick{RunTick: &wire.RunTick{Retention: retention}}}).GetRun().GetMore() {
		continue
	}
}

// prepare has the branch of an attempt hold a change to the saga.
func (p *player) prepare(op *wire.SagaOp) string {
	run := workflow.SagaOp(op)
	evaluation := p.apply(&wire.Command{Kind: &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: p.branch(),
		Ops: []*wire.Op{{Kind: wire.Op_RUN, Key: workflow.Lock(run), Run: run}}}}}).GetEvaluation()
	if evaluation.GetBlocked() != nil {
		return "blocked"
	}
	return cmp.Or(evaluation.GetRefusal().GetReason(), "prepared")
}

func (p *player) branch() *wire.BranchId {
	return &wire.BranchId{Attempt: &wire.Id{Expires: int64(time.Hour), High: p.serial}}
}

func (p *player) finish(commit bool) {
	for _, branch := range p.shard.Machine.Survey().GetPrepared() {
		p.apply(&wire.Command{Kind: &wire.Command_Finish{Finish: &wire.Finish{Branch: branch.GetId(), Commit: commit}}})
	}
}

// planOf reads steps such as "call+undo+pivot+timeout=2", and settings such as "tries=2". Times are seconds.
func planOf(words []string) *wire.SagaPlan {
	plan := &wire.SagaPlan{Retry: &wire.SagaPlan_Retry{StuckAfter: 3, Backoff: int64(time.Second), MaxBackoff: int64(8 * time.Second)}}
	for _, word := range words {
		step := &wire.SagaPlan_Step{Name: string(rune('A' + len(plan.GetSteps())))}
		for part := range strings.SplitSeq(word, "+") {
			key, value, _ := strings.Cut(part, "=")
			n, _ := strconv.ParseInt(value, 10, 64) // 0 if not given
			switch seconds := n * int64(time.Second); key {
			case "call":
				step.Action = &wire.SagaPlan_Task{Url: "u"}
			case "txn":
				step.Action = &wire.SagaPlan_Task{Body: "[]"}
			case "undo":
				step.Compensation = step.GetAction()
			case "pivot":
				step.Pivot = true
			case "sleep":
				step.Sleep = seconds
			case "signal":
				step.Signal = value
			case "timeout":
				step.Timeout = seconds
			case "deadline":
				plan.Timeout, step = seconds, nil
			case "tries":
				plan.Retry.Tries, step = uint32(n), nil
			case "stuck":
				plan.Retry.StuckAfter, step = uint32(n), nil
			case "retention":
				plan.Retention, step = seconds, nil
			case "callback":
				plan.Callback, step = "u", nil
			}
		}
		if step != nil {
			plan.Steps = append(plan.Steps, step)
		}
	}
	return plan
}

// play takes these prefixes: "late" for a report of the last turn, "until 20" for a start's expiry,
// "back" for the resolve of a compensation, and "unpaid" for one as failed.
// A report may end in "inert", "final", "after=SECONDS" or "bytes=N", and a signal in "bytes=N".
func (p *player) play(words []string) (remark string) {
	p.serial++
	turn, argument := p.saga().GetProgress().GetTurn(), append(words, "", "")[1:]
	defer func(before uint64) {
		if p.saga().GetProgress().GetTurn() != before {
			p.lastTurn = before
		}
	}(turn)
	if words[0] == "late" {
		turn, words = p.lastTurn, words[1:]
	}
	var expires int64
	if words[0] == "until" {
		seconds, _ := strconv.ParseInt(words[1], 10, 64)
		expires, words = seconds*int64(time.Second), words[2:]
	}
	compensation, failed := words[0] == "back", words[0] == "unpaid"
	if compensation || failed {
		words, argument = words[1:], argument[1:]
	}
	number := func(key string) (n int) {
		_, _ = fmt.Sscanf(words[len(words)-1], key+"=%d", &n) // 0 if not given
		return n
	}
	value := strings.Repeat("1", number("bytes"))
	attempt := &wire.Id{Expires: int64(time.Hour)}
	switch verb := words[0]; verb {
	case "start", "reserve":
		start := &wire.SagaStart{Name: "s", Digest: []byte(strings.Join(words, " ")), Plan: planOf(words[1:]), Expires: expires}
		if verb == "reserve" {
			start.Reservation = &wire.BranchId{Attempt: attempt}
		}
		return p.command(&wire.SagaCommand{Kind: &wire.SagaCommand_Start{Start: start}})
	case "decide":
		p.coordinator.Apply(&wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: attempt}}})
	case "verdict":
		return p.command(&wire.SagaCommand{Kind: &wire.SagaCommand_Verdict{Verdict: &wire.SagaVerdict{Name: "s", Confirm: argument[0] == "confirm"}}})
	case "restore": // from a backup, with the quota that is given
		quota, _ := strconv.ParseInt(argument[0], 10, 64)
		bootstrap := &wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Cluster: fmt.Sprint(p.serial),
			Plan: &wire.Plan{Quota: cmp.Or(quota, 1<<20), NameRetention: retention, Features: fsm.Level2}}}}
		p.coordinator.Apply(bootstrap)
		p.apply(bootstrap)
		p.tick()
	case "elect":
		return p.command(&wire.SagaCommand{Kind: &wire.SagaCommand_LeaderTerm{LeaderTerm: p.serial}})
	case "wait":
		for seconds, _ := strconv.Atoi(argument[0]); seconds > 0; seconds-- {
			p.now += time.Second
			p.coordinator.Apply(&wire.Command{Kind: &wire.Command_Tick{Tick: &wire.Tick{To: int64(p.now)}}})
			p.tick()
		}
	case "prepare", "commit": // a step on the shards
		remark = p.prepare(opOf("s", &wire.SagaCommand{Kind: &wire.SagaCommand_Report{Report: &wire.SagaReport{Turn: turn, Outcome: wire.SagaReport_DONE, Result: value}}}))
		if verb == "commit" && remark == "prepared" {
			p.finish(true)
			return "committed"
		}
		return remark
	case "finish":
		p.finish(argument[0] == "commit")
	case "retry", "cancel", "signal", "resolve":
		nonce, _ := strconv.ParseUint(argument[0], 10, 64)
		return p.command(&wire.SagaCommand{Kind: &wire.SagaCommand_Steer{Steer: &api.SteerSagaRequest{Name: "s", Nonce: cmp.Or(nonce, p.serial),
			Action: api.SteerSagaRequest_Action(api.SteerSagaRequest_Action_value[verb]), SignalName: argument[0], Result: cmp.Or(value, argument[1]),
			Compensation: compensation, Failed: failed}}})
	default:
		jitter, _ := strconv.ParseUint(argument[0], 10, 32)
		return p.command(&wire.SagaCommand{Kind: &wire.SagaCommand_Report{Report: &wire.SagaReport{Turn: turn, Error: verb, Jitter: uint32(jitter),
			Inert: slices.Contains(words, "inert"), Final: slices.Contains(words, "final"), RetryAfter: int64(number("after")) * int64(time.Second), Result: value,
			Outcome: wire.SagaReport_Outcome(wire.SagaReport_Outcome_value[strings.ToUpper(verb)])}}})
	}
	return ""
}

func (p *player) describe() string {
	saga := p.saga()
	if saga == nil {
		return "none"
	}
	description := sagas.Describe(saga, 0)
	line := description.GetState() + ":"
	for _, step := range description.GetSteps() {
		line += " " + step.GetName() + "=" + step.GetState()
	}
	if saga.GetProgress().GetDue() {
		line += ", due"
	} else if ends := saga.GetProgress().GetPauseEnds(); ends == math.MaxInt64 {
		line += ", suspended"
	} else if ends != 0 {
		line += fmt.Sprint(", in ", (time.Duration(ends) - p.now).Round(10*time.Millisecond))
	}
	if description.GetCallback() != "" {
		line += ", callback " + description.GetCallback()
	}
	return line
}

func TestScenarios(t *testing.T) {
	fsmtest.Scenarios(t, func(t *testing.T) func([]string) string {
		t.Helper()
		p := newPlayer(t)
		return func(words []string) string {
			if words[0] == "anew" {
				p = newPlayer(t)
				return ""
			}
			if remark := p.play(words); remark != "" {
				return remark + "; " + p.describe()
			}
			return p.describe()
		}
	})
}
