package conformance

import (
	"encoding/json"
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

// outlastLease waits until a lease that is longer than the SDKs' has lapsed in cluster time.
func (s suite) outlastLease(t *testing.T) {
	t.Helper()
	response, err := s.Web().Post(s.Nodes[0].URL("/v1/begin"), "application/json", strings.NewReader(`{"lease_ms": 4000}`))
	must(t, err)
	defer response.Body.Close()
	var begun struct{ Transaction string }
	must(t, json.NewDecoder(response.Body).Decode(&begun))
	s.awaitAbandoned(t, begun.Transaction)
}

func (s suite) awaitAbandoned(t *testing.T, transaction string) {
	t.Helper()
	var result client.Result
	clustertest.Eventually(t, func() (err error) {
		if result, err = s.Client.OutcomeByID(t.Context(), transaction); !errors.Is(err, client.ErrAborted) {
			return errors.Join(err, fmt.Errorf("%s has not aborted", transaction))
		}
		return nil
	})
	if result.Cause != api.Cause_abandoned {
		t.Errorf("the transaction ended as %s, want its lease to lapse", result.Cause)
	}
}

// owners has a transaction wait for a slow service: first with a live owner, and then with one that is killed.
func (s suite) owners(t *testing.T) {
	called, proceed := make(chan string, 2), make(chan struct{}, 1)
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		transaction := r.Header.Get(client.TransactionHeader)
		prepared, err := s.Client.Prepare(r.Context(), transaction, client.Add("owned/callee", 1))
		if err != nil {
			w.WriteHeader(http.StatusConflict)
		}
		w.Header().Set(client.ReceiptHeader, string(prepared.Receipt))
		called <- transaction
		select {
		case <-proceed:
		case <-t.Context().Done():
		}
	}))
	t.Cleanup(slow.Close)
	d := s.launch(t, s.form)
	span := fields{"key": "owned", "urls": []string{slow.URL}}
	d.send(t, "span", span)
	await(t, called)
	s.outlastLease(t)
	proceed <- struct{}{}
	d.receive(t).commits(t)

	d.send(t, "span", span)
	transaction := await(t, called)
	d.kill()
	s.awaitAbandoned(t, transaction)
	s.Expect(t, "owned", "1", "owned/callee", "1")
}

// slowPrepare stalls PostgreSQL's prepare in a deferred trigger, for longer than recovery leaves a branch alone.
func (s suite) slowPrepare(t *testing.T, d *driver) {
	id := s.account(t, 100)
	gate, err := s.orders.BeginTx(t.Context(), nil)
	must(t, err)
	_, err = gate.ExecContext(t.Context(), "SELECT pg_advisory_xact_lock($1)", id)
	must(t, err)
	d.send(t, "transfer", d.transfer(t, "", id, ""))
	clustertest.Eventually(t, func() error {
		const waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
		if s.orders.Value(t, waiting) == "0" {
			return errors.New("no prepare waits")
		}
		return nil
	})
	s.outlastLease(t)
	must(t, gate.Rollback())
	d.receive(t).commits(t)
	s.expectBalances(t, id, 70, 130)
}
