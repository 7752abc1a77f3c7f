package tcc_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/tcc"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/sagatest"
)

var someBranch = fsm.BranchID{Attempt: fsm.ID{Expires: time.Hour}, Number: 1}

// reserve makes a Try at a service that fails all calls but that.
func reserve(t *testing.T, services tcc.Services) rm.Vote {
	t.Helper()
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("op") != string(api.OpTry) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(service.Close)
	reservation, err := services.Reserve(&api.TryRequest{Try: service.URL, Confirm: service.URL, Cancel: service.URL})
	clustertest.Must(t, err)
	return reservation.Prepare(clustertest.Context(t), rm.PrepareOptions{Branch: someBranch})
}

type full struct{}

func (full) Serve(context.Context, *wire.Call) (*wire.Result, error) {
	return &wire.Result{Saga: &wire.SagaAnswer{Objection: wire.SagaAnswer_FULL, Reason: "full"}}, nil
}

func TestAFullCoordinatorLeavesTheNameFree(t *testing.T) {
	c := sagatest.Start(t)
	router := route.New(&wire.Plan{Coordinator: &wire.Placement{Group: route.Coordinator, Nodes: []string{"n1"}}},
		map[string]route.Node{"n1": route.Local{route.Coordinator: {Server: full{}, Leader: c.Group.Leader}}}, route.NewClock(rand.Uint64))
	if refusal := reserve(t, tcc.New(router, c.Caller)).Refusal; refusal.GetReason() != "full" || coordinator.ConsumesName(refusal.GetCause()) {
		t.Errorf("the refusal is %v", refusal)
	}
}

func TestAListingShowsWhoHasAVerdict(t *testing.T) {
	c, ctx := sagatest.Start(t), clustertest.Context(t)
	reserve(t, tcc.New(c.Router, c.Caller))
	recovery := tcc.ForRecovery(c.Router)
	for _, told := range []bool{false, true} {
		if listing, err := recovery.Prepared(ctx); len(listing) != 1 || listing[0].HasVerdict != told {
			t.Fatalf("the listing is %v, want one with HasVerdict=%v: %v", listing, told, err)
		}
		if recovery.Finish(ctx, someBranch, rm.Outcome{Commit: true}) == nil {
			t.Fatal("a Confirm that failed counts as delivered")
		}
	}
}
