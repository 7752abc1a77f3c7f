package sagas

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/barrier"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestMain(m *testing.M) {
	os.Exit(dbtest.Main(m.Run))
}

var must = clustertest.Must

// service answers /STATUS with that status and the payload. It holds calls to
// /hold, and fails those to /down, until it is fixed.
type service struct {
	*httptest.Server
	fix func()

	mu    sync.Mutex
	calls []barrier.Call
}

func startService(t *testing.T) *service {
	t.Helper()
	broken, fix := context.WithCancel(t.Context())
	s := &service{fix: fix}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call, err := barrier.CallOf(r)
		if err != nil {
			t.Errorf("%s: %v", r.URL, err)
		}
		s.mu.Lock()
		s.calls = append(s.calls, call)
		s.mu.Unlock()
		switch status, err := strconv.Atoi(r.URL.Path[1:]); {
		case err == nil:
			w.WriteHeader(status)
		case r.URL.Path == "/hold":
			<-broken.Done()
		case broken.Err() == nil:
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = w.Write(call.Payload) // the node may have left
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *service) step(name, action, compensate string) client.Step {
	return client.Step{Name: name, Action: s.URL + action, Compensate: s.URL + compensate}
}

func (s *service) seen() []barrier.Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

// expect waits for calls such as "action 01". It ignores repeats, which any election may bring.
func (s *service) expect(t *testing.T, want ...string) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		var got []string
		for _, call := range s.seen() {
			text := string(call.Op)
			if len(call.Branch) == 2 { // a reservation's is random
				text += " " + call.Branch
			}
			if !slices.Contains(got, text) {
				got = append(got, text)
			}
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the service got %q, want %q", got, want)
		}
		return nil
	})
}

func awaitState(t *testing.T, c clustertest.Cluster, name, state string) (saga *api.Saga) {
	t.Helper()
	clustertest.Eventually(t, func() (err error) {
		if saga, err = c.Client.GetSaga(t.Context(), name); err == nil && saga.GetState() != state {
			err = fmt.Errorf("it is not %s: %v", state, saga)
		}
		return err
	})
	return saga
}

func start(t *testing.T, c clustertest.Cluster, name string, saga client.Saga) {
	t.Helper()
	_, err := c.Client.StartSaga(t.Context(), name, saga)
	must(t, err)
}

func steps(steps ...client.Step) client.Saga { return client.Saga{Steps: steps} }
