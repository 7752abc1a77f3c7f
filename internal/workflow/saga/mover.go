package saga

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/txnmgr"
)

const (
	// movePause is between two looks at an upgrade.
	movePause = 50 * time.Millisecond
	// A transaction moves up to so many sagas, and stops at the one that passes so many bytes.
	moveSagas, moveBytes = 256, 512 << 10
	// moveTimeout outlasts an election.
	moveTimeout = 5 * time.Second
)

// Mover takes the sagas of level 1 from the coordinator to the shards, while its replica leads. Until the raise
// it starts, shows and steers them there, and makes none of their tries. It does the same for TCC reservations.
type Mover struct {
	Log     replica.Log
	State   *replica.State[coordinator.Machine]
	Clock   *route.Clock
	Store   *kv.Store
	Manager *txnmgr.Manager
	Logger  *slog.Logger
}

// Run moves sagas whenever the replica leads, until the context ends.
func (m *Mover) Run(ctx context.Context) {
	replica.WhileLeading(ctx, m.Log, func(ctx context.Context) {
		for replica.Local(m.State, coordinator.Level) < fsm.Level2 {
			if !pace.Pause(ctx, movePause) {
				return
			}
		}
		names, byShard := replica.Local(m.State, func(s coordinator.Machine) []string { return slices.Collect(s.Leaving()) }), map[string][]string{}
		if len(names) == 0 || m.Clock.Wait(ctx) != nil {
			return
		}
		for _, name := range names {
			group := m.Store.LocateRun(api.SagaPrefix + name)
			byShard[group] = append(byShard[group], name)
		}
		// Each shard by itself, so that one which is down holds up no other.
		var moves sync.WaitGroup
		for _, group := range slices.Sorted(maps.Keys(byShard)) {
			moves.Go(func() { m.moveAll(ctx, byShard[group]) })
			pace.Pause(ctx, time.Millisecond) // simulated moves that began together would draw their ids in any order
		}
		if moves.Wait(); ctx.Err() == nil {
			m.Logger.Info("moved the sagas to the shards", "sagas", len(names))
		}
	})
}

func (m *Mover) moveAll(ctx context.Context, left []string) {
	for len(left) > 0 && ctx.Err() == nil {
		if ops, names, looked := m.next(left); len(names) == 0 || m.move(ctx, ops, names) {
			left = left[looked:]
		} else {
			pace.Pause(ctx, movePause)
		}
	}
}

// next is one transaction's worth of the first so many names. It passes over those that have moved.
func (m *Mover) next(left []string) (ops []*wire.RunOp, names []string, looked int) {
	m.State.View(func(s coordinator.Machine) {
		for bytes := 0; looked < min(len(left), moveSagas) && bytes < moveBytes; looked++ {
			if saga := s.Sagas().Get(left[looked]); saga != nil {
				ops = append(ops, workflow.SagaOp(&wire.SagaOp{Name: left[looked], Kind: &wire.SagaOp_Adopt{Adopt: saga}, AtMs: time.Now().UnixMilli()}))
				names, bytes = append(names, left[looked]), bytes+proto.Size(saga)
			}
		}
	})
	return ops, names, looked
}

func (m *Mover) move(ctx context.Context, ops []*wire.RunOp, names []string) (committed bool) {
	ctx, cancel := context.WithTimeout(ctx, moveTimeout)
	defer cancel()
	return m.Manager.Commit(ctx, txnmgr.Request{Work: txnmgr.Work{Parts: m.Store.PlanRuns(ops...).Parts},
		ID: m.Clock.NewID(moveTimeout + api.IDMargin), Age: m.Clock.Estimate(), MovedSagas: names}).Outcome == api.Outcome_committed
}

// Takes implements route.Handler.
func (*Mover) Takes(call *wire.Call) bool { return call.GetSaga() != nil }

// Serve implements route.Server.
func (m *Mover) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	answer, err := m.serve(ctx, call.GetSaga())
	if err != nil {
		return nil, fmt.Errorf("sagas: %w", err)
	}
	return &wire.Result{Saga: answer}, nil
}

func (m *Mover) serve(ctx context.Context, call *wire.SagaCall) (*wire.SagaAnswer, error) {
	name, command := call.GetGet(), call.GetCommand()
	if command != nil {
		var err error
		if name, err = nameIn(command); err != nil {
			return nil, err
		}
	}
	if command == nil || !replica.Local(m.State, func(s coordinator.Machine) bool { return keeps(s, name) }) {
		if err := m.Log.ReadBarrier(ctx); err != nil {
			return nil, err
		}
	} else if answer, err := m.propose(ctx, name, command); err != nil || answer != nil && answer.GetObjection() != wire.SagaAnswer_MOVED {
		return answer, err
	}
	for until := time.Now().Add(min(time.Duration(call.GetWait()), api.MaxTimeout)); m.Log.Leading(); {
		if answer := replica.Local(m.State, func(s coordinator.Machine) *wire.SagaAnswer { return look(s, name, call.GetList(), until) }); answer != nil {
			return answer, nil
		}
		if !pace.Pause(ctx, movePause) {
			return nil, fmt.Errorf("they are still moving to the shards: %w", ctx.Err())
		}
	}
	return nil, replica.ErrNotLeader
}

// keeps reports whether the coordinator is the place for a name.
func keeps(s coordinator.Machine, name string) bool {
	return coordinator.Level(s) < fsm.Level2 || strings.HasPrefix(name, api.ReservationPrefix)
}

func (m *Mover) propose(ctx context.Context, name string, command *wire.SagaCommand) (*wire.SagaAnswer, error) {
	saga := replica.Local(m.State, func(s coordinator.Machine) *wire.Saga { return s.Sagas().Get(name) })
	if answer := checkResolve(saga, command.GetSteer()); answer != nil {
		return answer, nil
	}
	result, err := m.Log.Propose(ctx, &wire.Command{Kind: &wire.Command_Saga{Saga: command}})
	return result.GetSaga(), err
}

// look answers a list, or else about a name. It returns nil if the caller is to wait.
func look(s coordinator.Machine, name string, list *api.ListSagasRequest, until time.Time) *wire.SagaAnswer {
	raised, leaving := coordinator.Level(s) >= fsm.Level2, false
	for range s.Leaving() {
		leaving = true
		break
	}
	switch saga := s.Sagas().Get(name); {
	case list != nil && !leaving:
		return &wire.SagaAnswer{List: s.Sagas().List(list, s.Now()), AllMoved: raised}
	case list != nil:
	case saga == nil && keeps(s, name):
		return sagas.NoSuchSaga(name)
	case saga == nil:
		return &wire.SagaAnswer{Objection: wire.SagaAnswer_MOVED, AllMoved: !leaving}
	case keeps(s, name) && (sagas.Ended(saga.GetProgress()) || !time.Now().Before(until)):
		return &wire.SagaAnswer{Saga: sagas.Describe(saga, s.Now())}
	}
	return nil
}
