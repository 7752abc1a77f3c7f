package client

import (
	"context"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/xa"
)

// AtomicOptions are the settings of [Client.AtomicWith].
type AtomicOptions struct {
	// Name is an idempotency key, as in [Client.DoNamed]. If it is consumed, fn does
	// not run, and the result is the earlier one. If two calls overlap, both may run
	// fn, and one is rolled back. So return what fn has made through [Unit.Respond].
	Name string
	// Body describes the work, if that is known beforehand. The same name with
	// another body is then ErrNameReused.
	Body string
}

func (o AtomicOptions) fingerprint() []byte {
	if o.Name == "" || o.Body == "" {
		return nil
	}
	sum := sha256.Sum256([]byte(o.Body))
	return sum[:16]
}

// Atomic runs fn once, and commits what it did in SQL databases and on the
// shards, all or nothing. It takes one consensus round, and one more if there
// are operations on the shards. The commit is atomic but not isolated: a reader
// may see it in one database a moment before it shows in another.
//
// If a statement or a prepare fails, the error is ErrAborted and wraps the
// driver's. If fn returns an error of its own, all is rolled back and that
// error is returned.
func (c *Client) Atomic(ctx context.Context, fn func(context.Context, *Unit) error) error {
	_, err := c.AtomicWith(ctx, AtomicOptions{}, fn)
	return err
}

// AtomicWith is Atomic with a name. A failure that lies in the work uses the name
// up: a violated constraint, a bad value, a RAISE or SIGNAL, a count of rows.
// Any other (a deadlock, a time-out, a lost connection, a missing column or privilege,
// a wrong resource) leaves it free, and so ends with ErrUnknown, wrapping the
// driver's error. Call it again once the cause is gone, or call [Client.GiveUp].
func (c *Client) AtomicWith(ctx context.Context, options AtomicOptions, fn func(context.Context, *Unit) error) (result Result, _ error) {
	if err := api.ValidateName(options.Name); err != nil {
		return Result{}, invalid(err)
	}
	ctx, end := inSpan(ctx, "decree.Atomic")
	defer end()
	ctx, cancel := c.bound(ctx)
	defer cancel()
	clock, err := c.now(ctx)
	if err != nil {
		return Result{}, err
	}
	if earlier, over, err := c.consumed(ctx, options.Name, options.fingerprint()); over {
		return earlier, err
	}
	id := newRequestID(ctx, clock.now)
	u, done := c.newUnit(ctx, clock.cluster, xa.Attempt(id.GetExpiresNs(), id.GetNonce(), 0))
	defer done()
	// No vote has been sent unless the verdict below comes first, so this is safe, after a panic too.
	defer u.end(api.Verdict_roll_back)

	f, err := u.run(fn)
	defer func() { result = responded(result, u.response) }()
	if f == nil && err == nil && len(u.branches) == 1 && len(u.ops) == 0 && options.Name == "" {
		return commitAlone(u.branches[0])
	}
	var votes []*api.Branch
	if f == nil && err == nil {
		_, prepared := inSpan(ctx, "prepare")
		// A slow branch must not get the prepared ones taken for orphans. The lease lasts until the votes are in.
		slow := time.AfterFunc(leaseAfter, func() { c.keepRequestLease(ctx, id) })
		votes, f = u.prepare()
		slow.Stop()
		prepared()
	}
	if f != nil || err != nil {
		u.end(api.Verdict_roll_back)
		return c.failed(ctx, options, f, err)
	}
	idle := len(votes) == 0 && len(u.ops) == 0
	if idle && options.Name == "" {
		return Result{Outcome: api.Outcome_committed}, nil
	} else if idle {
		u.Apply(Get(options.Name)) // the name has to be consumed, and a request cannot be empty
	}
	// As optimistic, it is known by its fingerprint, and not by operations that fn may choose anew.
	request := &api.ExecuteRequest{Name: options.Name, Operations: operationsOf(u.ops), Branches: votes, RequestId: id,
		AgeNs: int64(clock.now), Fingerprint: options.fingerprint(), Optimistic: true, OwnOperations: uint32(len(u.ops)), OmitReads: idle}
	respond(request, u.response)
	answer, err := send(ctx, c, true, api.DecreeClient.Execute, request, &request.TimeoutMs)
	if u.distrust(answer.GetCause()); err == nil || errors.Is(err, errMaybeSent) {
		u.end(answer.GetVerdict())
	}
	if answer.GetCause() == api.Cause_wrong_resource {
		c.resources.Clear()
	}
	if result, err = conclude(answer, options.Name, err); idle {
		result = withoutFiller(result)
	}
	if answer.GetVerdict() == api.Verdict_commit && u.unfinished.Load() {
		result.Unfinished = transactionOf(id)
	}
	return result, err
}

func commitAlone(b *Branch) (Result, error) {
	switch f, known := b.commitAlone(); {
	case f == nil:
		return Result{Outcome: api.Outcome_committed}, nil
	case known:
		return f.outcome(api.Outcome_aborted, "")
	default:
		return f.outcome(api.Outcome_unknown, "")
	}
}

func (f *failure) outcome(outcome api.Outcome, name string) (Result, error) {
	result := Result{Outcome: outcome, Name: name, Cause: f.cause, Reason: f.reason}
	return result, &OutcomeError{Result: result, Err: f.err}
}

// explain adds the driver's error to an outcome that the cluster recorded for this failure.
func (f *failure) explain(result Result, err error) (Result, error) {
	if outcome, ok := errors.AsType[*OutcomeError](err); ok && !result.Replayed {
		outcome.Err = f.err
	}
	return result, err
}

// failed reports work that ended before it was sent to be committed. Under a name it
// may have tripped over its own earlier commit, and only the cluster can say "aborted".
func (c *Client) failed(ctx context.Context, options AtomicOptions, f *failure, own error) (Result, error) {
	switch {
	case options.Name == "" && f == nil:
		return Result{}, own
	case options.Name == "":
		return f.outcome(api.Outcome_aborted, "")
	case f != nil && f.inWork():
		answer, err := invoke(ctx, c, true, api.DecreeClient.Abort, &api.AbortRequest{
			Subject: &api.AbortRequest_Name{Name: options.Name}, Cause: f.cause, Reason: f.reason, Fingerprint: options.fingerprint()})
		if errors.Is(err, ErrUnavailable) {
			return f.outcome(api.Outcome_unknown, options.Name)
		}
		return f.explain(conclude(answer, options.Name, err))
	}
	if earlier, decided, err := c.replay(ctx, options.Name, options.fingerprint()); decided {
		return earlier, err
	}
	if f == nil {
		return Result{}, own
	}
	return f.outcome(api.Outcome_unknown, options.Name)
}

// GiveUp consumes a name as aborted, unless it has an outcome, and returns the
// one that it then has. So it turns ErrUnknown into a certainty, for a caller
// that would rather not send the request again. Transactions that are open
// under the name abort, and free their locks.
func (c *Client) GiveUp(ctx context.Context, name, reason string) (Result, error) {
	if name == "" {
		return Result{}, invalid(errors.New("the name is empty"))
	}
	answer, err := invoke(ctx, c, true, api.DecreeClient.Abort,
		&api.AbortRequest{Subject: &api.AbortRequest_Name{Name: name}, Reason: newFailure(0, nil, reason).reason})
	return conclude(answer, name, err)
}
