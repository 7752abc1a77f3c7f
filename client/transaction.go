package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
)

// A lease outlasts an election or a change of endpoint, and still frees a dead
// owner's locks in seconds.
const (
	lease         = 3 * time.Second
	renewInterval = 500 * time.Millisecond
)

// BeginOptions are the settings of a transaction that spans processes.
type BeginOptions struct {
	// Name is an idempotency key, as in [Client.DoNamed].
	Name string
	// Timeout aborts the transaction if it is still open by then. The default is 30 s.
	Timeout time.Duration
	// RetryOf is an earlier try that ended in ErrConflict. The new one takes its
	// age, and since older transactions win conflicts, it gets through in the end.
	RetryOf *Transaction
}

// Transaction is an open transaction, as its owner holds it. It is safe for concurrent use.
type Transaction struct {
	client    *Client
	id, name  string
	age       int64
	stopLease context.CancelFunc
	calls     calls

	mu       sync.Mutex
	receipts []Receipt
	failed   error // of a Prepare, without which the rest must not commit
}

// Receipt stands for what one Prepare staged. It is text, to be sent back to the owner.
type Receipt string

// Prepared is what a Prepare staged and read.
type Prepared struct {
	Receipt Receipt
	Shards  []string
	Reads   []Read
	Pages   []Page
}

// Begin opens a transaction. The client renews a lease on it until Commit or
// Abort, or until ctx ends. If this process dies, it aborts within seconds.
func (c *Client) Begin(ctx context.Context, options BeginOptions) (*Transaction, error) {
	if err := api.ValidateName(options.Name); err != nil {
		return nil, invalid(err)
	}
	if options.Timeout < 0 || options.Timeout > api.MaxTimeout {
		return nil, invalid(fmt.Errorf("the time-out is %v; it must be from 0 to %v", options.Timeout, api.MaxTimeout))
	}
	request := &api.BeginRequest{Name: options.Name,
		TimeoutMs: uint32(options.Timeout.Milliseconds()), LeaseMs: uint32(lease.Milliseconds())}
	if options.RetryOf != nil {
		request.AgeNs = options.RetryOf.age
	}
	response, err := ask(ctx, c, api.DecreeClient.Begin, request)
	if err != nil || response.GetEnded() != nil {
		return nil, endedError(response.GetEnded(), err)
	}
	ctx, stop := context.WithCancel(ctx)
	t := &Transaction{client: c, id: response.GetTransaction(), name: options.Name, age: response.GetAgeNs(), stopLease: stop}
	t.calls.transaction = t.id
	go t.keepLease(ctx)
	return t, nil
}

func endedError(answer *api.Answer, err error) error {
	if _, err := conclude(answer, "", err); err != nil {
		return err
	}
	return ErrAlreadyCommitted
}

func (t *Transaction) keepLease(ctx context.Context) {
	ctx, cancel := context.WithTimeout(untraced(ctx), api.MaxTimeout)
	defer cancel()
	for pace.Pause(ctx, renewInterval) {
		response, err := ask(ctx, t.client, api.DecreeClient.Renew, &api.RenewRequest{Transaction: t.id})
		if err != nil || response.GetEnded() != nil {
			return // Commit finds out
		}
	}
}

// ID is what another process needs for [Client.Prepare].
func (t *Transaction) ID() string { return t.id }

// Prepare takes part in another process's transaction: it checks, locks and
// stages the operations, and votes for them. They commit only if the owner gets
// the receipt and includes it. A failed check aborts the whole transaction.
//
// Two Prepares of one transaction do not see each other's writes, and conflict
// like separate transactions if they touch the same key, unless both only add or both only read.
func (c *Client) Prepare(ctx context.Context, transaction string, ops ...Op) (Prepared, error) {
	return c.prepare(ctx, &api.PrepareRequest{Transaction: transaction, Operations: operationsOf(ops)})
}

func (c *Client) prepare(ctx context.Context, request *api.PrepareRequest) (Prepared, error) {
	if err := api.Validate(request.GetOperations()); err != nil && len(request.GetBranches()) == 0 {
		return Prepared{}, invalid(err)
	}
	request.Nonce = rand.Text()
	ctx, cancel := c.bound(ctx)
	defer cancel()
	response, err := send(ctx, c, true, api.DecreeClient.Prepare, request, &request.TimeoutMs)
	if err != nil || response.GetEnded() != nil {
		return Prepared{}, endedError(response.GetEnded(), err)
	}
	prepared := Prepared{Receipt: Receipt(response.GetReceipt()), Shards: response.GetShards()}
	prepared.Reads, prepared.Pages = readsOf(response.GetReads(), response.GetPages())
	return prepared, nil
}

// Prepare is [Client.Prepare] for the owner, and includes the receipt. If it
// fails, Commit aborts.
func (t *Transaction) Prepare(ctx context.Context, ops ...Op) (Prepared, error) {
	return t.own(t.client.Prepare(ctx, t.id, ops...))
}

func (t *Transaction) own(prepared Prepared, err error) (Prepared, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		t.failed = err
	} else {
		t.receipts = append(t.receipts, prepared.Receipt)
	}
	return prepared, err
}

// Include adds what other processes prepared to the commit. What is not included rolls back.
func (t *Transaction) Include(receipts ...Receipt) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.receipts = append(t.receipts, receipts...)
}

// Commit commits all that was included. After ErrUnknown it may be called again.
func (t *Transaction) Commit(ctx context.Context) (Result, error) {
	defer t.stopLease()
	request := &api.CommitRequest{Transaction: t.id}
	called, err := t.calls.result()
	if err != nil {
		return t.abort(ctx, err.Error())
	}
	t.mu.Lock()
	for _, receipt := range slices.Concat(t.receipts, called) {
		request.Receipts = append(request.Receipts, string(receipt))
	}
	failed := t.failed
	t.mu.Unlock()
	if failed != nil {
		return t.abort(ctx, "")
	}
	answer, err := invoke(ctx, t.client, true, api.DecreeClient.Commit, request)
	return conclude(answer, t.name, err)
}

// Abort aborts the transaction and frees its locks. After a commit it changes
// nothing and returns ErrAlreadyCommitted, so it can be deferred.
func (t *Transaction) Abort(ctx context.Context) error {
	t.stopLease()
	switch _, err := t.abort(ctx, ""); {
	case err == nil:
		return ErrAlreadyCommitted
	case errors.Is(err, ErrAborted):
		return nil
	default:
		return err
	}
}

// Abort aborts a transaction by its id, unless it has committed, and returns the
// outcome that it then has. Unlike [Client.GiveUp], it leaves its name free.
func (c *Client) Abort(ctx context.Context, transaction, reason string) (Result, error) {
	answer, err := invoke(ctx, c, true, api.DecreeClient.Abort,
		&api.AbortRequest{Subject: &api.AbortRequest_Transaction{Transaction: transaction}, Reason: newFailure(0, nil, reason).reason})
	return conclude(answer, "", err)
}

func (t *Transaction) abort(ctx context.Context, reason string) (Result, error) {
	answer, err := invoke(ctx, t.client, true, api.DecreeClient.Abort,
		&api.AbortRequest{Subject: &api.AbortRequest_Transaction{Transaction: t.id}, Reason: newFailure(0, nil, reason).reason})
	return conclude(answer, t.name, err)
}
