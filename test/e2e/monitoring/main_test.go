package monitoring

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestMain(m *testing.M) {
	os.Exit(dbtest.Main(m.Run))
}

var must = clustertest.Must

// get returns a status of 0, and the error as the body, if nothing answers.
func get(t *testing.T, node *localcluster.Node, path string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+node.HTTP+path, nil)
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(text)
}

// service answers /ok with the payload and /refuse with 409. It fails /down with the payload, until it is fixed.
type service struct {
	*httptest.Server
	mended atomic.Bool
	// parents has the traceparent of the latest call to each path.
	parents sync.Map
}

func startService(t *testing.T) *service {
	t.Helper()
	s := &service{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.parents.Store(r.URL.Path, r.Header.Get("Traceparent"))
		payload, _ := io.ReadAll(r.Body) // the node may have left
		if r.URL.Path == "/refuse" {
			w.WriteHeader(http.StatusConflict)
		} else if r.URL.Path == "/down" && !s.mended.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = w.Write(payload) // likewise
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *service) step(name, path, payload string) client.Step {
	return client.Step{Name: name, Action: s.URL + path, Compensate: s.URL + "/ok", Payload: []byte(payload)}
}

// sticking makes a saga that is stuck at its second failure, and then waits for a retry by hand.
func sticking(steps ...client.Step) client.Saga {
	return client.Saga{Steps: steps, Retry: client.Retry{StuckAfter: 2, MaxBackoff: time.Hour}}
}

// transfer touches two shards, of the default four.
func transfer() []client.Op {
	return []client.Op{client.Add("alice", -1), client.Add("bob", 1)}
}

// leaveInDoubt prepares a transaction and keeps it open.
func leaveInDoubt(t *testing.T, c clustertest.Cluster, name string, ops ...client.Op) (*client.Transaction, client.Prepared) {
	t.Helper()
	open, err := c.Client.Begin(t.Context(), client.BeginOptions{Name: name, Timeout: api.MaxTimeout})
	must(t, err)
	prepared, err := open.Prepare(t.Context(), ops...)
	must(t, err)
	return open, prepared
}

// loseMajority leaves one node, whose replicas have applied all that is committed.
func loseMajority(t *testing.T, c clustertest.Cluster, survivor *localcluster.Node) {
	t.Helper()
	clustertest.Eventually(t, func() error { return c.Agree(t.Context()) })
	localcluster.Kill(c.Others(survivor)...)
}
