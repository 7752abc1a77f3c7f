package saga

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/definition"
	"github.com/decree/decree/internal/workflow/dispatch"
	"github.com/decree/decree/internal/workflow/runs"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/txnmgr"
	"google.golang.org/protobuf/proto"
)

var errInjected = errors.New("the test fails this step")

// stage is a runner in a synctest bubble, with its shard, another for the keys, and the coordinator. Cluster time stands
// still, so no try is repeated. A call gets no further than its dial, which fails when the test says so.
type stage struct {
	own, coordinator stageLog
	runner           *Runner
	state            *replica.State[*shard.State]
	hangUp           chan struct{}
	sagasOfLevel1    func(*wire.SagaChunk)
	stale            atomic.Bool

	mu sync.Mutex
	// shardDown fails the keys' shard.
	shardDown  error
	evaluation *wire.Evaluation
	ports      []string // that were dialled
}

// stageLog applies each command at once.
type stageLog struct {
	replica.Log
	mu         *sync.Mutex
	machine    replica.Machine
	leadership replica.Leadership
	down       error
}

// undoable has its action at the port 1, and its compensation at 2.
const undoable = `steps: [{name: a, action: "http://127.0.0.1:1", compensate: "http://127.0.0.1:2"}]`

func onStage(t *testing.T, level uint32, test func(*stage)) {
	t.Helper()
	s, state := &stage{state: replica.NewState(shard.New()), hangUp: make(chan struct{})}, replica.NewState[coordinator.Machine](coordinator.New())
	s.sagasOfLevel1 = func(sagas *wire.SagaChunk) {
		chunks := append(slices.Collect(state.Snapshot()), &wire.Chunk{Kind: &wire.Chunk_Coordinator{Coordinator: &wire.CoordinatorChunk{Sagas: sagas}}})
		clustertest.Must(t, state.Restore(slices.Values(chunks)))
	}
	s.own.mu, s.own.machine, s.coordinator.mu, s.coordinator.machine = &s.mu, s.state, &s.mu, state
	nodes, logger, leader := []string{"n1"}, slog.New(slog.DiscardHandler), func() string { return "" }
	plan := &wire.Plan{Quota: 1 << 30, Features: level, NameRetention: int64(time.Hour), Nodes: nodes, Coordinator: &wire.Placement{Group: route.Coordinator, Nodes: nodes},
		Shards: []*wire.Placement{{Group: "shard-0", Nodes: nodes}, {Group: "shard-1", Nodes: nodes}}}
	bootstrap := &wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Plan: proto.CloneOf(plan)}}}
	// The sagas' shard has all but one slot.
	plan.Layout = layout.Founding(2, 1)
	for _, owners := range plan.GetLayout().GetOwners()[:wire.SlotKind_NAMES] {
		clear(owners)
		owners[fsm.Slot("k")] = 1
	}
	s.apply(t, bootstrap)
	_, err := s.coordinator.Propose(t.Context(), bootstrap)
	clustertest.Must(t, err)
	router := route.New(plan, map[string]route.Node{"n1": route.Local{route.Coordinator: {Server: txnmgr.NewLeader(&s.coordinator, state, logger), Leader: leader},
		"shard-0": {Server: kv.NewLeader(&s.own, s.state), Leader: leader}, "shard-1": {Server: s, Leader: leader}}}, route.NewClock(rand.Uint64))
	caller, err := callout.New(callout.Config{Calls: 8, Dial: s.dial}, true)
	clustertest.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer func() { cancel(); time.Sleep(time.Minute) }() // for idle workers to end
	store := kv.NewStore(&wire.ClusterConfig{Plan: plan}, router)
	workflows := &runs.Leader{Log: &s.own, State: s.state, Clock: router.Clock(), Now: router.Clock().Seen, Fresh: func() bool { return !s.stale.Load() },
		Store: store, Logger: logger, Sending: 1,
		Settings: func() *wire.Settings { return &wire.Settings{NameRetention: int64(time.Hour)} }, Manager: txnmgr.New(ctx, router, store, nil)}
	s.runner = NewRunner(workflows, NewCalls(caller, dispatch.NewLanes(1)))
	go router.KeepTime(ctx)
	go workflows.Run(ctx)
	go (&Mover{Log: &s.coordinator, State: state, Clock: router.Clock(), Store: store, Manager: workflows.Manager, Logger: logger}).Run(ctx)
	go s.runner.Run(ctx)
	test(s)
}

