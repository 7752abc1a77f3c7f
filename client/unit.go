package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/xa"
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

	mu       sync.Mutex
	branches []*Branch
	busy     *Branch // the last to be given a statement
	ops      []Op
	failure  *failure
}

// failure is why a unit cannot commit.
type failure struct {
	cause  api.Cause
	reason string
	err    error
}

// final reports whether the failure lies in the work itself, and not in its timing.
func (f *failure) final() bool {
	return !slices.Contains([]api.Cause{api.Cause_conflict, api.Cause_timed_out, api.Cause_unavailable, api.Cause_abandoned}, f.cause)
}

func newFailure(cause api.Cause, err error, reason string) *failure {
	reason = strings.Join(strings.FieldsFunc(reason, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
	return &failure{cause, strings.ToValidUTF8(reason[:min(len(reason), api.MaxReasonBytes)], ""), err}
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

func (u *Unit) fail(f *failure) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.failure == nil {
		u.failure = f
	}
}

// Errors of timing outside the classes that SQLSTATE has for them, by PostgreSQL's state or MySQL's number.
var (
	// A lock that was not to be had, a deadlock, a row that has changed since the snapshot.
	conflictCodes = []string{"55P03", "1205", "3572", "1614", "1020"}
	// A time limit of the session's, a read-only server as in a fail-over, a limit on connections.
	passingCodes = []string{"25P03", "25P04", "3024", "25006", "1290", "1203", "1226"}
)

// diagnose words an error that came from a resource, or from none that is known.
func (u *Unit) diagnose(resource string, err error) *failure {
	where := ""
	if resource != "" {
		where = resource + ": "
	}
	switch state, number := xa.ErrorCodes(err); {
	case errors.Is(u.ctx.Err(), context.DeadlineExceeded) && (state == "" || state == "57014"):
		return newFailure(api.Cause_timed_out, err, u.timeoutReason(resource))
	case strings.HasPrefix(state, "40") || slices.Contains(conflictCodes, cmp.Or(number, state)):
		return newFailure(api.Cause_conflict, err, where+err.Error())
	case state == "" || slices.Contains([]string{"08", "53", "57", "70"}, state[:2]) || slices.Contains(passingCodes, cmp.Or(number, state)):
		return newFailure(api.Cause_unavailable, err, where+err.Error())
	default:
		return newFailure(api.Cause_refused, err, where+err.Error())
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
	u.working, stop = context.WithCancel(u.ctx)
	defer stop()
	defer func() {
		for _, b := range u.branches {
			for _, closeRows := range b.finally {
				_ = b.Note(closeRows()) // the unit has it now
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
		if len(u.ops) > 0 {
			if err := api.Validate(operationsOf(u.ops)); err != nil {
				return nil, invalid(err)
			}
		}
		return nil, nil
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
