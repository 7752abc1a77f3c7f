package sagas

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestAChangeThatMayLandIsUnknown(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3)
	start(t, c, "waiting", steps(client.Step{Name: "approval", Signal: "approved"}))
	_, err := c.Client.RunSaga(t.Context(), "ended", steps(client.Step{Name: "nap", Sleep: time.Millisecond}))
	must(t, err)
	if _, err := c.Client.CancelSaga(t.Context(), "ended"); !errors.Is(err, client.ErrWrongState) {
		t.Errorf("a cancel after the end: %v", err)
	}
	if err := c.Client.RemoveRelay(t.Context(), "nobody"); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("an unknown relay: %v", err)
	}

	leader := c.LeaderOf(t, "coordinator")
	own := clustertest.Connect(t, leader)
	localcluster.Kill(c.Others(leader)...)
	for name, change := range map[string]func(context.Context) error{
		"saga":     func(ctx context.Context) error { _, err := own.CancelSaga(ctx, "waiting"); return err },
		"relay":    func(ctx context.Context) error { return own.RemoveRelay(ctx, "events") },
		"resource": func(ctx context.Context) error { return own.DismissHeuristics(ctx, fmt.Sprintf("0-1-%024x", 1)) },
		"member":   func(ctx context.Context) error { _, err := own.RemoveMember(ctx, "n1"); return err },
	} {
		// Where the time ran out before the call left, nothing has changed.
		clustertest.Eventually(t, func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
			defer cancel()
			if err := change(ctx); !errors.Is(err, client.ErrUnknown) {
				return fmt.Errorf("a change to a %s gave %w", name, err)
			}
			return nil
		})
	}
	response, err := http.Post(leader.URL("/v1/saga/cancel?name=waiting"), "application/json", nil)
	must(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusGatewayTimeout {
		t.Errorf("over HTTP: %s", response.Status)
	}
}
