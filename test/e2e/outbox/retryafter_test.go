package outbox

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestAWebhookIsLeftAloneForItsRetryAfter(t *testing.T) {
	clustertest.Parallel(t)
	const short = 2 * time.Second
	var mu sync.Mutex
	tries := map[string][]time.Time{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		aggregate, now := r.Header.Get("Ce-Subject"), time.Now()
		if tries[aggregate] = append(tries[aggregate], now); len(tries[aggregate]) == 1 {
			w.Header().Set("Date", now.UTC().Format(http.TimeFormat))
			w.Header().Set("Retry-After", map[string]string{"seconds": "2", "date": now.Add(short).UTC().Format(http.TimeFormat), "day": "86400"}[aggregate])
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer server.Close()
	s := onShards(t)
	s.relayTo(t, server.URL)
	s.emit(t, event("seconds/1"), event("date/1"), event("day/1"))
	relay := s.await(t, func(r *api.Relay) bool {
		return r.GetDelivered() >= 2 && r.GetDelivered()+uint64(r.GetFailingCount()) == 3
	})
	if failing := relay.GetFailing(); len(failing) != 1 || failing[0].GetTries() != 1 || !strings.HasSuffix(failing[0].GetError(), "429 Too Many Requests (Retry-After: 10m0s)") {
		t.Fatalf("the relay is %v", relay)
	}
	_, err := s.Client.RetryEvents(t.Context(), "r", "")
	must(t, err)
	s.await(t, drained)

	mu.Lock()
	defer mu.Unlock()
	for _, aggregate := range []string{"seconds", "date"} {
		if pause := tries[aggregate][1].Sub(tries[aggregate][0]); pause < short {
			t.Errorf("with %s, the next try came after %v", aggregate, pause)
		}
	}
}
