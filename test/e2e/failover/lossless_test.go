package failover

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestACommitThatTheStandbyMissedIsMadeAgain(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		t.Parallel()
		b := newBank(t, kind, localdb.Synchronous)
		b.commit(t, b.db, "earlier")
		b.commitAround(t, b.db, "order-1", func() { b.pair.Silence() })
		if kind == api.Database_postgres { // the wait for the standby was cancelled, and the primary has moved on
			clustertest.Eventually(t, func() error { return expect(b.debited(t, "order-1"), "the primary has not committed") })
			b.finding(t, "replication", false)
		}
		b.age(t)
		b.pair.FailOver(t)
		b.expectWhole(t, "earlier", "order-1")
	})
}

func TestACancelledHeartbeatConfirmsNothing(t *testing.T) {
	t.Parallel()
	b := newBank(t, api.Database_postgres, localdb.Synchronous)
	b.commitAround(t, b.db, "order-1", func() { b.pair.Silence() })
	stop := b.pair.Watchdog(t)
	b.age(t)
	stop()
	b.pair.FailOver(t)
	b.expectWhole(t, "order-1")
}

func TestAPrepareWhoseWaitWasCancelledIsNoVote(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		t.Parallel()
		b := newBank(t, kind, localdb.Synchronous)
		b.commit(t, b.db, "earlier")
		b.pair.Silence()
		stop := b.pair.Watchdog(t)
		if err := b.transfer(t.Context(), b.db, "order-1"); err == nil {
			t.Error("a transfer has committed whose branch the standby lacks")
		}
		stop()
		b.pair.FailOver(t)
		b.expectWhole(t, "earlier")
		b.Expect(t, "order-1", "")
	})
}

func TestAVoteWaitsForItsHeartbeatWithoutBecomingAnOrphan(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		t.Parallel()
		b := newBank(t, kind, localdb.Synchronous)
		b.commit(t, b.db, "earlier")
		resume, done := b.stallHeartbeats(t), make(chan error, 1)
		go func() { done <- b.Client.Atomic(clustertest.Context(t), debit(b.db, "order-1")) }()
		b.outlast(t, 4*time.Second) // several heartbeats' time-outs, and recovery's grace
		resume()
		must(t, <-done)
		b.pair.FailOver(t)
		b.expectWhole(t, "earlier", "order-1")
	})
}

// stallHeartbeats still lets prepares return.
func (b bank) stallHeartbeats(t *testing.T) (resume func()) {
	t.Helper()
	if b.db.Kind == api.Database_postgres {
		b.pair.Silence()
		stop := b.pair.Watchdog(t)
		return func() {
			stop()
			b.pair.Heal()
		}
	}
	another, err := b.db.BeginTx(t.Context(), nil) // as another node's heartbeat that waits for a distant replica
	must(t, err)
	_, err = another.ExecContext(t.Context(), "SELECT beat FROM decree_heartbeat FOR UPDATE")
	must(t, err)
	return func() { must(t, another.Rollback()) }
}

// The operator has allowed that, and every commit then counts as unacknowledged.
func TestMySQLThatHasTurnedAsynchronousStillCommits(t *testing.T) {
	t.Parallel()
	b := newBank(t, api.Database_mysql, localdb.Synchronous)
	b.commit(t, b.db, "earlier")
	role := "source"
	if strings.Contains(b.db.Value(t, "SELECT VERSION()"), "MariaDB") {
		role = "master"
	}
	must(t, b.pair.Primary().Exec(t.Context(), "SET GLOBAL rpl_semi_sync_"+role+"_timeout = 100"))
	b.pair.Silence()
	b.commit(t, b.db, "order-1")
	b.finding(t, "replication", false)
	b.expectWhole(t, "earlier", "order-1")
}

func TestDoctorSeesAMariaDBThatWaitsForNoReplica(t *testing.T) {
	t.Parallel()
	b := newBank(t, api.Database_mysql, localdb.Synchronous)
	if !strings.Contains(b.db.Value(t, "SELECT VERSION()"), "MariaDB") {
		t.Skip("MySQL's status turns OFF")
	}
	must(t, b.pair.Primary().Exec(t.Context(), "SET GLOBAL rpl_semi_sync_master_wait_no_slave = OFF"))
	b.finding(t, "replication", true)
	must(t, b.pair.Standby().Kill())
	b.commit(t, b.db, "order-1")
	b.finding(t, "replication", false)
}

