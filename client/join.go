package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/xa"
)

// errNoPart is from a function that has done nothing, and leaves the transaction as it is.
var errNoPart = errors.New("it takes no part")

// Join is [Client.Prepare] with SQL: it runs fn within another process's
// transaction, prepares what it did, and votes for it. The cluster finishes the
// branches. If it fails in any way, it aborts the whole transaction.
func (c *Client) Join(ctx context.Context, transaction string, fn func(context.Context, *Unit) error) (_ Prepared, err error) {
	attempt, err := attemptOf(transaction)
	if err != nil {
		return Prepared{}, err
	}
	ctx, cancel := c.bound(ctx)
	defer cancel()
	var f *failure
	settled := false // the transaction has this part's vote, or has ended
	defer func() {
		if !settled {
			err = c.refuse(ctx, transaction, f, err)
		}
	}()
	clock, err := c.now(ctx)
	if err != nil {
		return Prepared{}, err
	}
	u, done := c.newUnit(ctx, clock.cluster, attempt)
	defer done()
	defer u.end(api.Verdict_roll_back)

	var votes []*api.Branch
	if f, err = u.run(fn); f == nil && err == nil {
		votes, f = u.prepare()
	}
	settled = f == nil && errors.Is(err, errNoPart)
	if f != nil || err != nil {
		return Prepared{}, err
	}
	prepared, err := c.prepare(ctx, &api.PrepareRequest{Transaction: transaction, Operations: operationsOf(u.ops), Branches: votes})
	settled = err == nil || errors.Is(err, ErrAborted) || errors.Is(err, ErrAlreadyCommitted)
	if errors.Is(err, ErrWrongResource) {
		c.resources.Clear()
	}
	if outcome, ended := errors.AsType[*OutcomeError](err); ended {
		u.distrust(outcome.Cause)
	}
	// After an abort the branches are rolled back here: the cluster may not know their database.
	if !errors.Is(err, ErrAborted) {
		u.end(api.Verdict_wait)
	}
	return prepared, err
}

// refuse aborts a transaction for a part that failed, even if that was because ctx has ended.
func (c *Client) refuse(ctx context.Context, transaction string, f *failure, own error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()
	request := &api.AbortRequest{Subject: &api.AbortRequest_Transaction{Transaction: transaction}, Reason: "a process that took part failed"}
	if f != nil {
		request.Cause, request.Reason = f.cause, f.reason
		if f.cause == api.Cause_refused && !f.inWork() {
			request.Cause = api.Cause_unavailable // "refused" would consume the transaction's name
		}
	}
	answer, err := invoke(ctx, c, true, api.DecreeClient.Abort, request)
	switch {
	case f == nil:
		return own
	case err != nil:
		_, err = f.outcome(api.Outcome_unknown, "")
	default:
		if answer.GetOutcome() == api.Outcome_aborted && answer.GetReason() == f.reason {
			answer.Cause = f.cause // the log may hold one that leaves the name free
		}
		_, err = f.explain(Result{Replayed: answer.GetReplayed()}, endedError(answer, nil))
	}
	return err
}

// Join is [Client.Join] for the owner, and includes the receipt. If it fails, Commit aborts.
func (t *Transaction) Join(ctx context.Context, fn func(context.Context, *Unit) error) (Prepared, error) {
	return t.own(t.client.Join(ctx, t.id, fn))
}

// attemptOf reads a transaction's id: coordinator, expiry, nonce, and age.
func attemptOf(transaction string) ([xa.AttemptBytes]byte, error) {
	var coordinator uint32
	var expires, age time.Duration
	var nonce []byte
	if _, err := fmt.Sscanf(transaction, "%d-%x-%x.%x", &coordinator, &expires, &nonce, &age); err != nil || len(nonce) != api.NonceBytes {
		return [xa.AttemptBytes]byte{}, invalid(errors.New("the transaction id is not one that Begin returned"))
	}
	return xa.Attempt(int64(expires), nonce, coordinator), nil
}
