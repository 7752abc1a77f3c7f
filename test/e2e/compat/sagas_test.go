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

// The first release leaves sagas in every state, and the cluster is killed while they move.
func TestSagasGoOnFromWhereTheFirstReleaseLeftThem(t *testing.T) {
	const each = 150 // so that they take several transactions
	var mu sync.Mutex
	calls, upgraded := map[string][]string{}, atomic.Bool{} // the different requests, by saga and path
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a failure shows in what was heard
		name, _, _ := strings.Cut(r.URL.Query().Get("gid"), ".")
		call := fmt.Sprint(r.URL.RawQuery, " ", r.Header.Get("Idempotency-Key"), " ", string(body))
		mu.Lock()
		defer mu.Unlock()
		if key := name + r.URL.Path; !slices.Contains(calls[key], call) {
			calls[key] = append(calls[key], call)
		}
		switch {
		case r.URL.Path == "/refuse":
			w.WriteHeader(http.StatusConflict)
		case r.URL.Path == "/later" && !upgraded.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, `{"id":7}`) // the node may have left
	}))
	defer service.Close()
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
		return client.SagaText("retry: {stuck_after: 1, max_backoff: 1s}\nsteps: [" + strings.ReplaceAll(kinds[kind].steps, "URL", service.URL) + "]")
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
	upgraded.Store(true)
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
	mu.Lock()
	defer mu.Unlock()
	for key, heard := range calls {
		if len(heard) != 1 || strings.HasSuffix(key, "/never") {
			t.Errorf("%s has been asked in these ways: %q", key, heard)
		}
	}
	if run, err := c.Client.GetWorkflow(t.Context(), api.SagaPrefix+"calling-0"); run.GetId() != ids["calling-0"] {
		t.Errorf("its run is %v: %v", run, err)
	}
}
