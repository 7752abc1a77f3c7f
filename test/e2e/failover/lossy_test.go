package failover

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func (b bank) decree(t *testing.T, args ...string) string {
	t.Helper()
	binary, err := clustertest.ClientBinary()
	must(t, err)
	output, err := exec.CommandContext(t.Context(), binary, append([]string{"--endpoints", b.Nodes[0].Listen}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("decree %v: %v: %s", args, err, output)
	}
	return string(output)
}

func (b bank) awaitHeuristics(t *testing.T, want ...string) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		got := b.heuristics(t)
		return expect(slices.Equal(got, want), "the heuristic outcomes are %v, want %v", got, want)
	})
}

// cutOff ends replication with all that is there so far on the standby.
func (b bank) cutOff(t *testing.T) {
	t.Helper()
	b.pair.Do(t, b.pair.CatchUp)
	b.pair.Silence()
}

func TestAFailOverThatLosesWritesNamesWhatItSplit(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		t.Parallel()
		b := newBank(t, kind, localdb.Asynchronous, "--failover-window", "1h")
		if finding := b.finding(t, "replication", true); !strings.Contains(finding.GetDetail(), "asynchronous") {
			t.Error(finding)
		}
		b.commit(t, b.db, "whole")
		commitKept := b.vote(t, b.db, "http-prepared")
		// The standby gets this one's prepare, and not its commit.
		b.commitAround(t, b.db, "prepared", func() { b.cutOff(t) })
		expectOutcome(t, commitKept(), api.Outcome_committed)
		b.commit(t, b.db, "lost-1")
		expectOutcome(t, b.vote(t, b.db, "lost-2")(), api.Outcome_committed)
		commitOpen := b.vote(t, b.db, "open")
		b.age(t)

		// By the time that the node looks, the new primary has given the lost xids to commits of its own.
		localcluster.Kill(b.Nodes[0])
		b.pair.FailOver(t)
		for name := range strings.FieldsSeq("a b c d e f g h i j k l m n o p") {
			b.db.Run(t, "INSERT INTO debits VALUES ('"+name+"')")
		}
		b.Revive(t)
		fate, words := ":lost", "was lost in a fail-over"
		if kind == api.Database_mysql {
			fate, words = ":maybe_lost", "may have been lost in a fail-over"
		}
		// A vote over HTTP is placed only by the node's listing. With its xid committed here, it looks
		// just like a branch that was prepared before the fork, and that its owner has committed since.
		b.awaitHeuristics(t, "lost-1"+fate, "lost-2:maybe_lost")
		expectOutcome(t, commitOpen(), api.Outcome_aborted)
		if listed := b.decree(t, "txns"); !strings.Contains(listed, "lost-1 committed, but its branch in orders "+words) {
			t.Error(listed)
		}
		clustertest.Eventually(t, func() error {
			log := b.Nodes[0].Log()
			return expect(strings.Contains(log, "name=lost-1") && strings.Contains(log, "split"), "the log is %s", log)
		})

		list, err := b.Client.Transactions(t.Context())
		must(t, err)
		for _, each := range list.GetHeuristics() {
			b.decree(t, "heuristic", "dismiss", each.GetTransaction())
		}
		b.commit(t, b.db, "later")
		b.expectWhole(t, "whole", "prepared", "http-prepared", "later")
		b.Expect(t, "open", "")
	})
}

// Its connection is new, and so has no GTID, while the server's log ends in a commit that is lost.
func TestABranchThatChangedNothingIsNotReportedAsLost(t *testing.T) {
	t.Parallel()
	b := newBank(t, api.Database_mysql, localdb.Asynchronous, "--failover-window", "1h")
	if !strings.Contains(b.db.Value(t, "SELECT VERSION()"), "MariaDB") {
		t.Skip("MySQL does not tell a connection its own GTID")
	}
	b.commit(t, b.db, "whole")
	b.cutOff(t)
	b.commit(t, b.db, "lost")
	_, err := b.Client.AtomicWith(t.Context(), client.AtomicOptions{Name: "idle"}, func(ctx context.Context, unit *client.Unit) error {
		unit.Apply(client.Put("idle", "credited"))
		tx, err := sqlbranch.Begin(unit, "orders", b.db.DB)
		if err != nil {
			return err
		}
		return tx.ExecRows(ctx, 0, "DELETE FROM debits WHERE name = 'nobody'")
	})
	must(t, err)
	b.pair.FailOver(t)
	clustertest.Eventually(t, func() error { return expect(len(b.heuristics(t)) > 0, "nothing is reported") })
	if got := b.heuristics(t); !slices.Equal(got, []string{"lost:maybe_lost"}) { // one audit judges both
		t.Errorf("the heuristic outcomes are %v", got)
	}
}