func TestNodesLeaveADemotedMySQL(t *testing.T) {
	t.Parallel()
	b := newBank(t, api.Database_mysql, localdb.Synchronous)
	stale := open(t, b.db.URL)
	b.commit(t, stale, "earlier")
	b.pair.SwitchOver(t)

	// The application loses its connection between the decision and XA COMMIT.
	app := open(t, b.db.URL)
	app.SetMaxOpenConns(1)
	session := app.Value(t, "SELECT CONNECTION_ID()")
	b.commitAround(t, app, "order-1", func() { b.db.Run(t, "KILL "+session) })
	b.expectWhole(t, "earlier", "order-1")

	// A pool that is still with the old server is refused once, and then follows too.
	if err := b.transfer(t.Context(), stale, "order-2"); !errors.Is(err, client.ErrUnknown) || !strings.Contains(err.Error(), "read-only") {
		t.Errorf("on the demoted server: %v", err)
	}
	must(t, b.transfer(t.Context(), stale, "order-2"))
	b.age(t)
	must(t, b.pair.Standby().Kill())
	b.expectWhole(t, "order-1", "order-2")
}

func TestABranchBegunBeforeADemotionDoesNotCommitAfterIt(t *testing.T) {
	t.Parallel()
	b := newBank(t, api.Database_mysql, localdb.Asynchronous)
	b.commit(t, b.db, "earlier")
	admin := open(t, b.pair.Primary().URL(b.db.Name)) // whom read_only does not stop
	err := b.Client.Atomic(clustertest.Context(t), func(ctx context.Context, unit *client.Unit) error {
		err := debit(admin, "order-1")(ctx, unit)
		b.pair.Do(t, b.pair.Demote, b.pair.CatchUp)
		b.pair.Silence()
		return err
	})
	if !errors.Is(err, client.ErrAborted) {
		t.Errorf("a branch that the replica will never get: %v", err)
	}
	b.pair.Do(t, b.pair.Promote)
	b.pair.MoveAddress()
	b.expectWhole(t, "earlier")
	b.Expect(t, "order-1", "")
}

func TestNodesAndRelaysFollowInTime(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		t.Parallel()
		b := newBank(t, kind, localdb.Synchronous, "--failover-window", "1h")
		in, last := b.relay(t, nil), ""
		for _, round := range []struct {
			name string
			move func()
		}{
			{"1", func() { b.pair.SwitchOver(t) }},
			{"2", func() { b.pair.FailOver(t) }},
			// The old primary stays up, takes writes, and keeps its connections.
			{"3", func() {
				b.pair.Do(t, b.pair.CatchUp)
				b.pair.Silence()
				b.pair.Do(t, b.pair.Promote)
				b.pair.MoveAddress()
			}},
		} {
			if last != "" {
				b.pair.Do(t, b.pair.Rejoin)
			}
			b.commit(t, b.db, "before-"+round.name)
			commit := b.vote(t, b.db, "across-"+round.name)
			round.move()
			moved := time.Now()
			b.db.Run(t, emit(round.name))
			in.await(t, round.name)
			b.commit(t, b.db, "after-"+round.name)
			if took := time.Since(moved); took > followTime {
				t.Errorf("round %s: following took %v", round.name, took)
			}
			expectOutcome(t, commit(), api.Outcome_committed)
			last = round.name
			b.expectWhole(t, "before-"+last, "across-"+last, "after-"+last)
		}
	})
}

func TestAListOfHostsFollowsThePrimary(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		t.Parallel()
		pair := dbtest.OwnPair(t, kind, localdb.Synchronous)
		db := pair.Database(t, schema...)
		b := start(t, db, strings.Replace(db.URL, pair.Address, pair.Standby().Address+","+pair.Primary().Address, 1))
		b.commit(t, db, "order-1")
		pair.SwitchOver(t)
		b.commit(t, db, "order-2")
		b.expectWhole(t, "order-1", "order-2")
	})
}

