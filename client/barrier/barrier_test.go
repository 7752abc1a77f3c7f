package barrier_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client/barrier"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestMain(m *testing.M) { os.Exit(dbtest.Main(m.Run)) }

var must = clustertest.Must

type service struct {
	*barrier.Barrier
	db   dbtest.Database
	runs atomic.Int64
}

func eachService(t *testing.T, test func(*testing.T, *service)) {
	t.Helper()
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		t.Helper()
		s := &service{db: dbtest.Create(t, dbtest.Shared(t, kind), "CREATE TABLE effects (n INT)",
			"CREATE TABLE locks (id INT PRIMARY KEY, n INT)", "INSERT INTO locks VALUES (0, 0), (1, 0)")}
		s.db.SetMaxOpenConns(16)
		if s.Barrier = barrier.Postgres(s.db.DB); kind == api.Database_mysql {
			s.Barrier = barrier.MySQL(s.db.DB)
		}
		must(t, errors.Join(s.CreateTable(t.Context()), s.CreateTable(t.Context())))
		test(t, s)
	})
}

// call has a handler that writes, and then ends as a suffix of the op says: "!" refuses, "?" fails.
// It answers with the op and how many handlers have run, or with "refused" or "failed".
func (s *service) call(ctx context.Context, gid, op string) string {
	call := barrier.Call{GID: gid, Branch: "01", Op: api.CallOp(strings.TrimRight(op, "!?"))}
	result, err := s.Do(ctx, call, func(ctx context.Context, tx *sql.Tx, call barrier.Call) ([]byte, error) {
		n := map[api.CallOp]int{api.OpAction: 1, api.OpTry: 1, api.OpConfirm: 10, api.OpCompensate: -1, api.OpCancel: -1}[call.Op]
		_, err := tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO effects VALUES (%d)", n))
		return fmt.Append(nil, call.Op, s.runs.Add(1)), errors.Join(err, map[byte]error{'!': barrier.Refuse("no"), '?': errors.New("down")}[op[len(op)-1]])
	})
	switch {
	case errors.Is(err, barrier.ErrRefused) && final(err) == (call.Op == api.OpAction || call.Op == api.OpTry):
		return "refused"
	case err != nil:
		return "failed"
	case len(result) == 0:
		return "nothing"
	default:
		return string(result)
	}
}

func final(err error) bool {
	w := httptest.NewRecorder()
	barrier.Reply(w, nil, err)
	return w.Header().Get(api.RefusalHeader) == api.FinalRefusal
}

func TestARefusalThatNoRowRecordsIsNotFinal(t *testing.T) {
	if final(barrier.Refuse("no")) {
		t.Error("it is marked as final")
	}
}

func (s *service) sum(t *testing.T) string {
	t.Helper()
	return s.db.Value(t, "SELECT COALESCE(SUM(n), 0) FROM effects")
}

func TestCallsInAnyOrder(t *testing.T) {
	eachService(t, func(t *testing.T, s *service) {
		t.Helper()
		for _, c := range []struct{ name, calls, answers, sum string }{
			{"duplicates give the first result", "action action", "action1 action1", "1"},
			{"compensated once", "action compensate compensate action", "action1 compensate2 compensate2 refused", "0"},
			{"confirmed once", "try confirm confirm try cancel", "try1 confirm2 confirm2 try1 failed", "11"},
			{"a cancel before its try bars it", "cancel try cancel confirm", "nothing refused nothing failed", "0"},
			{"a refusal rolls back, and stands", "action! action compensate", "refused refused nothing", "0"},
			{"a failure leaves no record", "try? confirm try cancel? cancel! cancel", "failed failed try2 failed refused cancel5", "0"},
			{"A Refusal Rolls Back, And Stands", "action", "action1", "1"},
			{"an unknown op", "undo", "failed", "0"},
		} {
			s.db.Run(t, "DELETE FROM effects")
			s.runs.Store(0)
			var answers []string
			for op := range strings.FieldsSeq(c.calls) {
				answers = append(answers, s.call(t.Context(), c.name, op))
			}
			if got := strings.Join(answers, " "); got != c.answers || s.sum(t) != c.sum {
				t.Errorf("%s: got %q and a sum of %s, want %q and %s", c.name, got, s.sum(t), c.answers, c.sum)
			}
		}
	})
}

// Neighbouring keys that are all missing are where MySQL's gap locks would deadlock.
func TestConcurrentCancelsAndTries(t *testing.T) {
	eachService(t, func(t *testing.T, s *service) {
		t.Helper()
		var all errgroup.Group
		for i := range 40 {
			for _, op := range []string{"cancel", "try", "cancel", "try"} {
				all.Go(func() error {
					if answer := s.call(t.Context(), fmt.Sprint("g", i), op); answer == "failed" {
						return fmt.Errorf("a %s failed", op)
					}
					return nil
				})
			}
		}
		if must(t, all.Wait()); s.sum(t) != "0" {
			t.Errorf("%s reservations are left", s.sum(t))
		}
	})
}

