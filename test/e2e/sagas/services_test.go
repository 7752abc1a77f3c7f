package sagas

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

// scripted answers its calls in turn, and all further ones as the last. An answer
// is "hang", or a status with any headers: "409|Decree-Refusal: final".
type scripted struct {
	*httptest.Server
	mu    sync.Mutex
	calls []string
	times []time.Time
}

func script(t *testing.T, answers ...string) *scripted {
	t.Helper()
	s := &scripted{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a failure shows in the calls
		s.mu.Lock()
		answer := strings.Split(answers[min(len(s.calls), len(answers)-1)], "|")
		s.calls = append(s.calls, fmt.Sprintf("%s %s [%s] [%s] %s", r.Method, r.URL.Path, r.Header.Get("Content-Type"), r.Header.Get("X-Tenant"), body))
		s.times = append(s.times, time.Now())
		s.mu.Unlock()
		for _, field := range answer[1:] {
			name, value, _ := strings.Cut(field, ": ")
			w.Header().Set(name, value)
		}
		if status, err := strconv.Atoi(answer[0]); err == nil {
			w.WriteHeader(status)
		} else {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *scripted) seen() ([]string, []time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls), slices.Clone(s.times)
}

func TestRealServices(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, 1, "--name-retention", "1s")
	for name, test := range map[string]func(*testing.T, clustertest.Cluster){
		"a customer's text": customersText, "a pivot's refusal": pivotsRefusal, "methods and headers": methodsAndHeaders,
		"Retry-After": retryAfter, "a long retention": longRetention,
	} {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t, c) })
	}
}

func customersText(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	const note = `{"note":"gift ${charge.card}"}`
	s := startService(t)
	charge := client.Step{Name: "charge", Action: s.URL + "/200", Payload: []byte(`{"card": "4242"}`)}
	for name, definition := range map[string]client.Saga{
		"plain": steps(charge, client.Step{Name: "ship", Action: s.URL + "/200", Payload: []byte(note)}),
		"template": {Template: true, Input: []byte(note),
			Steps: []client.Step{charge, {Name: "ship", Action: s.URL + "/200", Payload: []byte(`{"note": "${input.note}"}`)}}},
	} {
		saga, err := c.Client.RunSaga(t.Context(), name, definition)
		if must(t, err); saga.GetSteps()[1].GetResult() != note {
			t.Errorf("%s: the service got %s", name, saga.GetSteps()[1].GetResult())
		}
	}
}

func pivotsRefusal(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	const completed, compensated, stuck = api.SagaCompleted, api.SagaCompensated, api.SagaStuck
	cases := []struct {
		answers           string
		refuseOn, finalOn []int
		state             string
	}{
		{"hang,409,409,200", nil, nil, completed},
		{"hang,409", nil, nil, stuck},
		{"502,409", nil, nil, stuck},
		{"hang,402", []int{402}, nil, stuck},
		{"hang,409|Decree-Refusal: final", nil, nil, compensated},
		{"hang,409,402", nil, []int{402}, compensated},
		{"429,409", nil, nil, compensated},
		{"425,409", nil, nil, stuck},
		{"402", []int{402}, nil, compensated},
		{"402", nil, nil, stuck},
	}
	stock := script(t, "200")
	for i, each := range cases {
		start(t, c, fmt.Sprint("pivot-", i), client.Saga{Retention: time.Hour, Steps: []client.Step{{Name: "reserve", Action: stock.URL, Compensate: stock.URL},
			{Name: "charge", Action: script(t, strings.Split(each.answers, ",")...).URL, Pivot: true, RefuseOn: each.refuseOn, FinalOn: each.finalOn,
				Retry: client.Retry{CallTimeout: 2 * time.Second, MaxBackoff: 250 * time.Millisecond, StuckAfter: 4}}}})
	}
	for i, each := range cases {
		name := fmt.Sprint("pivot-", i)
		if awaitState(t, c, name, each.state); each.state == stuck {
			_, err := c.Client.ResolveAsFailed(t.Context(), name, "charge")
			must(t, err)
			if saga, err := c.Client.WaitSaga(t.Context(), name); !errors.Is(err, client.ErrAborted) || saga.GetSteps()[0].GetState() != "compensated" {
				t.Errorf("%s, resolved as failed, is %v: %v", each.answers, saga, err)
			}
		}
	}
}

func methodsAndHeaders(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	s, tenant := script(t, "200", "200", "409", "200"), map[string]string{"x-tenant": "${input}"}
	_, err := c.Client.RunSaga(t.Context(), "rest", client.Saga{Template: true, Input: []byte(`"acme"`), Steps: []client.Step{
		{Name: "hold", Action: s.URL + "/holds/7", Method: "PUT", Payload: []byte("1"), Compensate: s.URL + "/holds/7", CompensateMethod: "DELETE", Headers: tenant},
		{Name: "quote", Action: s.URL + "/quote", Method: "GET"},
		{Name: "edit", Action: s.URL + "/order", Method: "PATCH", Headers: map[string]string{"Content-Type": "application/merge-patch+json"}},
	}})
	want := []string{"PUT /holds/7 [application/json] [acme] 1", "GET /quote [] [] ", "PATCH /order [application/merge-patch+json] [] {}", "DELETE /holds/7 [] [acme] "}
	if got, _ := s.seen(); !errors.Is(err, client.ErrAborted) || !slices.Equal(got, want) {
		t.Errorf("the service got %q: %v", got, err)
	}
}

func retryAfter(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	s := script(t, "429|Retry-After: 2", "503|Retry-After: 500", "200")
	start(t, c, "busy", steps(client.Step{Name: "call", Action: s.URL, Retry: client.Retry{MaxBackoff: 250 * time.Millisecond}}))
	clustertest.Eventually(t, func() error {
		if saga, err := c.Client.GetSaga(t.Context(), "busy"); saga.GetNextTryMs() < 400_000 {
			return errors.Join(err, fmt.Errorf("it is %v", saga))
		}
		return nil
	})
	_, err := c.Client.RetrySaga(t.Context(), "busy")
	must(t, err)
	awaitState(t, c, "busy", api.SagaCompleted)
	if _, times := s.seen(); times[1].Sub(times[0]) < 1500*time.Millisecond { // cluster time may catch up by a tick or two
		t.Errorf("it tried again after %v", times[1].Sub(times[0]))
	}
}

func longRetention(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	s := script(t, "200")
	run := func(name string, retention time.Duration) *api.Saga {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second) // a saga is kept until its start has expired
		defer cancel()
		saga, _ := c.Client.StartSaga(ctx, name, client.Saga{Retention: retention, Steps: []client.Step{{Name: "charge", Action: s.URL}}}) // the caller looks
		return saga
	}
	run("kept", 720*time.Hour)
	awaitState(t, c, "kept", api.SagaCompleted)
	run("brief", 0)
	awaitState(t, c, "brief", api.SagaCompleted)
	clustertest.Eventually(t, func() error {
		if _, err := c.Client.GetSaga(t.Context(), "brief"); !errors.Is(err, client.ErrNotFound) {
			return fmt.Errorf("the later saga is still kept: %w", err)
		}
		return nil
	})
	if saga := run("kept", 720*time.Hour); !saga.GetReplayed() {
		t.Errorf("the same start gave %v", saga)
	}
}
