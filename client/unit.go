package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/xa"
)

// finishTimeout bounds the clean-up of a unit. What takes longer is left to the cluster.
const finishTimeout = 3 * time.Second

// Unit is one process's share of a transaction: its SQL branches, and its
// operations on the shards. Packages pgxbranch and sqlbranch add the branches.
// It is safe for concurrent use, until the function that got it returns.
type Unit struct {
	client  *Client
	ctx     context.Context // ends early enough to leave time for the outcome
	working context.Context // ends with the unit's function, and so frees a connection from rows left open
	cluster string
	attempt [xa.AttemptBytes]byte

	unfinished atomic.Bool // a branch may still be prepared after its end

	mu       sync.Mutex
	branches []*Branch
	busy     *Branch // the last to be given a statement
	ops      []Op
	response string
	failure  *failure
}

type unitKey struct{}

// UnitFrom returns the unit whose function or handler has been given the context, or nil.
func UnitFrom(ctx context.Context) *Unit {
	u, _ := ctx.Value(unitKey{}).(*Unit)
	return u
}

func (u *Unit) idle() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return len(u.branches)+len(u.ops) == 0 && u.failure == nil
}

// newUnit needs a context with a deadline.
func (c *Client) newUnit(ctx context.Context, cluster string, attempt [xa.AttemptBytes]byte) (*Unit, context.CancelFunc) {
	const maxReserve = time.Second
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(-min(time.Until(deadline)/5, maxReserve)))
	return &Unit{client: c, ctx: ctx, cluster: cluster, attempt: attempt}, cancel
}

// Apply adds operations on the shards. They run at the commit, after all SQL,
// and what they read is in its result.
func (u *Unit) Apply(ops ...Op) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.ops = append(u.ops, ops...)
}

// Respond is [Tx.Respond] for [Client.AtomicWith]. In a Join it has no effect.
func (u *Unit) Respond(response string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.response = response
}

func (u *Unit) fail(f *failure) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.failure == nil {
		u.failure = f
	}
}

// timeoutReason is all that can be said of a deadlock across databases, which none of them sees.
func (u *Unit) timeoutReason(resource string) string {
	u.mu.Lock()
	defer u.mu.Unlock()
	if resource == "" && u.busy != nil {
		resource = u.busy.id.Resource
	}
	var holding []string
	for _, b := range u.branches {
		if b.id.Resource != resource {
			holding = append(holding, b.id.Resource)
		}
	}
	if resource == "" || len(holding) == 0 {
		return strings.TrimSuffix("timed out in "+resource, " in ")
	}
	return fmt.Sprintf("timed out in %s while holding locks in %s; if another transaction locks "+
		"the same rows in the opposite order, this is a deadlock that neither database can see", resource, strings.Join(holding, ", "))
}

func (u *Unit) call(fn func(context.Context, *Unit) error) error {
	var stop context.CancelFunc
	u.working, stop = context.WithCancel(context.WithValue(u.ctx, unitKey{}, u))
	defer stop()
	defer func() {
		for _, b := range u.branches {
			for _, closeRows := range b.finally {
				_ = b.Note(closeRows()) // the unit has it now
			}
			if b.undoable != nil {
				u.fail(b.undoable)
			}
		}
	}()
	return fn(u.working, u)
}

// run calls fn. It returns why the unit has failed, or else an error that is fn's own.
func (u *Unit) run(fn func(context.Context, *Unit) error) (*failure, error) {
	err := u.call(fn)
	if u.failure != nil {
		return u.failure, nil
	}
	if err == nil {
		if i := slices.IndexFunc(u.branches, func(b *Branch) bool { return b.doom != nil }); i >= 0 {
			return u.branches[i].doom, nil
		}
		if len(u.ops) > 0 {
			if err := api.Validate(operationsOf(u.ops)); err != nil {
				return nil, invalid(err)
			}
		}
		return nil, checkResponse(u.response)
	}
	for _, b := range u.branches {
		if b.lastErr != nil && errors.Is(err, b.lastErr) {
			return u.diagnose(b.id.Resource, err), nil
		}
	}
	if state, _ := xa.ErrorCodes(err); state != "" || errors.Is(err, context.DeadlineExceeded) && u.ctx.Err() != nil {
		return u.diagnose("", err), nil
	}
	return nil, err
}

// each runs a step on all branches at once.
func (u *Unit) each(step func(*Branch)) {
	var others sync.WaitGroup
	for i, b := range u.branches {
		if i < len(u.branches)-1 {
			others.Go(func() { step(b) })
		} else {
			step(b)
		}
	}
	others.Wait()
}

// prepare returns the votes, or why there are none.
func (u *Unit) prepare() ([]*api.Branch, *failure) {
	u.each(func(b *Branch) {
		if f := b.prepare(); f != nil {
			u.fail(f)
		}
	})
	votes := make([]*api.Branch, len(u.branches))
	for i, b := range u.branches {
		votes[i] = b.vote
	}
	return votes, u.failure
}

// end gives each branch its verdict and its connection back. Only the first call counts.
func (u *Unit) end(verdict api.Verdict) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(u.ctx), finishTimeout)
	defer cancel()
	u.each(func(b *Branch) { b.end(ctx, verdict) })
	u.branches = nil
}
