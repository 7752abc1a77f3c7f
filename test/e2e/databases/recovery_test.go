package databases

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

// strand takes work as far as a step on a node, which dies there. The application gives up, and keeps its connections.
func strand(t *testing.T, node *localcluster.Node, step faults.Step, name string, work work) {
	t.Helper()
	_, err := node.CrashAt(t.Context(), step)
	must(t, err)
	ctx, giveUp := context.WithTimeout(t.Context(), api.DefaultTimeout)
	go func() { <-node.Exited(); giveUp() }()
	if _, err := clustertest.Connect(t, node).AtomicWith(ctx, client.AtomicOptions{Name: name}, work); !errors.Is(err, client.ErrUnknown) {
		t.Fatalf("the application heard %v, want unknown", err)
	}
}

func TestTheSurvivorsFinish(t *testing.T) {
	s := newShop(t, 3)
	for _, step := range []faults.Step{faults.AllPrepared, faults.Decided} {
		strand(t, s.LeaderOf(t, route.Coordinator), step, "", s.transfer(1, client.Add("moved", 30)))
		if step == faults.Decided {
			s.expect(t, "70", "130")
			s.Expect(t, "moved", "30")
		} else {
			s.expect(t, "100", "100")
			s.Expect(t, "moved", "")
		}
		s.Revive(t)
	}
}

func TestADatabaseGetsItsCommitAfterEveryRetention(t *testing.T) {
	s := newShop(t, 1, "--name-retention", "1s")
	node, server := s.Nodes[0], s.billing.Server
	strand(t, node, faults.Decided, "order-17", s.transfer(1))
	must(t, server.Kill())
	defer func() { must(t, server.Restart(clustertest.Context(t))) }()
	s.Revive(t)

	// It delays neither the other database's share, nor other work.
	if got := s.orders.Value(t, "SELECT balance FROM accounts WHERE id = 1 FOR UPDATE"); got != "70" {
		t.Errorf("orders has %s, want 70", got)
	}
	_, err := s.Client.AtomicWith(t.Context(), client.AtomicOptions{Name: "order-18"}, on("orders", s.orders, change(2, 1)))
	must(t, err)

	// A commit is listed without its branch only once its id has expired.
	ctx, cancel := context.WithTimeout(t.Context(), 2*clustertest.Patience)
	defer cancel()
	hurrying := inBackground(func() error { return hurry(ctx, node) })
	must(t, localcluster.Until(ctx, func() error {
		list, err := s.Client.Transactions(ctx)
		if all := list.GetTransactions(); len(all) != 1 || all[0].GetState() != "committed" || !slices.Equal(all[0].GetWaitsFor(), []string{"billing"}) {
			return errors.Join(err, fmt.Errorf("the list is %v", list))
		}
		return nil
	}))
	cancel()
	must(t, await(t, hurrying))
	if _, err := s.Client.Outcome(t.Context(), "order-17"); !errors.Is(err, client.ErrUnknown) {
		t.Errorf("the name should have expired, but gives %v", err)
	}
	if err := s.Client.ForgetResource(t.Context(), "billing", true); !errors.Is(err, client.ErrWrongState) {
		t.Errorf("forgetting a database that is owed a commit gave %v", err)
	}
	node.Signal(syscall.SIGTERM)
	<-node.Exited()
	s.Revive(t)

	must(t, server.Restart(clustertest.Context(t)))
	s.expect(t, "70", "130")
	s.Settle(t)
}

