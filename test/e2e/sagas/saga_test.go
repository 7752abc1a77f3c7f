package sagas

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestSagas(t *testing.T) {
	c := clustertest.Start(t, 3)
	for name, test := range map[string]func(*testing.T, clustertest.Cluster, *service){
		"results flow through every kind of step":        resultsFlow,
		"a step that timed out is compensated":           timedOutStepIsCompensated,
		"a stuck compensation is retried on demand":      stuckAndRetried,
		"a finished saga gives the same answer":          sameAnswer,
		"a name used again is no duplicate to a service": nameUsedAgain,
		"a failed check compensates":                     failedCheck,
		"a bad definition runs nothing":                  badDefinition,
		"over HTTP":                                      overHTTP,
		"the command line":                               commandLine,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c, startService(t))
		})
	}
}

func resultsFlow(t *testing.T, c clustertest.Cluster, s *service) {
	t.Helper()
	const name, nap = "flow & é/1", 300 * time.Millisecond
	began := time.Now()
	start(t, c, name, client.Saga{Template: true, Callback: s.URL + "/204", Steps: []client.Step{
		{Name: "quote", Action: s.URL + "/201", Payload: []byte(`{"price": 40, "note": "FAILURE"}`)},
		{Name: "nap", Sleep: nap},
		{Name: "approval", Signal: "approved"},
		{Name: "book", Txn: []client.Op{client.Put("flow/${approval.by}", "${quote.price}"), client.Get("flow/ann")}},
		{Name: "tell", Action: s.URL + "/200", Payload: []byte(`["${saga.name}", "${book.flow/ann}", "$${x}"]`)},
	}})
	_, err := c.Client.SignalSaga(t.Context(), name, "approved", []byte(`{"by": "ann"}`))
	must(t, err)
	saga, err := c.Client.WaitSaga(t.Context(), name)
	if must(t, err); saga.GetSteps()[4].GetResult() != `["flow & é/1","40","${x}"]` || time.Since(began) < nap {
		t.Errorf("after %v it is %v", time.Since(began), saga)
	}
	s.expect(t, "action 01", "action 05", "callback 00")
	var told struct{ Name, State string }
	if calls := s.seen(); json.Unmarshal(calls[len(calls)-1].Payload, &told) != nil || told.Name != name || told.State != api.SagaCompleted {
		t.Errorf("the callback got %+v", told)
	}
}

func timedOutStepIsCompensated(t *testing.T, c clustertest.Cluster, s *service) {
	t.Helper()
	first, slow := s.step("first", "/200", "/204"), s.step("slow", "/hold", "/200")
	first.Payload, first.CompensatePayload, slow.Timeout = []byte(`{"hold": 7}`), []byte(`"${first.hold}"`), time.Second
	saga, err := c.Client.RunSaga(t.Context(), "slow", client.Saga{Template: true, Steps: []client.Step{first, slow}})
	if !errors.Is(err, client.ErrAborted) || saga.GetFailedStep() != "slow" || !strings.Contains(saga.GetReason(), "time-out of 1s") {
		t.Errorf("it is %v: %v", saga, err)
	}
	s.expect(t, "action 01", "action 02", "compensate 02", "compensate 01")
	if calls := s.seen(); string(calls[len(calls)-1].Payload) != "7" || calls[len(calls)-1].Age < 3*time.Second || calls[0].Age != 0 {
		t.Errorf("the calls were %+v", calls)
	}
}

func stuckAndRetried(t *testing.T, c clustertest.Cluster, s *service) {
	t.Helper()
	start(t, c, "stuck", client.Saga{Retry: client.Retry{StuckAfter: 2, Backoff: time.Millisecond, MaxBackoff: time.Hour},
		Steps: []client.Step{s.step("a", "/200", "/down"), {Name: "b", Action: s.URL + "/409"}}})
	if saga := awaitState(t, c, "stuck", api.SagaStuck); saga.GetStep() != "a" || !strings.Contains(saga.GetError(), "503") {
		t.Errorf("it is %v", saga)
	}
	s.fix()
	_, err := c.Client.RetrySaga(t.Context(), "stuck")
	must(t, err)
	if saga := awaitState(t, c, "stuck", api.SagaCompensated); saga.GetSteps()[0].GetCompensationTries() != 3 {
		t.Errorf("it is %v", saga)
	}
}

func sameAnswer(t *testing.T, c clustertest.Cluster, s *service) {
	t.Helper()
	for path, want := range map[string]error{"/204": nil, "/409": client.ErrAborted} {
		definition := steps(client.Step{Name: "a", Action: s.URL + path})
		first, firstErr := c.Client.RunSaga(t.Context(), "same"+path, definition)
		calls := len(s.seen())
		again, err := c.Client.RunSaga(t.Context(), "same"+path, definition)
		if !errors.Is(firstErr, want) || !errors.Is(err, want) || !again.GetReplayed() || again.GetId() != first.GetId() || len(s.seen()) != calls {
			t.Errorf("first %v, %v; then %v, %v", first, firstErr, again, err)
		}
		if _, err := c.Client.StartSaga(t.Context(), "same"+path, steps(client.Step{Name: "b", Sleep: time.Second})); !errors.Is(err, client.ErrNameReused) {
			t.Errorf("another definition gave %v", err)
		}
	}
}

