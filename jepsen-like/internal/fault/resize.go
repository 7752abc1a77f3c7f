package fault

import (
	"context"
	"fmt"
	"strconv"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/node/faults"
)

const mostShards, mostDeciders = 8, 3

// resizeFaults move slots. Those in a lane of their own meet every other fault in mid-move.
func resizeFaults() []Fault {
	all := []Fault{{"resize", "resize-shards", Slots, resizeShards}, {"resize", "resize-deciders", Slots, resizeDeciders}}
	for _, step := range faults.MoveSteps {
		all = append(all, Fault{"resize", "resize-crash-" + string(step), Processes, onNodes(leaderOf(isShard), crashInMove(step))})
	}
	return all
}

// askResize asks for a number of shards other than the last.
func (s *Scene) askResize(ctx context.Context) (wanted uint32, _ error) {
	step := 1 + s.Random.Uint32N(mostShards-1)
	err := insist(ctx, func(ctx context.Context) (list *api.Shards, err error) {
		if wanted == 0 {
			if list, err = s.Observer.Shards(ctx); err != nil {
				return nil, err
			}
			wanted = (list.GetWanted()-1+step)%mostShards + 1
		}
		return s.Observer.Resize(ctx, wanted)
	})
	return wanted, err
}

// awaitMoves returns once no slot has to move, and the list passes a test.
func (s *Scene) awaitMoves(ctx context.Context, passes func(*api.Shards) bool) error {
	return insist(ctx, func(ctx context.Context) (*api.Shards, error) {
		list, err := s.Observer.Shards(ctx)
		if err == nil && (list.GetStale() || list.GetMoving() != "" || !passes(list)) {
			err = fmt.Errorf("the slots have not arrived: %v", list)
		}
		return list, err
	})
}

func resizeShards(ctx context.Context, s *Scene) (Effect, error) {
	wanted, err := s.askResize(ctx)
	if err == nil {
		err = s.awaitMoves(ctx, func(list *api.Shards) bool { return len(list.GetShards()) == int(list.GetWanted()) })
	}
	return Effect{fmt.Sprintf("to %d shards", wanted), err == nil}, err
}

func resizeDeciders(ctx context.Context, s *Scene) (Effect, error) {
	inUse := func(list *api.Shards) (count int) {
		for _, group := range list.GetDeciders() {
			count += min(1, int(group.GetSlots()))
		}
		return count
	}
	var wanted int
	step := 1 + s.Random.IntN(mostDeciders-1)
	err := s.awaitMoves(ctx, func(list *api.Shards) bool { wanted = (inUse(list)-1+step)%mostDeciders + 1; return true })
	if err == nil {
		err = insist(ctx, func(ctx context.Context) (*api.Config, error) {
			return s.Observer.SetConfig(ctx, "deciding-groups", strconv.Itoa(wanted))
		})
	}
	if err == nil {
		err = s.awaitMoves(ctx, func(list *api.Shards) bool { return inUse(list) == wanted })
	}
	return Effect{fmt.Sprintf("to %d deciding groups", wanted), err == nil}, err
}

// crashInMove begins a resize once the trap is set. The node may lead no giver, which is a miss.
func crashInMove(step faults.Step) harm {
	return func(ctx context.Context, s *Scene, nodes []*localcluster.Node) (bool, error) {
		asking, stop := context.WithCancel(ctx)
		asked := make(chan struct{})
		hit, err := crashWhile(step, func() {
			go func() {
				defer close(asked)
				_, _ = s.askResize(asking) // without it, the trap misses
			}()
		})(ctx, s, nodes)
		if stop(); err == nil {
			<-asked
		}
		return hit, err
	}
}