// hurry makes each tick of cluster time a whole second.
func hurry(ctx context.Context, node *localcluster.Node) error {
	for pace.Pause(ctx, 100*time.Millisecond) {
		if err := node.JumpClock(ctx, time.Second); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

func TestOthersPreparedTransactionsAreLeftAlone(t *testing.T) {
	s := newShop(t, 1)
	s.orders.Run(t, "BEGIN; INSERT INTO accounts VALUES (3, 0); PREPARE TRANSACTION 'decree1:other software'")
	conn, err := s.billing.Conn(t.Context())
	must(t, err)
	defer conn.Close()
	for _, statement := range []string{"XA START 'other software'", "INSERT INTO accounts VALUES (3, 0)", "XA END 'other software'", "XA PREPARE 'other software'"} {
		_, err := conn.ExecContext(t.Context(), statement)
		must(t, err)
	}
	neighbour := s.startCluster(t, 1)
	strand(t, neighbour.Nodes[0], faults.Decided, "", s.transfer(2))

	// These are younger than the others, and recovery gets to them.
	strand(t, s.Nodes[0], faults.AllPrepared, "", s.transfer(1))
	s.Revive(t)
	s.expectBalances(t, 1, "100", "100")
	s.Settle(t)
	s.awaitPrepared(t, "", 4)

	neighbour.Revive(t)
	s.expectBalances(t, 2, "70", "130")
	s.orders.Run(t, "ROLLBACK PREPARED 'decree1:other software'")
	_, err = conn.ExecContext(t.Context(), "XA ROLLBACK 'other software'")
	must(t, err)
}

func TestABranchFinishedByHandShowsUntilDismissed(t *testing.T) {
	s := newShop(t, 1)
	for _, c := range []struct{ name, byHand string }{{"helpful", "COMMIT"}, {"harmful", "ROLLBACK"}} {
		strand(t, s.Nodes[0], faults.Decided, c.name, s.transfer(1))
		s.orders.Run(t, fmt.Sprintf("%s PREPARED '%s'", c.byHand, s.orders.Value(t, "SELECT gid FROM pg_prepared_xacts")))
		s.Revive(t)
		s.awaitPrepared(t, "", 0)
	}
	var found []*api.Heuristic
	listed := func() error {
		list, err := s.Client.Transactions(t.Context())
		if found = list.GetHeuristics(); len(found) == 0 {
			return errors.Join(err, errors.New("no heuristic outcome is listed"))
		}
		return nil
	}
	clustertest.Eventually(t, listed)
	localcluster.Kill(s.Nodes...)
	s.Revive(t)
	must(t, listed())
	if h := found[0]; len(found) != 1 || h.GetName() != "harmful" || h.GetResource() != "orders" || h.GetOutcome() != api.Outcome_committed {
		t.Fatalf("the heuristics are %v", found)
	}
	must(t, s.Client.DismissHeuristics(t.Context(), found[0].GetTransaction()))
	if listed() == nil {
		t.Errorf("%v is still listed", found)
	}
}

func TestANameMovesToAnotherDatabaseOnlyWhenForgotten(t *testing.T) {
	s := newShop(t, 1)
	must(t, s.Client.Atomic(t.Context(), s.transfer(1)))
	replacement := dbtest.Create(t, s.orders.Server, schema...)
	onReplacement := inTurn(on("orders", replacement, change(1, -30)), on("billing", s.billing, change(1, 30)))
	clustertest.Eventually(t, func() error { return s.Client.ForgetResource(t.Context(), "orders", false) })
	// The node binds the name again, to where its URL leads.
	if err := s.Client.Atomic(t.Context(), onReplacement); !errors.Is(err, client.ErrWrongResource) {
		t.Fatalf("while the node leads to the old database: %v", err)
	}

	node := s.Nodes[0]
	localcluster.Kill(node)
	node.Args[slices.Index(node.Args, "orders="+s.orders.URL)] = "orders=" + replacement.URL
	s.Revive(t)
	must(t, s.Client.ForgetResource(t.Context(), "orders", true))
	must(t, s.Client.Atomic(t.Context(), onReplacement))
	if err := s.Client.Atomic(t.Context(), s.transfer(1)); !errors.Is(err, client.ErrWrongResource) {
		t.Errorf("an application that still uses the old database heard %v", err)
	}
	s.expect(t, "70", "160")
}
