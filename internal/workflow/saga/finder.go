package saga

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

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
	start := time.Now()
	if strings.HasPrefix(name, api.ReservationPrefix) || !f.allMoved.Load() {
		answer, err := dispatch.Ask(ctx, f.Router, call)
		if answer.GetObjection() != wire.SagaAnswer_MOVED {
			return answer, err
		}
		if answer.GetAllMoved() {
			f.allMoved.Store(true)
		}
	}
	result, err := f.Store.AskAbout(ctx, api.SagaPrefix+name, func() *wire.Call {
		return &wire.Call{Kind: &wire.Call_Saga{Saga: &wire.SagaCall{Kind: call.GetKind(), Wait: max(0, call.GetWait()-int64(time.Since(start)))}}}
	})
	return result.GetSaga(), err
}

// List returns one page of the sagas and reservations.
func (f *Finder) List(ctx context.Context, request *api.ListSagasRequest) (*api.ListSagasResponse, error) {
	call := &wire.SagaCall{Kind: &wire.SagaCall_List{List: request}}
	first, err := dispatch.Ask(ctx, f.Router, call)
	if err != nil || !first.GetAllMoved() {
		return first.GetList(), err
	}
	results, err := f.Store.AskAll(ctx, func() *wire.Call { return &wire.Call{Kind: &wire.Call_Saga{Saga: call}} })
	if err != nil {
		return nil, err
	}
	pages := []*api.ListSagasResponse{first.GetList()}
	for _, result := range results {
		pages = append(pages, result.GetSaga().GetList())
	}
	return sagas.Merge(request, pages...), nil
}
