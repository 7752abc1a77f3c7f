package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/jepsen-like/internal/fault"
	"github.com/decree/decree/jepsen-like/internal/history"
	"github.com/decree/decree/jepsen-like/internal/remote"
)

// span is a transaction of two processes.
type span struct {
	name  string
	steps []history.Step
	// changes are on distinct keys. The owner prepares the first half, and its partner the rest.
	changes []remote.Change
	// stray is prepared too, but its receipt is dropped, so it must roll back.
	stray []remote.Change
}

func (s span) halves() (owners, partners []remote.Change) {
	half := len(s.changes) / 2
	return s.changes[:half], s.changes[half:]
}

// planner makes up a span, and may read to do so.
type planner func(context.Context, *Worker) (span, error)

// span records a transaction that the worker owns and its partner takes part in.
func (w *Worker) span(ctx context.Context, plan planner) error {
	return w.Record(ctx, history.Op{Via: "span"}, func(ctx context.Context, op *history.Op) error {
		s, err := plan(ctx, w)
		if op.Name, op.Steps = s.name, s.steps; err != nil {
			return err
		}
		transaction, err := w.Client.Begin(ctx, client.BeginOptions{Name: s.name})
		if errors.Is(err, client.ErrAlreadyCommitted) {
			op.Replayed = true
			return nil
		} else if err != nil {
			return neverCommitted(err)
		}
		if err := w.prepareSpan(ctx, transaction, s); err != nil {
			aborting, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
			defer cancel()
			_ = transaction.Abort(aborting) // failing that, its lease runs out
			return neverCommitted(err)
		}
		result, err := transaction.Commit(ctx)
		op.Replayed, op.At = result.Replayed, result.At
		return err
	})
}

const abortTimeout = 500 * time.Millisecond

// neverCommitted is the end of a transaction whose owner never asked to commit it.
func neverCommitted(err error) error {
	if errors.Is(err, client.ErrInvalid) || errors.Is(err, client.ErrWrongState) {
		return err
	}
	return errors.New("given up before its commit: " + err.Error())
}

func (w *Worker) prepareSpan(ctx context.Context, transaction *client.Transaction, s span) error {
	owners, partners := s.halves()
	if len(owners) > 0 {
		if _, err := transaction.Prepare(ctx, remote.Ops(owners...)...); err != nil {
			return err
		}
	}
	receipt, err := w.Partner.Prepare(ctx, transaction.ID(), partners)
	transaction.Include(receipt)
	if err == nil && len(s.stray) > 0 {
		_, err = w.Partner.Prepare(ctx, transaction.ID(), s.stray)
	}
	return err
}

const (
	// victimProcess numbers the killed clients apart from the workers.
	victimProcess = -1
	victimTimeout = 3 * time.Second
	// commitRace is about as long as a commit takes.
	commitRace = 4 * time.Millisecond
	// releaseLimit is well short of a transaction's time-out, so only its lease can meet it.
	releaseLimit = api.DefaultTransactionTimeout * 2 / 3
)

// clientFaults kill the process that owns a transaction, once all of it is prepared.
func clientFaults(recorder *Recorder, plan planner) []fault.Fault {
	strike := func(inCommit bool) func(context.Context, *fault.Scene) (fault.Effect, error) {
		return func(ctx context.Context, scene *fault.Scene) (fault.Effect, error) {
			process, err := remote.Start(scene.Cluster)
			if err != nil {
				return fault.Effect{}, err
			}
			v := victim{Worker: &Worker{Recorder: recorder, Process: victimProcess, Client: scene.Observer, Random: scene.Random},
				process: process, plan: plan, inCommit: inCommit}
			living, cancel := context.WithTimeout(ctx, victimTimeout)
			defer cancel()
			_ = v.record(living, history.Op{Via: "killed client"}, v.live) // the history has the outcome
			process.Kill()
			return fault.Effect{Target: "the owner of " + v.transaction, Hit: v.prepared}, v.awaitRelease(ctx)
		}
	}
	return []fault.Fault{
		{Family: "client", Name: "client-prepared", Lane: fault.Processes, Strike: strike(false)},
		{Family: "client", Name: "client-committing", Lane: fault.Processes, Strike: strike(true)},
	}
}

// victim is a client process, and the worker that is its partner.
type victim struct {
	*Worker
	process  *remote.Process
	plan     planner
	inCommit bool

	transaction string
	prepared    bool
}

func (v *victim) live(ctx context.Context, op *history.Op) error {
	var receipts []client.Receipt
	// A transaction that loses a conflict holds nothing, and is not worth a kill.
	err := localcluster.Until(ctx, func() (err error) {
		receipts, err = v.prepare(ctx, op)
		return err
	})
	if v.prepared = err == nil; !v.prepared {
		return neverCommitted(err)
	}
	if !v.inCommit {
		return errors.New("killed before its commit")
	}
	answer := make(chan error, 1)
	go func() { answer <- v.process.Commit(ctx, v.transaction, receipts) }()
	select {
	case err = <-answer:
	case <-time.After(time.Duration(v.Random.Int64N(int64(commitRace)))):
		err = errors.New("killed in its commit")
	}
	if err != nil {
		return fmt.Errorf("%w: %w", client.ErrUnknown, err)
	}
	return nil
}

func (v *victim) prepare(ctx context.Context, op *history.Op) ([]client.Receipt, error) {
	s, err := v.plan(ctx, v.Worker)
	if op.Name, op.Steps = s.name, s.steps; err != nil {
		return nil, err
	}
	if v.transaction, err = v.process.Begin(ctx, s.name); err != nil {
		return nil, err
	}
	owners, partners := s.halves()
	prepared, err := v.Client.Prepare(ctx, v.transaction, remote.Ops(partners...)...)
	if err != nil || len(owners) == 0 {
		return []client.Receipt{prepared.Receipt}, err
	}
	receipt, err := v.process.Prepare(ctx, v.transaction, owners)
	return []client.Receipt{prepared.Receipt, receipt}, err
}

func (v *victim) awaitRelease(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, releaseLimit)
	defer cancel()
	return localcluster.Until(ctx, func() error {
		list, err := v.Client.Transactions(ctx)
		if err == nil && (len(list.GetUnreachable()) > 0 ||
			slices.ContainsFunc(list.GetTransactions(), func(t *api.Transaction) bool { return t.GetId() == v.transaction })) {
			return fmt.Errorf("%s may still hold locks, %v after its owner died", v.transaction, releaseLimit)
		}
		return err
	})
}
