package client_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

func begin(ctx context.Context, t *testing.T, options client.BeginOptions, ops ...client.Op) *client.Transaction {
	t.Helper()
	transaction, err := shared.Client.Begin(ctx, options)
	must(t, err)
	_, err = transaction.Prepare(ctx, ops...)
	must(t, err)
	return transaction
}

func within(t *testing.T, d time.Duration) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func TestLeaseFreesADeadOwnersLocksAndKeepsALiveOnes(t *testing.T) {
	alive := begin(t.Context(), t, client.BeginOptions{Timeout: api.MaxTimeout}, client.Put("lease/alive", "1"))
	ctx, die := context.WithCancel(t.Context())
	dead := begin(ctx, t, client.BeginOptions{Timeout: api.MaxTimeout}, client.Put("lease/dead", "1"))
	die()

	shared.Expect(t, "lease/dead", "") // waits for the lock, and so outlasts the other's first lease
	if result, err := dead.Commit(t.Context()); !errors.Is(err, client.ErrAborted) || result.Cause != api.Cause_abandoned {
		t.Errorf("the dead owner's commit gave %+v", result)
	}
	_, err := alive.Commit(t.Context())
	must(t, err)
	shared.Expect(t, "lease/alive", "1")
}

func TestARefusalAnywhereAbortsEverywhere(t *testing.T) {
	transaction := begin(t.Context(), t, client.BeginOptions{Name: t.Name()}, client.Put("{alice}refused", "1"))
	_, err := shared.Client.Prepare(t.Context(), transaction.ID(), client.Add("{bob}refused", -1, client.Min(0)))
	_, commitErr := transaction.Commit(t.Context())
	_, beginErr := shared.Client.Begin(t.Context(), client.BeginOptions{Name: t.Name()})
	for _, err := range []error{err, commitErr, beginErr} {
		if !errors.Is(err, client.ErrCheckFailed) {
			t.Errorf("got %v, want the failed check", err)
		}
	}
	shared.Expect(t, "{alice}refused", "", "{bob}refused", "")
}

func TestCommitAbortsAfterAPrepareThatNeverArrived(t *testing.T) {
	transaction := begin(t.Context(), t, client.BeginOptions{}, client.Put("half/debit", "1"))
	if _, err := transaction.Prepare(t.Context(), client.Put("", "credit")); !errors.Is(err, client.ErrInvalid) {
		t.Fatalf("got %v, want an invalid request", err)
	}
	if _, err := transaction.Commit(t.Context()); !errors.Is(err, client.ErrAborted) {
		t.Errorf("got %v, want it aborted", err)
	}
	shared.Expect(t, "half/debit", "")
}

func TestOneOfTwoTransactionsWithOneNameCommits(t *testing.T) {
	options := client.BeginOptions{Name: t.Name()}
	first, second := begin(t.Context(), t, options, client.Add("twice", 1)), begin(t.Context(), t, options, client.Add("twice", 1))
	for i, transaction := range []*client.Transaction{first, second} {
		if result, err := transaction.Commit(t.Context()); err != nil || result.Replayed != (i == 1) {
			t.Errorf("commit %d gave %+v, %v", i+1, result, err)
		}
	}
	_, err := shared.Client.Begin(t.Context(), options)
	if !errors.Is(err, client.ErrAlreadyCommitted) || !errors.Is(first.Abort(t.Context()), client.ErrAlreadyCommitted) {
		t.Errorf("a third Begin gave %v", err)
	}
	shared.Expect(t, "twice", "1")
}

func TestConflictsAreToldHonestly(t *testing.T) {
	holder := begin(t.Context(), t, client.BeginOptions{}, client.Put("{alice}held", "1"))
	across := []client.Op{client.Add("{alice}held", 1), client.Add("{bob}held", 1)}
	const deadline = 2 * time.Second
	answers := make(chan error)
	for _, ops := range [][]client.Op{across, across[:1]} {
		go func() {
			_, err := shared.Client.Do(within(t, deadline), ops...)
			answers <- err
		}()
	}
	// Under a name, a later send may commit, so it must not be called aborted.
	if _, err := shared.Client.DoNamed(within(t, deadline), t.Name(), across...); !errors.Is(err, client.ErrUnknown) {
		t.Errorf("the named request ended with %v, want unknown", err)
	}
	for range 2 {
		if err := <-answers; !errors.Is(err, client.ErrConflict) || !strings.Contains(err.Error(), `"{alice}held" on shard-0`) {
			t.Errorf("got %v, want a conflict that names the key", err)
		}
	}

	if _, err := holder.Prepare(t.Context(), across...); !errors.Is(err, client.ErrConflict) || !strings.Contains(err.Error(), "this same transaction") {
		t.Errorf("a second branch on the holder's own key gave %v", err)
	}
	_, err := shared.Client.DoNamed(t.Context(), t.Name(), across...)
	must(t, err)
	shared.Expect(t, "{alice}held", "1", "{bob}held", "1")
}
