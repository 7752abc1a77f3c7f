package saga

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/dispatch"
	"github.com/decree/decree/rm/kv"
)

// Finder takes any node's calls about sagas to the groups that have them.
type Finder struct {
	Router *route.Router
	Store  *kv.Store
	// allMoved is set once the coordinator has said so. Until then it is asked first.
	allMoved atomic.Bool
}

// Ask makes a call about one saga or reservation.
func (f *Finder) Ask(ctx context.Context, name string, call *wire.SagaCall) (*wire.SagaAnswer, error) {
	if strings.HasPrefix(name, api.ReservationPrefix) || !f.allMoved.Load() {
		start := time.Now()
		answer, err := dispatch.Ask(ctx, f.Router, call)
		if answer.GetObjection() != wire.SagaAnswer_MOVED {
			return answer, err
		}
		if answer.GetAllMoved() {
			f.allMoved.Store(true)
		}
		call = &wire.SagaCall{Kind: call.GetKind(), Wait: max(0, call.GetWait()-int64(time.Since(start)))}
	}
	return f.ask(ctx, f.Store.Locate(api.SagaPrefix+name).GetGroup(), call)
}

func (f *Finder) ask(ctx context.Context, group string, call *wire.SagaCall) (*wire.SagaAnswer, error) {
	result, err := f.Router.Call(ctx, &wire.Call{Group: group, Kind: &wire.Call_Saga{Saga: call}})
	return result.GetSaga(), err
}

// List returns one page of the sagas and reservations.
func (f *Finder) List(ctx context.Context, request *api.ListSagasRequest) (*api.ListSagasResponse, error) {
	call := &wire.SagaCall{Kind: &wire.SagaCall_List{List: request}}
	first, err := dispatch.Ask(ctx, f.Router, call)
	if err != nil || !first.GetAllMoved() {
		return first.GetList(), err
	}
	shards := f.Store.Participants()
	pages := make([]*api.ListSagasResponse, len(shards))
	var all errgroup.Group
	for i, shard := range shards {
		all.Go(func() error {
			answer, err := f.ask(ctx, shard.Name(), call)
			pages[i] = answer.GetList()
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return nil, err
	}
	return sagas.Merge(request, append(pages, first.GetList())...), nil
}
