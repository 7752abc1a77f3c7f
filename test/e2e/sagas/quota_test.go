package sagas

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestSignalsAndResultsKeepToTheQuota(t *testing.T) {
	t.Parallel()
	const quota, sagas = 1 << 20, 80
	c := clustertest.Start(t, 1, "--quota", "1MiB", "--shards", "1")
	large := `"` + strings.Repeat("x", 60<<10) + `"`
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "%s", large) }))
	t.Cleanup(s.Close)
	expectUse := func(most int64) {
		t.Helper()
		status, err := c.Client.Status(t.Context())
		must(t, err)
		if used := status.GetGroups()[1].GetUsedBytes(); used > most || used < quota*9/10 {
			t.Errorf("%s uses %d bytes of %d", status.GetGroups()[1].GetName(), used, quota)
		}
	}
	for i := range sagas {
		start(t, c, fmt.Sprint("s", i), client.Saga{Callback: s.URL,
			Steps: []client.Step{{Name: "go", Signal: "go"}, {Name: "call", Action: s.URL}, {Name: "note", Signal: "note"}}})
	}
	refused := 0
	for i := range sagas {
		if _, err := c.Client.SignalSaga(t.Context(), fmt.Sprint("s", i), "note", []byte(large)); err != nil && strings.Contains(err.Error(), "too full for a value") {
			refused++
		} else {
			must(t, err)
		}
	}
	if expectUse(quota); refused < sagas/2 {
		t.Errorf("%d signals were refused", refused)
	}

	// A small signal always has room. A result that has none shows, and can be resolved.
	for i := range sagas {
		_, err := c.Client.SignalSaga(t.Context(), fmt.Sprint("s", i), "go", nil)
		must(t, err)
	}
	var waiting *api.Saga
	clustertest.Eventually(t, func() error {
		for saga, err := range c.Client.Sagas(t.Context(), "", "") {
			if saga.GetState() == api.SagaStuck {
				waiting = saga
			} else if err != nil || saga.GetStep() == "call" {
				return errors.Join(err, fmt.Errorf("it is under way: %v", saga))
			}
		}
		return nil
	})
	if expectUse(quota + quota/8 + sagas*256); !strings.Contains(waiting.GetError(), "too full for its result") {
		t.Fatalf("the stuck saga is %v", waiting)
	}
	saga, err := c.Client.ResolveSaga(t.Context(), waiting.GetName(), "call", []byte(`{"id": 7}`))
	if must(t, err); saga.GetSteps()[1].GetState() != "done" {
		t.Errorf("it is %v", saga)
	}
}