func TestADeadlocksVictimRunsAgain(t *testing.T) {
	eachService(t, func(t *testing.T, s *service) {
		t.Helper()
		var holding sync.WaitGroup
		holding.Add(2)
		var all errgroup.Group
		for first := range 2 {
			meet := sync.OnceFunc(func() { holding.Done(); holding.Wait() })
			all.Go(func() error {
				_, err := s.Do(t.Context(), barrier.Call{GID: fmt.Sprint(first), Branch: "01", Op: api.OpAction},
					func(ctx context.Context, tx *sql.Tx, _ barrier.Call) (_ []byte, err error) {
						s.runs.Add(1)
						for i := 0; i < 2 && err == nil; i++ {
							_, err = tx.ExecContext(ctx, fmt.Sprint("UPDATE locks SET n = n + 1 WHERE id = ", first^i))
							meet()
						}
						return nil, err
					})
				return err
			})
		}
		must(t, all.Wait())
		if sum := s.db.Value(t, "SELECT SUM(n) FROM locks"); sum != "4" || s.runs.Load() < 3 {
			t.Errorf("the sum is %s after %d runs", sum, s.runs.Load())
		}
	})
}

func TestAHandlerThatIgnoresADeadlockLeavesNothing(t *testing.T) {
	eachService(t, func(t *testing.T, s *service) {
		t.Helper()
		var holding, calls sync.WaitGroup
		var succeeded atomic.Int64
		holding.Add(2)
		for first := range 2 {
			meet := sync.OnceFunc(func() { holding.Done(); holding.Wait() })
			calls.Go(func() {
				if _, err := s.Do(t.Context(), barrier.Call{GID: fmt.Sprint(first), Branch: "01", Op: api.OpAction},
					func(ctx context.Context, tx *sql.Tx, _ barrier.Call) ([]byte, error) {
						for i := range 2 {
							_, _ = tx.ExecContext(ctx, fmt.Sprint("UPDATE locks SET n = n + 1 WHERE id = ", first^i))
							meet()
						}
						_, _ = tx.ExecContext(ctx, "INSERT INTO effects VALUES (1)")
						return nil, nil
					}); err == nil {
					succeeded.Add(1)
				}
			})
		}
		calls.Wait()
		if effects := s.db.Value(t, "SELECT COUNT(*) FROM effects"); effects != "1" || succeeded.Load() != 1 {
			t.Errorf("%d calls have succeeded, with %s effects", succeeded.Load(), effects)
		}
		// The pool's sessions commit by themselves again.
		_, err := s.db.ExecContext(t.Context(), "INSERT INTO effects VALUES (1)")
		must(t, err)
		if s.db.SetMaxIdleConns(0); s.db.Value(t, "SELECT COUNT(*) FROM effects") != "2" {
			t.Error("a later statement is lost")
		}
	})
}

func TestPruneKeepsYoungRowsAndOpenReservations(t *testing.T) {
	eachService(t, func(t *testing.T, s *service) {
		t.Helper()
		s.call(t.Context(), "old", "action")
		s.call(t.Context(), "open", "try")
		s.db.Run(t, "UPDATE decree_barrier SET changed_at = changed_at - INTERVAL '2' HOUR")
		s.call(t.Context(), "young", "action")
		if deleted, err := s.Prune(t.Context(), time.Hour); deleted != 1 || err != nil {
			t.Fatalf("deleted %d rows: %v", deleted, err)
		}
		if got := s.call(t.Context(), "young", "action") + " " + s.call(t.Context(), "open", "confirm"); got != "action3 confirm4" {
			t.Errorf("afterwards: %s", got)
		}
		for _, c := range []struct {
			gid, op, age string
			status       int
		}{{"old", "compensate", "7200", 500}, {"old", "action", "7200", 500}, {"young", "compensate", "7200", 200}, {"never", "compensate", "60", 200}} {
			if deleted, err := s.Prune(t.Context(), time.Hour); deleted != 0 || err != nil {
				t.Fatalf("deleted %d rows more: %v", deleted, err)
			}
			w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), "POST", "/?branch_id=01&gid="+c.gid+"&op="+c.op, nil)
			r.Header.Set(api.AgeHeader, c.age)
			s.Handle(func(context.Context, *sql.Tx, barrier.Call) ([]byte, error) { return nil, nil }).ServeHTTP(w, r)
			if w.Code != c.status || c.status == 500 && !strings.Contains(w.Body.String(), "may have pruned") {
				t.Errorf("%v gave %d %s", c, w.Code, w.Body)
			}
		}
	})
}

func TestServicesThatStartTogetherShareOneTable(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		open := map[api.Database]func(*sql.DB) *barrier.Barrier{api.Database_postgres: barrier.Postgres, api.Database_mysql: barrier.MySQL}[kind]
		db := dbtest.Create(t, dbtest.Shared(t, kind))
		for round := range 10 {
			var all errgroup.Group
			for range 4 {
				all.Go(func() error { return open(db.DB).CreateTable(t.Context()) })
			}
			must(t, all.Wait())
			db.Run(t, fmt.Sprintf("ALTER TABLE decree_barrier RENAME TO set_aside_%d", round)) // its index keeps its name
		}
	})
}
