package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
)

// conflictBackoff spreads the runs of a function that keep conflicting.
var conflictBackoff = pace.Backoff{First: time.Millisecond, Max: 64 * time.Millisecond, Jitter: 1}

// A function takes locks after so many conflicts, or once they have cost such a part of its time, as its inverse.
const optimisticRuns, optimisticShare = 3, 8

// Transact runs fn on one snapshot, and commits its writes, provided that all it
// read is still as it was. If not, it runs fn again, so fn should have no effect
// outside tx. After three conflicts it locks what it reads, and others wait for it.
//
// If fn returns an error, nothing is written. Transact passes the error on only
// if fn's reads were up to date.
func (c *Client) Transact(ctx context.Context, fn func(tx *Tx) error) error {
	_, err := c.TransactNamed(ctx, "", fn)
	return err
}

// TransactNamed is Transact with an idempotency key, as in [Client.DoNamed]. If
// the name is consumed, fn does not run, and the result is the earlier one, marked
// Replayed. If two calls overlap, both may run fn, and one gets the other's result.
// So return what fn has made through [Tx.Respond], and not through a variable.
func (c *Client) TransactNamed(ctx context.Context, name string, fn func(tx *Tx) error) (Result, error) {
	return c.TransactWith(ctx, TransactOptions{Name: name}, fn)
}

// TransactOptions are the settings of a [Client.TransactWith].
type TransactOptions struct {
	// Name is an idempotency key, as in [Client.TransactNamed].
	Name      string
	Isolation Isolation
}

// TransactWith is Transact with options.
func (c *Client) TransactWith(ctx context.Context, options TransactOptions, fn func(tx *Tx) error) (Result, error) {
	name := options.Name
	if options.Isolation != Serializable && options.Isolation != SnapshotIsolation {
		return Result{}, invalid(fmt.Errorf("%d is no isolation", options.Isolation))
	}
	ctx, end := inSpan(ctx, "decree.Transact")
	defer end()
	ctx, cancel := c.bound(ctx)
	defer cancel()
	clock, err := c.now(ctx)
	if err != nil {
		return Result{}, err
	}
	if earlier, over, err := c.consumed(ctx, name, nil); over {
		return earlier, err
	}
	var conflict *Result
	var held *locks
	deadline, _ := ctx.Deadline()
	patient := time.Now().Add(time.Until(deadline) / optimisticShare)
	for run := 1; ctx.Err() == nil || conflict == nil; run++ {
		tx := &Tx{ctx: ctx, client: c, age: clock.now, isolation: options.Isolation, locks: held, letGo: func() {},
			reads: map[string]Read{}, scanned: map[string]bool{}, writes: map[string][]*api.Operation{}}
		result, again, err := tx.finish(name, fn(tx))
		if tx.letGo(); again {
			conflict = &result
		} else if conflict == nil || ctx.Err() == nil || !errors.Is(err, ErrUnavailable) {
			return responded(result, tx.response), err
		}
		if held == nil && tx.at != "" && (run >= optimisticRuns || time.Now().After(patient)) {
			held = c.newLocks(ctx, clock.now)
			defer held.release(ctx)
		} else {
			pace.Pause(ctx, conflictBackoff.Delay(run-1))
		}
		if held != nil {
			held.begin(ctx, footprintOf(tx.checks()))
		}
	}
	if name != "" {
		conflict.Outcome, conflict.Name = api.Outcome_unknown, name // another run under the name may yet commit
	}
	return *conflict, &OutcomeError{Result: *conflict}
}

// finish commits one run, or validates it if it failed or wrote nothing. It
// reports again only for a conflict that is on record, or that changed nothing.
func (tx *Tx) finish(name string, failure error) (_ Result, again bool, _ error) {
	switch {
	case tx.err != nil: // the cluster failed it, so its reads cannot be validated either
		return tx.end(name, tx.err)
	case tx.conflict != nil:
		return tx.end(name, tx.conflict)
	case failure == nil && (name != "" || len(tx.pending) > 0):
		result, err := tx.commit(name)
		return result, errors.Is(err, ErrConflict), err
	}
	result := Result{Outcome: api.Outcome_committed}
	if tx.isolation == Serializable && tx.requests > 0 && !tx.linearizable {
		var err error
		if result, err = tx.client.execute(tx.ctx, tx.request("", nil)); err != nil {
			return tx.end(name, err)
		}
	}
	result.At = tx.at
	switch {
	case failure == nil:
		return result, false, nil
	case name == "":
		return Result{}, false, failure
	}
	for _, refusal := range tx.badAdds {
		if errors.Is(failure, refusal) {
			return tx.end(name, refusal)
		}
	}
	result, err := tx.client.failed(tx.ctx, AtomicOptions{Name: name}, nil, failure)
	return result, false, err
}

// request validates the reads, and then applies the operations.
func (tx *Tx) request(name string, own []*api.Operation) *api.ExecuteRequest {
	return &api.ExecuteRequest{Name: name, Operations: append(tx.checks(), own...), OwnOperations: uint32(len(own)),
		Optimistic: true, AgeNs: int64(tx.age), After: tx.at}
}

func (tx *Tx) commit(name string) (Result, error) {
	request := tx.request(name, tx.pending)
	idle := len(request.GetOperations()) == 0
	if idle { // the name has to be consumed, and a request cannot be empty
		request = tx.request(name, operationsOf([]Op{Get(name)}))
		request.OmitReads = true
	}
	respond(request, tx.response)
	result, err := tx.client.execute(tx.ctx, request)
	if idle {
		result = withoutFiller(result)
	}
	return result, err
}

// end is for a run that failed short of its commit. Such an abort is not yet the name's.
func (tx *Tx) end(name string, err error) (_ Result, again bool, _ error) {
	outcome, ok := errors.AsType[*OutcomeError](err)
	if !ok {
		return Result{}, false, err
	}
	if again = errors.Is(err, ErrConflict); again || name == "" {
		return outcome.Result, again, err
	}
	result, err := tx.client.failed(tx.ctx, AtomicOptions{Name: name}, newFailure(outcome.Cause, nil, outcome.Reason), nil)
	return result, false, err
}
