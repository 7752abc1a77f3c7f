package compat

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

// noting is a service that refuses at /refuse, and fails at /later until it is fixed.
type noting struct {
	fixed atomic.Bool
	mu    sync.Mutex
	calls map[string][]string // the different requests, by saga and path
}

func (n *noting) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil { // the node was killed
		return
	}
	name, _, _ := strings.Cut(r.URL.Query().Get("gid"), ".")
	call := fmt.Sprint(r.URL.RawQuery, " ", r.Header.Get("Idempotency-Key"), " ", string(body))
	n.mu.Lock()
	defer n.mu.Unlock()
	if key := name + r.URL.Path; !slices.Contains(n.calls[key], call) {
		n.calls[key] = append(n.calls[key], call)
	}
	switch {
	case r.URL.Path == "/refuse":
		w.WriteHeader(http.StatusConflict)
	case r.URL.Path == "/later" && !n.fixed.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = io.WriteString(w, `{"id":7}`) // the node may have left
}

// The first release leaves sagas in every state, and the cluster is killed while they move.
func TestSagasGoOnFromWhereTheFirstReleaseLeftThem(t *testing.T) {
	const each = 150 // so that they take several transactions
	service := &noting{calls: map[string][]string{}}
	server := httptest.NewServer(service)
	defer server.Close()
	const count = `{name: count, txn: [{add: {key: counted, delta: 1}}]}`
	kinds := map[string]struct{ steps, stands, ends string }{
		"ended":   {`{name: a, action: URL/do}, ` + count, api.SagaCompleted, api.SagaCompleted},
		"calling": {`{name: a, action: URL/do}, {name: b, action: URL/later, payload: "${a.id}"}, ` + count, api.SagaStuck, api.SagaCompleted},
		"undoing": {`{name: a, action: URL/do, compensate: URL/later}, {name: b, action: URL/refuse, compensate: URL/never}`, api.SagaStuck, api.SagaCompensated},
		"waiting": {count + `, {name: b, signal: go}`, api.SagaRunning, api.SagaCompleted},
	}
	c := clustertest.New(t, 1)
	node, present := c.Nodes[0], c.Nodes[0].Binary
	node.Binary, _ = buildRelease(t)
	c.Revive(t)
	definition := func(kind string) client.SagaText {
		return client.SagaText("retry: {stuck_after: 1, max_backoff: 1s}\nsteps: [" + strings.ReplaceAll(kinds[kind].steps, "URL", server.URL) + "]")
	}
	ids := map[string]string{}
	for kind := range kinds {
		for i := range each {
			saga, err := c.Client.StartSaga(t.Context(), fmt.Sprint(kind, "-", i), definition(kind))
			must(t, err)
			ids[saga.GetName()] = saga.GetId()
		}
	}
	expectAll := func(state func(kind string) string) {
		t.Helper()
		clustertest.Eventually(t, func() error {
			listed := 0
			for saga, err := range c.Client.Sagas(t.Context(), "", "") {
				kind, _, _ := strings.Cut(saga.GetName(), "-")
				if listed++; err != nil || saga.GetState() != state(kind) || saga.GetStep() == "count" {
					return errors.Join(err, fmt.Errorf("it is %v", saga))
				}
				if saga.GetId() != ids[saga.GetName()] {
					t.Fatalf("it was %s, and is %v", ids[saga.GetName()], saga)
				}
			}
			if listed != len(ids) {
				t.Fatalf("%d of %d are listed", listed, len(ids))
			}
			return nil
		})
	}
	expectAll(func(kind string) string { return kinds[kind].stands })

	localcluster.Kill(node)
	node.Binary = present
	c.Revive(t)
	_, err := c.Client.GetSaga(t.Context(), "calling-0") // it is among the first to move
	must(t, err)
	localcluster.Kill(node)
	service.fixed.Store(true)
	c.Revive(t)
	expectLevel(t, c.Client, 2)
	for i := range each {
		_, err := c.Client.SignalSaga(t.Context(), fmt.Sprint("waiting-", i), "go", nil)
		must(t, err)
	}
	if again, err := c.Client.StartSaga(t.Context(), "ended-7", definition("ended")); !again.GetReplayed() || again.GetSteps()[0].GetResult() != `{"id":7}` {
		t.Errorf("started again, it is %v: %v", again, err)
	}
	expectAll(func(kind string) string { return kinds[kind].ends })
	c.Expect(t, "counted", fmt.Sprint(3*each))
	service.mu.Lock()
	defer service.mu.Unlock()
	for key, heard := range service.calls {
		if len(heard) != 1 || strings.HasSuffix(key, "/never") {
			t.Errorf("%s has been asked in these ways: %q", key, heard)
		}
	}
	if run, err := c.Client.GetWorkflow(t.Context(), api.SagaPrefix+"calling-0"); run.GetId() != ids["calling-0"] {
		t.Errorf("its run is %v: %v", run, err)
	}
}
