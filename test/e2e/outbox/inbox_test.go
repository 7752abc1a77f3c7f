package outbox

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client/barrier"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

// TestTheInboxCountsEachEventOnce gives every delivery to two consumers, of which one has no inbox.
func TestTheInboxCountsEachEventOnce(t *testing.T) {
	clustertest.Parallel(t)
	const events, repeated, seed = 1000, 300, 1
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		s := setUp(t, kind, 1, "--service-calls", "8")
		s.db.Run(t, "CREATE TABLE accounts (id varchar(8) PRIMARY KEY, balance int)", "INSERT INTO accounts VALUES ('inbox', 0), ('naive', 0)")
		s.db.SetMaxIdleConns(24)
		b := map[api.Database]func(*sql.DB) *barrier.Barrier{api.Database_postgres: barrier.Postgres, api.Database_mysql: barrier.MySQL}[kind](s.db.DB)
		must(t, b.CreateTable(t.Context()))
		const deposit = "UPDATE accounts SET balance = balance + 100 WHERE id = "
		inbox := b.Inbox("deposits").Handle(func(ctx context.Context, tx *sql.Tx, _ *api.Event) error {
			_, err := tx.ExecContext(ctx, deposit+"'inbox'")
			return err
		})
		consume := func(r *http.Request, payload []byte) {
			answer, r := httptest.NewRecorder(), r.Clone(r.Context())
			r.Body = io.NopCloser(bytes.NewReader(payload))
			inbox.ServeHTTP(answer, r)
			if _, err := s.db.ExecContext(r.Context(), deposit+"'naive'"); err != nil || answer.Code != http.StatusOK {
				t.Errorf("consuming: %v, %d %s", err, answer.Code, answer.Body)
			}
		}

		// Half of the repeats race with the first delivery. For the rest the answer is lost, and the relay sends again.
		ranks := rand.New(rand.NewPCG(seed, 0)).Perm(events)
		var lost sync.Map
		url, _ := startHook(t, func(r *http.Request, e *api.Event) bool {
			number, _ := strconv.Atoi(e.GetType()) // series made it
			var twin sync.WaitGroup
			defer twin.Wait()
			if ranks[number] < repeated/2 {
				twin.Go(func() { consume(r, []byte(e.GetPayload())) })
			}
			consume(r, []byte(e.GetPayload()))
			_, again := lost.LoadOrStore(number, true)
			return again || ranks[number] < repeated/2 || ranks[number] >= repeated
		})
		all, _ := series(0, events, events/2)
		s.emit(t, all...)
		s.relayTo(t, url)
		s.await(t, drained)
		with, without := s.db.Value(t, "SELECT balance FROM accounts WHERE id = 'inbox'"), s.db.Value(t, "SELECT balance FROM accounts WHERE id = 'naive'")
		if t.Logf("the balance is %s through the inbox, and %s without it", with, without); with != "100000" || without != "130000" {
			t.Error("want 100000 and 130000")
		}
	})
}

func TestTheInboxRecordsAnEventOnlyWithItsWork(t *testing.T) {
	clustertest.Parallel(t)
	db := dbtest.Create(t, dbtest.Shared(t, api.Database_postgres), "CREATE TABLE work (consumer text)")
	b, errDown := barrier.Postgres(db.DB), errors.New("down")
	must(t, b.CreateTable(t.Context()))
	for i, step := range []struct {
		consumer     string
		returns, err error
		rows         string
	}{
		{"a", errDown, errDown, "0"}, {"a", nil, nil, "1"}, {"a", nil, nil, "1"},
		{"b", nil, nil, "2"},
		{"c", barrier.Refuse("never"), nil, "2"}, {"c", nil, nil, "2"},
	} {
		err := b.Inbox(step.consumer).Do(t.Context(), &api.Event{Id: "e-1"}, func(ctx context.Context, tx *sql.Tx, _ *api.Event) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO work VALUES ($1)", step.consumer)
			return errors.Join(err, step.returns)
		})
		if rows := db.Value(t, "SELECT count(*) FROM work"); !errors.Is(err, step.err) || rows != step.rows {
			t.Errorf("delivery %d gave %v and left %s rows; want %v and %s", i+1, err, rows, step.err, step.rows)
		}
	}
}
