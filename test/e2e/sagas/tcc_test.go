package sagas

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func (s *service) reservation(try, confirm string) client.Reservation {
	return client.Reservation{Try: s.URL + try, Confirm: s.URL + confirm, Cancel: s.URL + "/204", Payload: []byte(`{"seat": "${12}"}`)}
}

func TestTCC(t *testing.T) {
	clustertest.Parallel(t)
	db := dbtest.Create(t, dbtest.Shared(t, api.Database_postgres), "CREATE TABLE trips (name text)")
	c := clustertest.Start(t, 3, "--resource", "trips="+db.URL)
	// book has a PostgreSQL branch, a write on the shards and a reservation.
	book := func(ctx context.Context, t *testing.T, name string, r client.Reservation) (*client.Transaction, error) {
		t.Helper()
		tx, err := c.Client.Begin(ctx, client.BeginOptions{})
		must(t, err)
		_, err = tx.Join(ctx, func(ctx context.Context, unit *client.Unit) error {
			unit.Apply(client.Put(name, "booked"))
			trips, err := sqlbranch.Begin(unit, "trips", db.DB)
			if err != nil {
				return err
			}
			return trips.ExecRows(ctx, 1, "INSERT INTO trips VALUES ($1)", name)
		})
		must(t, err)
		reserved, err := tx.Try(ctx, r)
		if err == nil && string(reserved.Result) != `{"seat":"${12}"}` {
			t.Errorf("the try gave %s", reserved.Result)
		}
		return tx, err
	}
	expect := func(t *testing.T, name string, committed bool) {
		t.Helper()
		c.Settle(t)
		c.Expect(t, name, map[bool]string{true: "booked"}[committed])
		if got := db.Value(t, "SELECT count(*) > 0 FROM trips WHERE name = '"+name+"'"); got != fmt.Sprint(committed) {
			t.Errorf("that PostgreSQL has the trip is %s", got)
		}
	}

	t.Run("a reply that is too large to show aborts", func(t *testing.T) {
		wordy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write(make([]byte, api.MaxResultBytes+1)) // the node stops reading
		}))
		defer wordy.Close()
		reservation := startService(t).reservation("/200", "/200")
		reservation.Try = wordy.URL
		if _, err := book(t.Context(), t, "wordy", reservation); !errors.Is(err, client.ErrAborted) {
			t.Errorf("got %v", err)
		}
		expect(t, "wordy", false)
	})
	t.Run("a refused try aborts all three", func(t *testing.T) {
		s := startService(t)
		if _, err := book(t.Context(), t, "refused", s.reservation("/409", "/200")); !errors.Is(err, client.ErrAborted) {
			t.Errorf("the try gave %v", err)
		}
		expect(t, "refused", false)
		s.expect(t, "try", "cancel")
	})
	t.Run("an owner that dies leaves no reservation", func(t *testing.T) {
		s := startService(t)
		ctx, die := context.WithCancel(t.Context())
		_, err := book(ctx, t, "orphan", s.reservation("/200", "/200"))
		die()
		must(t, err)
		expect(t, "orphan", false)
		s.expect(t, "try", "cancel")
	})
	t.Run("the owner, the list and the service know it by one id", func(t *testing.T) {
		s := startService(t)
		tx, err := c.Client.Begin(t.Context(), client.BeginOptions{})
		must(t, err)
		_, err = tx.Try(t.Context(), s.reservation("/200", "/200"))
		must(t, err)
		list, err := c.Client.Transactions(t.Context())
		if !slices.ContainsFunc(list.GetTransactions(), func(listed *api.Transaction) bool { return listed.GetId() == tx.ID() }) {
			t.Errorf("%s is not in %v: %v", tx.ID(), list, err)
		}
		_, err = tx.Commit(t.Context())
		must(t, err)
		response, err := http.Get(c.Nodes[0].URL("/v1/outcome?transaction=" + s.seen()[0].GID))
		must(t, err)
		defer response.Body.Close()
		if body, _ := io.ReadAll(response.Body); !strings.Contains(string(body), `"committed"`) {
			t.Errorf("its gid has the outcome %s", body)
		}
		s.expect(t, "try", "confirm")
	})
	t.Run("a try that hangs is cancelled", func(t *testing.T) {
		s := startService(t)
		tx, err := c.Client.Begin(t.Context(), client.BeginOptions{})
		must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, tryErr := tx.Try(ctx, s.reservation("/hold", "/200"))
		if _, err := tx.Commit(t.Context()); tryErr == nil || !errors.Is(err, client.ErrAborted) {
			t.Errorf("the try gave %v, and the commit %v", tryErr, err)
		}
		s.expect(t, "try", "cancel")
	})
	t.Run("confirm is delivered until it is acknowledged, by any leader", func(t *testing.T) {
		s := startService(t)
		tx, err := book(t.Context(), t, "trip", s.reservation("/200", "/down"))
		must(t, err)
		_, err = tx.Commit(t.Context())
		must(t, err)
		s.expect(t, "try", "confirm")
		clustertest.Eventually(t, func() error {
			list, err := c.Client.Transactions(t.Context())
			if !slices.ContainsFunc(list.GetTransactions(), func(t *api.Transaction) bool {
				return t.GetState() == "committed" && slices.Equal(t.GetWaitsFor(), []string{"TCC"})
			}) {
				return errors.Join(err, fmt.Errorf("the list is %v", list))
			}
			return nil
		})
		localcluster.Kill(c.LeaderOf(t, route.Coordinator))
		s.fix()
		expect(t, "trip", true)
		s.expect(t, "try", "confirm")
	})
}