// then makes a change, and lets the runner act on it for a second.
func (s *stage) then(change func()) {
	s.mu.Lock()
	change()
	s.mu.Unlock()
	time.Sleep(time.Second)
	synctest.Wait()
}

func (s *stage) lead() { s.own.leadership.Set(true) }

func (l *stageLog) Leadership() *replica.Leadership { return &l.leadership }

func (*stageLog) Leading() bool { return true }

func (l *stageLog) ReadBarrier(context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.down
}

func (l *stageLog) Propose(ctx context.Context, command *wire.Command) (*wire.Result, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := errors.Join(l.down, ctx.Err()); err != nil {
		return nil, err
	}
	results, err := l.machine.Apply([]*wire.Command{command})
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

func (l *stageLog) Record(ctx context.Context, commands []*wire.Command, _ bool) (err error) {
	for i := 0; i < len(commands) && err == nil; i++ {
		_, err = l.Propose(ctx, commands[i])
	}
	return err
}

// Serve is the keys' shard's.
func (s *stage) Serve(context.Context, *wire.Call) (*wire.Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &wire.Result{Evaluation: s.evaluation}, s.shardDown
}

func (s *stage) dial(ctx context.Context, _, address string) (net.Conn, error) {
	s.mu.Lock()
	s.ports = append(s.ports, strings.TrimPrefix(address, "127.0.0.1:"))
	s.mu.Unlock()
	select {
	case <-s.hangUp:
	case <-ctx.Done():
	}
	return nil, errInjected
}

func (s *stage) apply(t *testing.T, command *wire.Command) {
	t.Helper()
	_, err := s.state.Apply([]*wire.Command{command})
	clustertest.Must(t, err)
}

func (s *stage) log(t *testing.T, command *wire.SagaCommand) {
	t.Helper()
	s.apply(t, &wire.Command{Kind: &wire.Command_RunSaga{RunSaga: s.runner.op(command.GetStart().GetName()+command.GetSteer().GetName(), command)}})
}

func planOf(t *testing.T, text string) *wire.SagaPlan {
	t.Helper()
	parsed, err := definition.Parse(text, definition.Options{Allow: func(string) error { return nil }})
	clustertest.Must(t, err)
	return parsed.Plan
}

func starting(t *testing.T, name, text string) *wire.SagaCommand {
	t.Helper()
	return &wire.SagaCommand{Kind: &wire.SagaCommand_Start{Start: &wire.SagaStart{Name: name, Id: name, Plan: planOf(t, text)}}}
}

func cancelling(name string) *wire.SagaCommand {
	return &wire.SagaCommand{Kind: &wire.SagaCommand_Steer{Steer: &api.SteerSagaRequest{Name: name, Action: api.SteerSagaRequest_cancel}}}
}

func (s *stage) progress(name string) *wire.SagaProgress {
	return replica.Local(s.state, func(m *shard.State) *wire.SagaProgress { return m.Runs().Saga(name).GetProgress() })
}

func (s *stage) number() uint64 {
	return replica.Local(s.state, func(m *shard.State) uint64 { return m.Runs().Runner() })
}

func (s *stage) expectCalls(t *testing.T, when string, ports ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.ports, ports) {
		t.Fatalf("%s, it has called the ports %v, want %v", when, s.ports, ports)
	}
}

func TestARunnerCallsOnlyUnderANumberOfItsOwnInTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		onStage(t, fsm.Level2, func(s *stage) {
			s.log(t, starting(t, "order", undoable))
			s.then(func() { s.own.down = errInjected; s.lead() })
			s.expectCalls(t, "before its number is logged")
			s.then(func() { s.own.down = nil })
			s.expectCalls(t, "once it is logged", "1")
			first := s.number()

			s.then(s.lead)
			s.expectCalls(t, "in its next term", "1", "1")
			if s.number() == first {
				t.Error("it has sent a try twice under one number")
			}

			// An earlier leader's entry arrives late.
			s.then(func() {
				s.own.down = errInjected
				s.log(t, &wire.SagaCommand{Kind: &wire.SagaCommand_LeaderTerm{LeaderTerm: first}})
				s.log(t, starting(t, "other", `steps: [{name: a, action: "http://127.0.0.1:3"}]`))
			})
			s.expectCalls(t, "under another's number", "1", "1")
		})
	})
}

