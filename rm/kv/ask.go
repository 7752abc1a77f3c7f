package kv

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

// Some calls name no operation by which a shard could refuse them, and an answer may rest on what a shard lacks.
// Those carry the epoch that the layout gives their shard, and count only if it still has that afterwards.

var errMoving = errors.New("slots are on the move; see decree shard list")

// Guarded is the server of a shard's calls, with that check.
type Guarded struct {
	route.Server
	State *replica.State[*shard.State]
}

// Serve implements route.Server.
func (g Guarded) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	result, err := g.Server.Serve(ctx, call)
	if err == nil && restsOnLayout(call, result) && call.GetEpoch() != replica.Local(g.State, func(s *shard.State) uint64 { return s.Slots().Holding.GetEpoch() }) {
		return &wire.Result{Moved: true}, nil
	}
	return result, err
}

func restsOnLayout(call *wire.Call, result *wire.Result) bool {
	if run := call.GetRun(); run != nil {
		// A worker's call is about one shard, whatever that has.
		return run.GetPoll() == nil && run.GetRenew() == nil && run.GetRecords() == nil && result.GetRun().GetWorkflow() == nil
	}
	return call.GetSaga() != nil && result.GetSaga().GetSaga() == nil || call.GetClock() != nil || call.GetCommand().GetAdvance() != nil
}

func (s *Store) ask(ctx context.Context, v *view, index int, call *wire.Call) (*wire.Result, error) {
	call.Group, call.Epoch = v.shards[index].Name(), v.GetShards()[index].GetEpoch()
	result, err := s.router.Call(ctx, call)
	if result.GetMoved() || errors.Is(err, route.ErrNoGroup) {
		return nil, errMoving
	}
	return result, err
}

// AskAbout makes a call to the shard that has a run, a saga's run or a schedule. It makes another if that has moved.
func (s *Store) AskAbout(ctx context.Context, name string, call func() *wire.Call) (*wire.Result, error) {
	for {
		v := s.view()
		result, err := s.ask(ctx, v, layout.Index(v.Layout, shard.RunPlace(name)), call())
		if !errors.Is(err, errMoving) || !s.router.AwaitLayout(ctx) {
			return result, err
		}
	}
}

// AskAll makes a call to each shard at once, until the answers are of all slots.
func (s *Store) AskAll(ctx context.Context, call func() *wire.Call) ([]*wire.Result, error) {
	for {
		v := s.view()
		results := make([]*wire.Result, len(v.active))
		var calls errgroup.Group
		for i, index := range v.active {
			calls.Go(func() (err error) {
				results[i], err = s.ask(ctx, v, index, call())
				return err
			})
		}
		if err := calls.Wait(); !errors.Is(err, errMoving) || !s.router.AwaitLayout(ctx) {
			return results, err
		}
	}
}
