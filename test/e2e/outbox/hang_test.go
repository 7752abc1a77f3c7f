package outbox

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

// hangingHost answers all but the events of the type "hangs".
type hangingHost struct {
	url     string
	hanging atomic.Int64
	healthy chan time.Time
}

func startHangingHost(t *testing.T) *hangingHost {
	t.Helper()
	h := &hangingHost{healthy: make(chan time.Time, 10)}
	ended, end := context.WithCancel(t.Context())
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Ce-Type") != "hangs" {
			h.healthy <- time.Now()
			return
		}
		h.hanging.Add(1)
		<-ended.Done()
	}))
	t.Cleanup(func() { end(); server.Close() })
	h.url = server.URL
	return h
}

// expectPromptly fails unless a healthy call comes within 2 s.
func (h *hangingHost) expectPromptly(t *testing.T, what string, since time.Time) {
	t.Helper()
	select {
	case at := <-h.healthy:
		if t.Logf("%s took %v", what, at.Sub(since)); at.Sub(since) >= 2*time.Second {
			t.Error("that is too long")
		}
	case <-clustertest.Context(t).Done():
		t.Fatalf("%s never came", what)
	}
}

func TestThreeHundredAggregatesThatHangDelayNoOtherForLong(t *testing.T) {
	clustertest.Parallel(t)
	eachOutbox(t, func(t *testing.T, s scene) { //nolint:thelper // the body of a subtest
		// Each has a run of events, so that no batch has many of them.
		const aggregates, each = 300, 40
		for aggregate := 0; aggregate < aggregates; aggregate += 20 {
			var events []*api.Event
			for i := range 20 * each {
				events = append(events, event(fmt.Sprint(aggregate+i/each, "/hangs")))
			}
			s.emit(t, events...)
		}
		s.emit(t, event("healthy/1"))
		host := startHangingHost(t)
		s.relayTo(t, host.url)
		host.expectPromptly(t, "the event behind them", time.Now())
		s.emit(t, event("healthy/2")) // it is last in line for a call
		host.expectPromptly(t, "a later event", time.Now())
		clustertest.Eventually(t, func() error {
			if hanging := host.hanging.Load(); hanging != aggregates {
				return fmt.Errorf("%d calls hang", hanging)
			}
			return nil
		})
	})
}

func TestEventsThatHangAreBoundedAndLeaveSagasTheirCalls(t *testing.T) {
	clustertest.Parallel(t)
	s := scene{Cluster: clustertest.Start(t, 1, "--shards", "2", "--service-calls", "2")}
	var events []*api.Event
	for aggregate := range 100 {
		events = append(events, event(fmt.Sprint(aggregate, "/hangs")))
	}
	s.emit(t, events...)
	host := startHangingHost(t)
	s.relayTo(t, host.url)
	const bound = 8 * 2
	clustertest.Eventually(t, func() error {
		if hanging := host.hanging.Load(); hanging < bound {
			return fmt.Errorf("%d calls hang", hanging)
		}
		return nil
	})
	began := time.Now()
	_, err := s.Client.RunSaga(t.Context(), "saga", client.Saga{Steps: []client.Step{{Name: "call", Action: host.url}}})
	must(t, err)
	if host.expectPromptly(t, "a saga's call", began); host.hanging.Load() != bound {
		t.Errorf("%d calls hang, not %d", host.hanging.Load(), bound)
	}
}