func TestATryIsMadeOnceAndReportedUntilItIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		onStage(t, fsm.Level2, func(s *stage) {
			s.then(func() { s.log(t, starting(t, "order", undoable)); s.lead() })
			s.then(func() { s.own.down = errInjected; close(s.hangUp) })
			s.then(func() { s.own.down = nil })
			s.expectCalls(t, "after an outage of the log", "1")
			if p := s.progress("order"); p.GetFailures() != 1 {
				t.Errorf("the saga is %v", p)
			}
		})
	})
}

func TestANewTermDoesNotWaitForAnotherShardsBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		onStage(t, fsm.Level2, func(s *stage) {
			other := &dispatch.Tries{Context: t.Context(), Lanes: s.runner.calls.lanes}
			other.Go(callout.Service("http://127.0.0.1:1"), func() { time.Sleep(30 * time.Second) })
			s.then(func() { s.log(t, starting(t, "order", undoable)); s.lead() })
			s.then(s.lead)
			s.then(func() { s.log(t, starting(t, "healthy", `steps: [{name: a, action: "http://127.0.0.1:3"}]`)) })
			s.expectCalls(t, "with a try of its last term in the queue", "3")
		})
	})
}

func TestASagaIsNotShownWhileAStepMayHaveCommitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		onStage(t, fsm.Level2, func(s *stage) {
			s.then(func() { s.log(t, starting(t, "order", undoable)); s.lead() })
			op := workflow.SagaOp(s.runner.op("order", reporting(&wire.SagaReport{Turn: s.progress("order").GetTurn(), Outcome: wire.SagaReport_DONE})))
			branch := &wire.BranchId{Attempt: &wire.Id{Expires: int64(time.Hour)}}
			s.apply(t, &wire.Command{Kind: &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: branch, Ops: []*wire.Op{{Kind: wire.Op_RUN, Key: workflow.Lock(op), Run: op}}}}})
			time.AfterFunc(3*time.Second, func() {
				s.apply(t, &wire.Command{Kind: &wire.Command_Finish{Finish: &wire.Finish{Branch: branch, Commit: true}}})
			})
			result, err := s.runner.Serve(t.Context(), &wire.Call{Kind: &wire.Call_Saga{Saga: &wire.SagaCall{Kind: &wire.SagaCall_Get{Get: "order"}}}})
			if result.GetSaga().GetSaga().GetState() != api.SagaCompleted {
				t.Errorf("it shows as %v: %v", result, err)
			}
		})
	})
}

func TestAShardThatIsDownHoldsUpTheMoveOfOnlyItsOwnSagas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		onStage(t, fsm.Level2, func(s *stage) {
			stored, names := &wire.SagaChunk{}, []string{"a{k}"}
			for i := range 2*moveSagas + 1 {
				names = append(names, fmt.Sprint("s{own}", i))
			}
			for _, name := range names {
				stored.Sagas = append(stored.Sagas, fsm.Pack(nil, &wire.Saga{Start: starting(t, name, undoable).GetStart(), Progress: &wire.SagaProgress{Steps: []*wire.SagaProgress_Step{{}}}}))
			}
			s.sagasOfLevel1(stored)
			s.then(func() { s.shardDown = errInjected; s.coordinator.leadership.Set(true) })
			if left := slices.DeleteFunc(names, func(name string) bool { return s.progress(name) != nil }); len(left) != 1 {
				t.Errorf("%d have not moved", len(left))
			}
		})
	})
}

func TestNoMoveIsMadeAtAStaleTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		onStage(t, fsm.Level2, func(s *stage) {
			s.then(func() { s.log(t, starting(t, "order", undoable)); s.lead() })
			s.then(func() { s.stale.Store(true); close(s.hangUp) })
			before := s.progress("order").GetFailures()
			if s.then(func() { s.stale.Store(false) }); before != 0 || s.progress("order").GetFailures() != 1 {
				t.Errorf("it had %d failures, and is %v", before, s.progress("order"))
			}
		})
	})
}

// A replica of the first release would stop at its number.
func TestARunnerLogsNothingBeforeItsShardIsRaised(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		onStage(t, fsm.Level1, func(s *stage) {
			s.then(s.lead)
			before := s.number()
			s.then(func() { s.apply(t, &wire.Command{Kind: &wire.Command_Raise{Raise: &wire.Raise{Level: fsm.Level2}}}) })
			if before != 0 || s.number() == 0 {
				t.Errorf("its number was %d, and is %d", before, s.number())
			}
		})
	})
}

