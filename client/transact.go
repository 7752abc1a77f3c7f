package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
)

// Runs of a function that keep conflicting are spread over up to this long.
const (
	firstBackoff = time.Millisecond
	maxBackoff   = 64 * time.Millisecond
)

// Transact runs fn and commits its writes, provided that all it read is still
// as it was. If not, it runs fn again, until the deadline. So fn should have no
// effect outside tx.
//
// If fn returns an error, nothing is written. Transact passes the error on only
// if fn's reads were consistent, since otherwise it may stem from a state that
// never was.
func (c *Client) Transact(ctx context.Context, fn func(tx *Tx) error) error {
	_, err := c.TransactNamed(ctx, "", fn)
	return err
}

// TransactNamed is Transact with an idempotency key, as in [Client.DoNamed]. If
// the name is used up, fn may run, but its writes are dropped and the result is
// the earlier one, marked Replayed.
func (c *Client) TransactNamed(ctx context.Context, name string, fn func(tx *Tx) error) (Result, error) {
	ctx, end := inSpan(ctx, "decree.Transact")
	defer end()
	ctx, cancel := c.bound(ctx)
	defer cancel()
	clock, err := c.now(ctx)
	if err != nil {
		return Result{}, err
	}
	var conflict *Result
	for backoff := firstBackoff; ; backoff = min(2*backoff, maxBackoff) {
		tx := &Tx{ctx: ctx, client: c, age: clock.now, reads: map[string]Read{}, scanned: map[string]bool{}, writes: map[string][]*api.Operation{}}
		result, again, err := tx.finish(name, fn(tx))
		if again {
			conflict = &result
		} else if conflict == nil || ctx.Err() == nil || !errors.Is(err, ErrUnavailable) {
			return result, err
		}
		if ctx.Err() != nil || !pace.Pause(ctx, rand.N(backoff)) {
			break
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
	if tx.err != nil {
		// The cluster failed it, so its reads cannot be validated either.
		if conflict, ok := errors.AsType[*OutcomeError](tx.err); ok && errors.Is(conflict, ErrConflict) {
			return conflict.Result, true, tx.err
		}
		return Result{}, false, tx.err
	}
	request := &api.ExecuteRequest{Operations: tx.validations, Optimistic: true, AgeNs: int64(tx.age)}
	if failure == nil {
		request.Name, request.Operations = name, append(request.Operations, tx.pending...)
		request.OwnOperations = uint32(len(tx.pending))
	}
	result := Result{Outcome: api.Outcome_committed}
	// What one request read is consistent as it is.
	if len(request.GetOperations()) > len(tx.validations) || tx.requests > 1 || tx.requests == 1 && request.GetName() != "" {
		var err error
		if result, err = tx.client.execute(tx.ctx, request); err != nil {
			return result, errors.Is(err, ErrConflict), err
		}
	}
	if failure == nil {
		return result, false, nil
	}
	if name != "" {
		// fn may have tripped over what it committed under this name before.
		if earlier, decided, err := tx.client.replay(tx.ctx, name, nil); decided {
			return earlier, false, err
		}
	}
	return Result{}, false, failure
}