func nameUsedAgain(t *testing.T, c clustertest.Cluster, s *service) {
	t.Helper()
	definition := client.Saga{Retention: 500 * time.Millisecond, Steps: []client.Step{s.step("a", "/200", "/200")}}
	// The saga outlasts its start's time-out, so that is short.
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	if _, err := c.Client.StartSaga(ctx, "brief", definition); err != nil && !errors.Is(err, client.ErrUnknown) {
		t.Fatal(err)
	}
	clustertest.Eventually(t, func() error {
		if saga, err := c.Client.GetSaga(t.Context(), "brief"); !errors.Is(err, client.ErrNotFound) {
			return errors.Join(err, fmt.Errorf("it has not expired: %v", saga))
		}
		return nil
	})
	_, err := c.Client.RunSaga(t.Context(), "brief", definition)
	if calls := s.seen(); err != nil || calls[0].GID == calls[len(calls)-1].GID {
		t.Errorf("the service got %v: %v", calls, err)
	}
}

func failedCheck(t *testing.T, c clustertest.Cluster, _ *service) {
	t.Helper()
	saga, err := c.Client.RunSaga(t.Context(), "overdraft", steps(
		client.Step{Name: "credit", Txn: []client.Op{client.Add("bob", 30)}, CompensateTxn: []client.Op{client.Add("bob", -30)}},
		client.Step{Name: "debit", Txn: []client.Op{client.Add("alice", -30, client.Min(0))}, CompensateTxn: []client.Op{client.Add("alice", 30)}}))
	if !errors.Is(err, client.ErrAborted) || !strings.Contains(saga.GetReason(), "alice") {
		t.Errorf("it is %v: %v", saga, err)
	}
	c.Expect(t, "bob", "0", "alice", "")
}

func badDefinition(t *testing.T, c clustertest.Cluster, s *service) {
	t.Helper()
	_, err := c.Client.StartSaga(t.Context(), "bad", steps(s.step("a", "/200", "/200"), s.step("a", "/200", "/200")))
	_, lookErr := c.Client.GetSaga(t.Context(), "bad")
	if !errors.Is(err, client.ErrInvalid) || !errors.Is(lookErr, client.ErrNotFound) || len(s.seen()) > 0 {
		t.Errorf("the start gave %v, a look %v, and the service got %v", err, lookErr, s.seen())
	}
}

func overHTTP(t *testing.T, c clustertest.Cluster, s *service) {
	t.Helper()
	definition := "\uFEFFtemplate: true\r\nsteps:\r\n- {name: ask, signal: go}\r\n- {name: a, action: " + s.URL + "/200, payload: '${ask}'}\r\n"
	for _, call := range []struct{ route, body, want string }{
		{"POST /v1/saga/start?name=web%2F1", definition, `200 {"name":"web/1"`},
		{"POST /v1/saga/start?name=web%2F1&wiat=true", definition, `400 .*unknown parameter`},
		{"POST /v1/saga/start", definition, `400 .*a saga needs a name`},
		{"POST /v1/saga/start?name=tcc/1", definition, `400 .*kept for TCC`},
		{"POST /v1/saga/signal?name=web%2F1&signal_name=go", "yes", `400 .*not JSON`},
		{"POST /v1/saga/signal?name=web%2F1&signal_name=go", `{"n": 9007199254740993}`, `200 `},
		{"GET /v1/saga/show?name=web%2F1&wait=true", "", `200 .*"state":"completed".*"name":"a".*"result":{"n":9007199254740993}`},
		{"POST /v1/saga/cancel?name=web%2F1", "", `400 .*has completed`},
		{"GET /v1/saga/list?prefix=web/&state=completed", "", `200 {"sagas":\[{"name":"web/1"`},
		{"GET /v1/saga/show?name=nobody", "", `404 `},
		{"GET /v1/saga/show?name=%ff", "", `400 `},
	} {
		method, path, _ := strings.Cut(call.route, " ")
		request, err := http.NewRequestWithContext(t.Context(), method, "http://"+c.Nodes[1].HTTP+path, strings.NewReader(call.body))
		must(t, err)
		request.Header.Set("Content-Type", "application/yaml")
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		body, err := io.ReadAll(response.Body)
		must(t, errors.Join(err, response.Body.Close()))
		if got := fmt.Sprintf("%d %s", response.StatusCode, body); !regexp.MustCompile("^" + call.want).MatchString(got) {
			t.Errorf("%s gave %s", call.route, got)
		}
	}
}

func commandLine(t *testing.T, c clustertest.Cluster, s *service) {
	t.Helper()
	params := c.Scripts(t)
	params.Cmds["expand"] = func(ts *testscript.TestScript, _ bool, files []string) {
		for _, file := range files {
			ts.Check(os.WriteFile(ts.MkAbs(file), []byte(strings.ReplaceAll(ts.ReadFile(file), "SERVICE", s.URL)), 0o600))
		}
	}
	testscript.Run(t, params)
}