func TestAFormerPrimaryGetsNoVoteAndNoListing(t *testing.T) {
	t.Parallel()
	b := newBank(t, api.Database_postgres, localdb.Asynchronous)
	former := b.pair.Primary().URLAs(localdb.App, b.db.Name)
	b.commit(t, b.db, "earlier")
	b.pair.Do(t, b.pair.CatchUp, b.pair.Promote)
	b.pair.MoveAddress()
	b.commit(t, b.db, "order-1")
	if err := b.Client.Atomic(clustertest.Context(t), debit(open(t, former), "order-2")); !errors.Is(err, client.ErrAborted) {
		t.Errorf("a branch on the former primary: %v", err)
	}
	b.expectWhole(t, "earlier", "order-1")
	b.Expect(t, "order-2", "")

	b.repoint(t, former)
	if finding := b.finding(t, "primary", false); !strings.Contains(finding.GetDetail(), "former primary") {
		t.Error(finding)
	}
	if status, err := b.Client.Status(t.Context()); err != nil || status.GetResources()[0].GetReachable() {
		t.Errorf("the status is %v, %v", status, err)
	}
}

func TestAVoteNeedsItsPrepareReplicated(t *testing.T) {
	t.Parallel()
	b := newBank(t, api.Database_postgres, localdb.Synchronous)
	b.commit(t, b.db, "earlier")
	b.pair.Silence()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		_ = localcluster.Until(ctx, func() error { // it ends with ctx at the latest
			prepared, err := b.db.Prepared(ctx)
			return errors.Join(err, expect(len(prepared) > 0, "not yet"))
		})
	}()
	// The caller gives up on its prepare, and leaves it to the node to look.
	request, _ := b.enlist(ctx, b.db, "order-1")
	response, err := b.api.Prepare(t.Context(), request)
	if must(t, err); response.GetEnded().GetOutcome() != api.Outcome_aborted || !strings.Contains(response.GetEnded().GetReason(), "standby") {
		t.Errorf("the vote: %v", response)
	}
	b.pair.FailOver(t)
	b.expectWhole(t, "earlier")
}

func TestAPromotedReplicaFirstAppliesItsRelayLog(t *testing.T) {
	t.Parallel()
	b := newBank(t, api.Database_mysql, localdb.Synchronous)
	b.commit(t, b.db, "earlier")
	b.pair.Do(t, b.pair.CatchUp)
	replica := open(t, b.pair.Standby().URL(b.db.Name))
	blocker, err := replica.Conn(t.Context())
	must(t, err)
	defer blocker.Close()
	_, err = blocker.ExecContext(t.Context(), "LOCK TABLES debits WRITE")
	must(t, err)
	b.commit(t, b.db, "order-1")

	must(t, b.pair.Kill())
	replica.Run(t, "SET GLOBAL read_only = OFF")
	b.repoint(t, replica.URL)
	if finding := b.finding(t, "primary", false); !strings.Contains(finding.GetDetail(), "still applying") {
		t.Error(finding)
	}
	_, err = blocker.ExecContext(t.Context(), "UNLOCK TABLES")
	must(t, err)
	b.db = replica
	b.commit(t, replica, "order-2")
	b.expectWhole(t, "earlier", "order-1", "order-2")
}

func TestARelayWaitsForTheStandby(t *testing.T) {
	t.Parallel()
	b := newBank(t, api.Database_postgres, localdb.Synchronous)
	in := b.relay(t, nil)
	b.pair.Silence(localdb.Changes)
	b.db.Run(t, "SET synchronous_commit = local; "+emit("1"))
	clustertest.Eventually(t, func() error {
		relays, err := b.Client.Relays(t.Context())
		return errors.Join(err, expect(in.has("1") || err == nil && strings.Contains(relays.GetRelays()[0].GetError(), "standby"), "the relays are %v", relays))
	})
	if in.has("1") {
		t.Fatal("an event was delivered that a fail-over would take back")
	}
	b.pair.Heal()
	in.await(t, "1")
}
