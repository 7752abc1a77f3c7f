package tcc_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/tcc"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/sagatest"
)

// delivering counts the calls of each kind. Confirms wait for the channel to close.
type delivering struct {
	*sagatest.Coordinator
	url               string
	confirms, actions atomic.Int64
	branches          uint64
}

func deliverTo(t *testing.T, open <-chan struct{}) *delivering {
	t.Helper()
	d := &delivering{Coordinator: sagatest.Start(t)}
	service := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		switch api.CallOp(r.URL.Query().Get("op")) {
		case api.OpConfirm:
			d.confirms.Add(1)
			<-open
		case api.OpAction:
			d.actions.Add(1)
		default:
		}
	}))
	t.Cleanup(service.Close)
	d.url = service.URL
	return d
}

func (d *delivering) confirm(t *testing.T) {
	t.Helper()
	d.branches++
	ctx, branch := clustertest.Context(t), fsm.BranchID{Attempt: someBranch.Attempt, Number: d.branches}
	reservation, err := tcc.New(d.Router, d.Caller).Reserve(&api.TryRequest{Try: d.url, Confirm: d.url, Cancel: d.url})
	clustertest.Must(t, err)
	if refusal := reservation.Prepare(ctx, rm.PrepareOptions{Branch: branch}).Refusal; refusal != nil {
		t.Fatal(refusal)
	}
	_ = tcc.ForRecovery(d.Router).Finish(ctx, branch, rm.Outcome{Commit: true}) // it fails until the service has answered
}

func TestReplayingTheLogDeliversNothingAgain(t *testing.T) {
	open := make(chan struct{})
	close(open)
	d := deliverTo(t, open)
	for range 5 {
		for range 50 {
			d.confirm(t)
		}
		clustertest.Eventually(t, func() error {
			if left, err := tcc.ForRecovery(d.Router).Prepared(t.Context()); err != nil || len(left) > 0 {
				return errors.Join(err, fmt.Errorf("%d are not delivered", len(left)))
			}
			return nil
		})
		if confirms := d.confirms.Load(); confirms != int64(d.branches) {
			t.Fatalf("%d Confirms for %d reservations", confirms, d.branches)
		}
		clustertest.Must(t, d.Restart(t.Context()))
	}
}

func TestAStepBehindSlowConfirmsKeepsItsTime(t *testing.T) {
	const callTimeout = 2 * time.Second
	open := make(chan struct{})
	d := deliverTo(t, open)
	for range callout.DefaultCalls {
		d.confirm(t)
	}
	time.AfterFunc(callTimeout+time.Second, func() { close(open) })
	answer, err := d.Sagas.Ask(clustertest.Context(t), "s", &wire.SagaCall{Wait: int64(clustertest.Patience / 2),
		Kind: &wire.SagaCall_Command{Command: &wire.SagaCommand{Kind: &wire.SagaCommand_Start{Start: &wire.SagaStart{Name: "s", Id: "s",
			Plan: &wire.SagaPlan{Retry: &wire.SagaPlan_Retry{Tries: 1, StuckAfter: 10, CallTimeout: int64(callTimeout)},
				Steps: []*wire.SagaPlan_Step{{Name: "a", Action: &wire.SagaPlan_Task{Url: d.url}}}}}}}}})
	if answer.GetSaga().GetState() != api.SagaCompleted || d.actions.Load() != 1 {
		t.Errorf("after %d actions the saga is %v: %v", d.actions.Load(), answer, err)
	}
}