func TestACompensationNeitherOvertakesItsActionNorIsFollowedByIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		onStage(t, fsm.Level2, func(s *stage) {
			s.then(func() { s.log(t, starting(t, "calling", undoable)); s.lead() })
			s.then(func() { s.log(t, cancelling("calling")) })
			s.expectCalls(t, "while the action is under way", "1")

			// This one's action waits in the lane, and its compensation has another.
			s.then(func() { s.log(t, starting(t, "queued", strings.Replace(undoable, ":2", ":3", 1))) })
			s.then(func() { s.log(t, cancelling("queued")) })
			s.expectCalls(t, "with an action in the queue", "1", "3")
			s.then(func() { close(s.hangUp) })
			s.expectCalls(t, "in the end", "1", "3", "2")
		})
	})
}

func TestOnlyItsOwnFaultRefusesAStepOnTheShards(t *testing.T) {
	refusing := func(cause api.Cause) *wire.Evaluation { return &wire.Evaluation{Refusal: &wire.Refusal{Cause: cause}} }
	for what, c := range map[string]struct {
		evaluation      *wire.Evaluation
		shardDown, down error
		phase           wire.SagaProgress_Phase
		failures        uint32
	}{
		"a commit":          {evaluation: &wire.Evaluation{}, phase: wire.SagaProgress_COMPLETED},
		"a failed check":    {evaluation: refusing(api.Cause_check_failed), phase: wire.SagaProgress_COMPENSATED},
		"a conflict":        {evaluation: &wire.Evaluation{Blocked: &wire.Blocked{}}, failures: 1},
		"a silent shard":    {shardDown: errInjected, failures: 1},
		"an unknown ending": {evaluation: refusing(api.Cause_check_failed), down: errInjected, failures: 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			onStage(t, fsm.Level2, func(s *stage) {
				s.then(s.lead)
				s.then(func() {
					s.evaluation, s.shardDown, s.coordinator.down = c.evaluation, c.shardDown, c.down
					s.log(t, starting(t, "order", "steps: [{name: a, txn: [{put: {key: k, value: v}}]}]\nretry: {call_timeout: 1s}"))
				})
				s.then(func() {})
				s.then(func() { s.coordinator.down = nil })
				if p := s.progress("order"); p.GetPhase() != c.phase || p.GetFailures() != c.failures {
					t.Errorf("after %s the saga is %v", what, p)
				}
			})
		})
	}
}

func TestARunnerAnswersOnlyFromItsLog(t *testing.T) {
	command := func(c *wire.SagaCommand) *wire.SagaCall {
		return &wire.SagaCall{Kind: &wire.SagaCall_Command{Command: c}}
	}
	synctest.Test(t, func(t *testing.T) {
		onStage(t, fsm.Level2, func(s *stage) {
			expectError := func(when string, calls ...*wire.SagaCall) {
				for _, call := range calls {
					if result, err := s.runner.Serve(t.Context(), &wire.Call{Kind: &wire.Call_Saga{Saga: call}}); err == nil {
						t.Errorf("%s, %v gave %v", when, call, result)
					}
				}
			}
			s.then(func() { s.log(t, starting(t, "order", undoable)); s.lead() })
			expectError("from a node", command(&wire.SagaCommand{Kind: &wire.SagaCommand_Report{Report: &wire.SagaReport{}}}),
				command(&wire.SagaCommand{Kind: &wire.SagaCommand_LeaderTerm{LeaderTerm: 1}}))
			s.then(func() { s.own.down = errInjected })
			expectError("with no majority", command(starting(t, "order", undoable)), command(cancelling("order")),
				&wire.SagaCall{Kind: &wire.SagaCall_Get{Get: "order"}}, &wire.SagaCall{Kind: &wire.SagaCall_List{List: &api.ListSagasRequest{}}})
			s.then(func() { s.own.down = nil })
			time.AfterFunc(time.Second, func() { s.own.leadership.Set(false) })
			expectError("deposed while it waits", &wire.SagaCall{Kind: &wire.SagaCall_Get{Get: "order"}, Wait: int64(time.Minute)})
		})
	})
}
