package databases

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

// slowPrepare is a statement for orders that makes the prepare take so many seconds.
func slowPrepare(seconds int) string { return fmt.Sprintf("INSERT INTO slow VALUES (%d)", seconds) }

func (s shop) awaitLease(t *testing.T) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		if s.orders.Value(t, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query_start < now() - interval '2 s'") == "0" {
			return errors.New("no prepare has outlasted recovery's grace yet")
		}
		return nil
	})
	s.awaitPrepared(t, "billing:", 1)
}

func TestASlowPrepare(t *testing.T) {
	s := newShop(t, 3)
	s.orders.Run(t, "CREATE TABLE slow (seconds INT)",
		"CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(NEW.seconds); RETURN NULL; END'",
		"CREATE CONSTRAINT TRIGGER dawdle AFTER INSERT ON slow INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION dawdle()")
	transfer := func(seconds int) work {
		return inTurn(on("orders", s.orders, change(1, -30), slowPrepare(seconds)), on("billing", s.billing, change(1, 30)))
	}
	script := func(seconds int) []string {
		return []string{"txn", "--db", "orders=" + s.orders.URL, "--db", "billing=" + s.billing.URL,
			"sql orders " + change(1, -30), "sql orders " + slowPrepare(seconds), "sql billing " + change(1, 30), "add moved 30"}
	}
	t.Run("is waited for on the command line", func(t *testing.T) {
		if output, err := decree(t, s.Cluster, script(2)...).CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, output)
		}
		s.expect(t, "70", "130")
		s.Expect(t, "moved", "30")
	})
	t.Run("is waited for in a join", func(t *testing.T) {
		transaction, err := s.Client.Begin(t.Context(), client.BeginOptions{})
		must(t, err)
		_, err = transaction.Join(t.Context(), transfer(2))
		must(t, err)
		_, err = transaction.Commit(t.Context())
		must(t, err)
		s.expect(t, "70", "130")
	})
	t.Run("outlasts its first lease and the leader", func(t *testing.T) {
		defer s.Revive(t)
		leader := s.LeaderOf(t, "coordinator")
		done := inBackground(func() error { return s.Client.Atomic(t.Context(), transfer(6)) })
		s.awaitLease(t)
		localcluster.Kill(leader)
		must(t, await(t, done))
		s.expect(t, "70", "130")
	})
	t.Run("of a frozen application is not", func(t *testing.T) {
		application := decree(t, s.Cluster, script(4)...)
		must(t, application.Start())
		s.awaitLease(t)
		must(t, application.Process.Signal(syscall.SIGSTOP))
		frozen := time.Now()
		s.awaitPrepared(t, "billing:", 0)
		if took := time.Since(frozen); took > clustertest.Patience/2 {
			t.Errorf("the branch was held for %v, as if until the deadline", took)
		}
		must(t, application.Process.Signal(syscall.SIGCONT))
		if err := application.Wait(); application.ProcessState.ExitCode() != 3 {
			t.Errorf("it ended with %v, not as aborted", err)
		}
		s.expect(t, "100", "100")
	})
}
