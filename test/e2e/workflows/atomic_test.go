package workflows

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/client/workflow"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

// books is a cluster with a table in each kind of database. Nothing in them would keep a row from going in twice.
type books struct {
	clustertest.Cluster
	databases map[string]dbtest.Database
}

func openBooks(t *testing.T) books {
	t.Helper()
	clustertest.Parallel(t)
	b, args := books{databases: map[string]dbtest.Database{}}, []string{}
	for _, kind := range dbtest.Kinds {
		db := dbtest.Create(t, dbtest.Shared(t, kind), "CREATE TABLE entries (run VARCHAR(40), amount INT CHECK (amount > 0))")
		b.databases[kind.String()], args = db, append(args, "--resource", kind.String()+"="+db.URL)
	}
	b.Cluster = clustertest.Start(t, 3, args...)
	return b
}

func (b books) everywhere(ctx context.Context, unit *client.Unit, statement string) error {
	for _, kind := range dbtest.Kinds {
		tx, err := sqlbranch.Begin(unit, kind.String(), b.databases[kind.String()].DB)
		if err == nil {
			err = tx.ExecRows(ctx, 1, statement)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// count reads without locks, as an application would.
func (b books) count(ctx context.Context, run string) (text string, _ error) {
	for _, kind := range dbtest.Kinds {
		var rows int
		if err := b.databases[kind.String()].QueryRowContext(ctx, fmt.Sprintf("SELECT count(*) FROM entries WHERE run = '%s'", run)).Scan(&rows); err != nil {
			return "", err
		}
		text += fmt.Sprint(rows)
	}
	return text, nil
}

// payment enters an amount, and returns what its next step sees. A negative one is taken back.
func (b books) payment(tried func(context.Context)) *workflow.Workflow[int, string] {
	return workflow.Define("payment", func(w *workflow.Context, amount int) (string, error) {
		name := w.Name()
		if _, err := workflow.Atomic(w, "pay", func(ctx context.Context, unit *client.Unit) (none, error) {
			defer tried(ctx)
			unit.Apply(client.Add(name, 1))
			return none{}, b.everywhere(ctx, unit, fmt.Sprintf("INSERT INTO entries VALUES ('%s', %d)", name, amount*amount))
		}, workflow.Undo(func(ctx context.Context, unit *client.Unit) error {
			unit.Apply(client.Add(name, -1))
			return b.everywhere(ctx, unit, fmt.Sprintf("DELETE FROM entries WHERE run = '%s'", name))
		})); err != nil || amount < 0 {
			return "", errors.Join(err, errors.New("it is taken back"))
		}
		return workflow.Step(w, "look", func(ctx context.Context) (string, error) { return b.count(ctx, name) })
	})
}

func (b books) expect(t *testing.T, run, rows, counted string) {
	t.Helper()
	if got, err := b.count(t.Context(), run); got != rows || err != nil {
		t.Errorf("%s has the rows %s, %v; want %s", run, got, err, rows)
	}
	b.Expect(t, run, counted)
}

func TestAnAtomicStepCommitsOnceInEveryStore(t *testing.T) {
	b := openBooks(t)
	payment := b.payment(func(context.Context) {})
	stop := serve(t, b.Client, workflow.Worker{}, payment)
	for amount, want := range map[int][2]string{1: {"11", "1"}, -1: {"00", "0"}, 0: {"00", ""}} {
		name := fmt.Sprint("amount ", amount)
		if seen, err := payment.Run(clustertest.Context(t), b.Client, name, amount); amount == 1 && (seen != "11" || err != nil) || amount != 1 && !errors.Is(err, client.ErrAborted) {
			t.Errorf("%s gives %q, %v", name, seen, err)
		}
		b.expect(t, name, want[0], want[1])
	}
	stop()

	// The worker never hears the outcome, and leaves its branches prepared. The node that drives them dies.
	for _, step := range []faults.Step{faults.AllPrepared, faults.Decided} {
		leader := b.LeaderOf(t, route.Coordinator)
		trap, err := leader.Hold(t.Context(), step)
		must(t, err)
		stop := serve(t, clustertest.Connect(t, leader), workflow.Worker{}, payment)
		run, err := payment.Start(t.Context(), b.Client, fmt.Sprint(step), 1)
		must(t, err)
		select {
		case <-trap.Reached:
		case <-clustertest.Context(t).Done():
			t.Fatalf("no commit has come to %v", step)
		}
		localcluster.Kill(leader)
		trap.Release()
		next := serve(t, b.Client, workflow.Worker{}, payment)
		if seen, err := run.Result(clustertest.Context(t)); seen != "11" || err != nil {
			t.Errorf("at %v the next step sees %q, %v", step, seen, err)
		}
		b.Revive(t)
		stop()
		next()
		b.Settle(t)
		b.expect(t, run.Name, "11", "1")
	}
}

func TestACancelThatComesDuringAnAtomicStepKeepsItFromCommitting(t *testing.T) {
	b := openBooks(t)
	payment := b.payment(func(ctx context.Context) {
		if _, err := b.Client.SteerWorkflow(context.WithoutCancel(ctx), &api.SteerWorkflowRequest{Name: "late", Action: api.SteerWorkflowRequest_cancel}); err != nil {
			t.Error(err)
		}
	})
	serve(t, b.Client, workflow.Worker{}, payment)
	if _, err := payment.Run(clustertest.Context(t), b.Client, "late", 1); !errors.Is(err, client.ErrAborted) {
		t.Error(err)
	}
	b.Settle(t)
	b.expect(t, "late", "00", "")
}