// The branch's writes reach the standby, and so its xid does, but its prepare does not.
func TestPostgresTellsALossBetweenTheWritesAndThePrepare(t *testing.T) {
	t.Parallel()
	b := newBank(t, api.Database_postgres, localdb.Asynchronous, "--failover-window", "1h")
	b.commit(t, b.db, "whole")
	// A deferred trigger runs within the prepare, and waits there for a lock.
	b.db.Run(t, "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END'",
		"CREATE CONSTRAINT TRIGGER pause AFTER INSERT ON debits INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pause()")
	gate, err := b.db.BeginTx(t.Context(), nil)
	must(t, err)
	_, err = gate.ExecContext(t.Context(), "SELECT pg_advisory_xact_lock(1)")
	must(t, err)
	done := make(chan error, 1)
	go func() {
		_, err := b.Client.AtomicWith(clustertest.Context(t), client.AtomicOptions{Name: "lost"}, debit(b.db, "lost"))
		done <- err
	}()
	clustertest.Eventually(t, func() error {
		return expect(b.db.Value(t, "SELECT count(*) FROM pg_locks WHERE NOT granted") == "1", "the prepare has not begun")
	})
	b.cutOff(t)
	must(t, errors.Join(gate.Rollback(), <-done))
	b.pair.FailOver(t)
	b.awaitHeuristics(t, "lost:lost")
}

// After a restart only the history file has the fork, and an ordinary role may not read that.
func TestPostgresThatRestartedAfterItsPromotion(t *testing.T) {
	t.Parallel()
	for advised, want := range map[bool][]string{true: {"lost:lost"}, false: {"lost:maybe_lost", "whole:maybe_lost"}} {
		t.Run(fmt.Sprint("with doctor's grant: ", advised), func(t *testing.T) {
			t.Parallel()
			pair := dbtest.OwnPair(t, api.Database_postgres, localdb.Asynchronous)
			db := pair.Database(t, schema...)
			b := start(t, db, db.URL, "--failover-window", "1h")
			b.pair = pair
			if _, grant, _ := strings.Cut(b.finding(t, "fail-over", true).GetMend(), ": "); advised {
				open(t, pair.URLAs(localdb.Admin, db.Name)).Run(t, grant)
			}
			b.commit(t, db, "whole")
			b.cutOff(t)
			b.commit(t, db, "lost")
			localcluster.Kill(b.Nodes[0])
			pair.FailOver(t)
			for range 100 {
				db.Run(t, "SELECT pg_current_xact_id(), pg_logical_emit_message(true, 'test', '')")
			}
			must(t, pair.Primary().Kill())
			pair.Do(t, pair.Primary().Restart)
			b.Revive(t)
			b.awaitHeuristics(t, want...)
		})
	}
}

func TestABranchFromBeyondTheWindowIsHeld(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		t.Parallel()
		b := newBank(t, kind, localdb.Asynchronous)
		b.commit(t, b.db, "earlier")
		b.commitAround(t, b.db, "forgotten", func() { b.cutOff(t) })
		b.age(t)
		b.pair.FailOver(t)
		var held *api.Transaction
		clustertest.Eventually(t, func() error {
			list, err := b.Client.Transactions(t.Context())
			if all := list.GetTransactions(); len(all) == 1 && all[0].GetState() == api.StateHeld {
				held = all[0]
			}
			return errors.Join(err, expect(held != nil && strings.Contains(b.Nodes[0].Log(), "is held"), "the list is %v", list))
		})

		// An orphan on the new server is rolled back as ever, and the held branch outlasts that.
		orphan, err := b.enlist(clustertest.Context(t), b.db, "orphan")
		must(t, err)
		if err := b.Client.FinishHeld(t.Context(), orphan.GetTransaction(), true); !errors.Is(err, client.ErrWrongState) {
			t.Errorf("committing a branch that is not held: %v", err)
		}
		_, err = b.api.Abort(t.Context(), &api.AbortRequest{Subject: &api.AbortRequest_Transaction{Transaction: orphan.GetTransaction()}})
		must(t, err)
		clustertest.Eventually(t, func() error {
			prepared, err := b.db.Prepared(t.Context())
			return errors.Join(err, expect(len(prepared) == 1, "prepared: %v", prepared))
		})
		if listed := b.decree(t, "txns"); !strings.Contains(listed, "an operator") || !strings.Contains(listed, "decree heuristic commit") {
			t.Error(listed)
		}
		b.decree(t, "heuristic", "commit", held.GetId())
		b.expectWhole(t, "earlier", "forgotten")
	})
}
