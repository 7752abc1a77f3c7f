package saga

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/definition"
	"github.com/decree/decree/internal/workflow/dispatch"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/txnmgr"
)

var errInjected = errors.New("the test fails this step")

// stage is a runner in a synctest bubble, with its log and a shard. Cluster time stands still, so no try is repeated.
// A call gets no further than its dial, which fails when the test says so.
type stage struct {
	replica.Log
	runner     *Runner
	state      *replica.State[coordinator.Machine]
	leadership replica.Leadership
	hangUp     chan struct{}

	mu sync.Mutex
	// down fails the log, and shardDown the shard.
	down, shardDown error
	evaluation      *wire.Evaluation
	ports           []string // that were dialled
	report          *wire.SagaReport
}

// undoable has its action at the port 1, and its compensation at 2.
const undoable = `steps: [{name: a, action: "http://127.0.0.1:1", compensate: "http://127.0.0.1:2"}]`

func onStage(t *testing.T, level uint32, test func(*stage)) {
	t.Helper()
	s := &stage{state: replica.NewState[coordinator.Machine](coordinator.New()), hangUp: make(chan struct{})}
	nodes, logger, leader := []string{"n1"}, slog.New(slog.DiscardHandler), func() string { return "" }
	plan := &wire.Plan{Quota: 1 << 30, Features: level, NameRetention: int64(time.Hour), Nodes: nodes,
		Coordinator: &wire.Placement{Group: route.Coordinator, Nodes: nodes}, Shards: []*wire.Placement{{Group: "shard-0", Nodes: nodes}}}
	s.apply(t, &wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Plan: plan}}})
	router := route.New(plan, map[string]route.Node{"n1": route.Local{
		route.Coordinator: {Server: txnmgr.NewLeader(s, s.state, logger), Leader: leader}, "shard-0": {Server: s, Leader: leader}}}, route.NewClock(rand.Uint64))
	caller, err := callout.New(callout.Config{Calls: 8, Dial: s.dial}, true)
	clustertest.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer func() { cancel(); time.Sleep(time.Minute) }() // for idle workers to end
	store := kv.NewStore(plan, router)
	s.runner = NewRunner(s, s.state, logger)
	go router.KeepTime(ctx)
	go s.runner.Run(ctx, Dependencies{Caller: caller, Lanes: dispatch.NewLanes(1), Store: store, Clock: router.Clock(),
		Manager: txnmgr.New(ctx, router, store.Participants(), nil)})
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

func (s *stage) lead() { s.leadership.Set(true) }

func (s *stage) Leadership() *replica.Leadership { return &s.leadership }

func (s *stage) ReadBarrier(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.down
}

func (s *stage) Propose(ctx context.Context, command *wire.Command) (*wire.Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := errors.Join(s.down, ctx.Err()); err != nil {
		return nil, err
	}
	if report := command.GetSaga().GetReport(); report != nil {
		s.report = report
	}
	results, err := s.state.Apply([]*wire.Command{command})
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

// Serve is the shard's.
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
	s.apply(t, &wire.Command{Kind: &wire.Command_Saga{Saga: command}})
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
	return replica.Local(s.state, func(m coordinator.Machine) *wire.SagaProgress { return m.Sagas().Get(name).GetProgress() })
}

func (s *stage) number() uint64 {
	return replica.Local(s.state, func(m coordinator.Machine) uint64 { return m.Sagas().LeaderTerm() })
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
			s.then(func() { s.down = errInjected; s.lead() })
			s.expectCalls(t, "before its number is logged")
			s.then(func() { s.down = nil })
			s.expectCalls(t, "once it is logged", "1")
			first := s.number()

			s.then(s.lead)
			s.expectCalls(t, "in its next term", "1", "1")
			if s.number() == first {
				t.Error("it has sent a try twice under one number")
			}

			// An earlier leader's entry arrives late.
			s.then(func() {
				s.down = errInjected
				s.log(t, &wire.SagaCommand{Kind: &wire.SagaCommand_LeaderTerm{LeaderTerm: first}})
				s.log(t, starting(t, "other", `steps: [{name: a, action: "http://127.0.0.1:3"}]`))
			})
			s.expectCalls(t, "under another's number", "1", "1")
		})
	})
}

func TestATryIsMadeOnceAndReportedUntilItIsLogged(t *testing.T) {
	for _, level := range []uint32{fsm.Level1, fsm.Level2} {
		synctest.Test(t, func(t *testing.T) {
			onStage(t, level, func(s *stage) {
				s.then(func() { s.log(t, starting(t, "order", undoable)); s.lead() })
				s.then(func() { s.down = errInjected; close(s.hangUp) })
				s.then(func() { s.down = nil })
				s.expectCalls(t, "after an outage of the log", "1")
				// A replica of the first release would stop at that field.
				if p := s.progress("order"); p.GetFailures() != 1 || s.report.GetInert() != (level == fsm.Level2) {
					t.Errorf("at level %d the report is %v, and the saga %v", level, s.report, p)
				}
			})
		})
	}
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
					s.evaluation, s.shardDown, s.down = c.evaluation, c.shardDown, c.down
					s.log(t, starting(t, "order", "steps: [{name: a, txn: [{put: {key: k, value: v}}]}]\nretry: {call_timeout: 1s}"))
				})
				s.then(func() {})
				s.then(func() { s.down = nil })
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
			s.then(func() { s.down = errInjected })
			expectError("with no majority", command(starting(t, "order", undoable)), command(cancelling("order")),
				&wire.SagaCall{Kind: &wire.SagaCall_Get{Get: "order"}}, &wire.SagaCall{Kind: &wire.SagaCall_List{List: &api.ListSagasRequest{}}})
			s.then(func() { s.down = nil })
			time.AfterFunc(time.Second, func() { s.leadership.Set(false) })
			expectError("deposed while it waits", &wire.SagaCall{Kind: &wire.SagaCall_Get{Get: "order"}, Wait: int64(time.Minute)})
		})
	})
}
