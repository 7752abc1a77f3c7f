package client

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/xa"
)

// Branch is a transaction in one SQL database, as an adapter for a driver holds
// it. Like its connection, it runs one statement at a time.
type Branch struct {
	unit     *Unit
	conn     Conn
	resource *api.Resource
	database api.Database
	id       xa.ID
	state    branchState
	vote     *api.Branch
	lastErr  error // of a statement
	finally  []func() error
	// These fail the unit when its function returns: a MySQL statement's error that no rollback to a savepoint
	// has undone, and, unless the function has an error of its own to return, the reason given to Doom.
	undoable, doom *failure
	lockWait       lockWait // MySQL only
	// replicated means that the server may have replicas.
	replicated bool
	// suspect means that the connection may lead to a former primary.
	suspect bool
}

type branchState int

const (
	idle     branchState = iota // in no transaction
	active                      // takes statements
	ended                       // MySQL: after XA END
	prepared                    // or may be, if the prepare's answer was lost
)

// Context returns the context for a statement: ctx, ending with the unit's function at the latest.
func (b *Branch) Context(ctx context.Context) context.Context {
	b.unit.mu.Lock()
	b.unit.busy = b
	b.unit.mu.Unlock()
	if ctx == b.unit.working {
		return ctx
	}
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(b.unit.working, cancel)
	return ctx
}

// ContextFor is Context for an adapter that has the statement's text. On MySQL it first has the server
// end the statement's lock waits at the deadline, so call it only when the connection is free.
func (b *Branch) ContextFor(ctx context.Context, statement string) context.Context {
	ctx = b.Context(ctx)
	if b.database == api.Database_mysql && b.state == active && ctx.Err() == nil {
		_ = b.Note(b.limitLockWait(ctx, statement)) // the unit has it now
	}
	return ctx
}

// Note takes a statement's error, and returns it. MySQL would go on without the statement, so that aborts
// the unit. An error of PostgreSQL's own fails the transaction itself, unless the caller rolls back to a savepoint.
func (b *Branch) Note(err error) error {
	const transactionFailed = "25P02"
	state, _ := xa.ErrorCodes(err)
	if err == nil || state == transactionFailed {
		return err
	}
	b.lastErr = err
	if f := b.unit.diagnose(b.id.Resource, err); state == "" || b.database == api.Database_mysql && f.cause != api.Cause_refused {
		b.unit.fail(cmp.Or(b.undoable, f))
	} else if b.database == api.Database_mysql {
		b.undoable = cmp.Or(b.undoable, f)
	}
	return err
}

var (
	setsSavepoint    = regexp.MustCompile(`(?i)\bsavepoint\b`)
	undoesStatements = regexp.MustCompile(`(?i)^\s*rollback(\s+work)?\s+to\s[^;]*;?\s*$`)
)

// NoteFor is Note for an adapter that has the statement's text. With it, a rollback to a savepoint undoes an error on MySQL too.
func (b *Branch) NoteFor(statement string, err error) error {
	switch {
	case err != nil || b.undoable == nil:
	case undoesStatements.MatchString(statement):
		b.undoable = nil
	case setsSavepoint.MatchString(statement): // a rollback to this one would leave the error standing
		b.unit.fail(b.undoable)
	}
	return b.Note(err)
}

// Doom keeps the unit from committing. If its function returns an error, that is still the caller's error.
func (b *Branch) Doom(reason string) {
	b.unit.mu.Lock()
	defer b.unit.mu.Unlock()
	b.doom = cmp.Or(b.doom, newFailure(api.Cause_cancelled, nil, b.id.Resource+": "+reason))
}

// Finally has the unit call closeRows when its function returns, and takes its error as a statement's.
func (b *Branch) Finally(closeRows func() error) { b.finally = append(b.finally, closeRows) }

// ExpectRows aborts the unit, with ErrCheckFailed, unless a statement affected the rows that it should.
func (b *Branch) ExpectRows(affected, want int64) error {
	if affected == want {
		return nil
	}
	why := fmt.Sprintf("%s: the statement affected %d rows, not %d", b.id.Resource, affected, want)
	if affected == 0 && b.database == api.Database_mysql {
		why += "; an UPDATE that changes nothing counts as 0, unless the connection has clientFoundRows=true"
	}
	err := &kindError{why, []error{ErrCheckFailed}}
	b.unit.fail(newFailure(api.Cause_check_failed, err, err.Error()))
	return err
}

// wrapUp ends the statements, and makes sure that the transaction is sound.
func (b *Branch) wrapUp() *failure {
	if b.database == api.Database_postgres {
		return b.wrapUpPostgres()
	}
	if err := b.restoreLockWait(b.unit.ctx); err != nil {
		return b.unit.diagnose(b.id.Resource, err)
	}
	if err := b.conn.Exec(b.unit.ctx, b.id.End()); err != nil {
		return b.unit.diagnose(b.id.Resource, err)
	}
	b.state = ended
	return nil
}

// prepare leaves a read-only branch open until its verdict, since it may have a NOTIFY to send.
func (b *Branch) prepare() *failure {
	tried, err := b.prepareAtOnce()
	if !tried {
		if err != nil {
			return b.unit.diagnose(b.id.Resource, err)
		}
		if f := b.wrapUp(); f != nil || b.vote.GetReadOnly() {
			return f
		}
		err = b.conn.Exec(b.unit.ctx, b.id.Prepare(b.database))
	}
	if b.state = prepared; err == nil {
		// A driver's cancel ends PostgreSQL's wait for its standby, and the prepare then succeeds.
		err = b.unit.ctx.Err()
	}
	if err == nil {
		return b.locate()
	}
	if state, _ := xa.ErrorCodes(err); state == "55000" {
		return newFailure(api.Cause_unavailable, err, fmt.Sprintf("%s: %v; max_prepared_transactions must be above 0, see decree doctor", b.id.Resource, err))
	}
	return b.unit.diagnose(b.id.Resource, err)
}

// locate notes where a MySQL server's binary log has the prepare. If the server has been demoted
// meanwhile, its successor may never get that: read_only does not stop a branch that has begun.
func (b *Branch) locate() *failure {
	if b.database != api.Database_mysql || !b.replicated {
		return nil
	}
	var flaw, position, certain string
	if err := b.conn.QueryRow(b.unit.ctx, xa.MySQLPreparedQuery, &flaw, &position, &certain); err != nil {
		return b.misconnected(err)
	}
	b.vote.Certain = certain == "1"
	if len(position) <= xa.MaxPositionBytes {
		b.vote.Position = position
	}
	return b.admit(b.vote.GetIdentity()+flaw, b.resource.GetRole())
}

// distrust keeps the connections out of their pools if they may be why the unit failed.
// A pool that stayed with a former primary would fail for good.
func (u *Unit) distrust(cause api.Cause) {
	for _, b := range u.branches {
		b.suspect = cause == api.Cause_unavailable
	}
}

// commitAlone commits a unit's only branch in one phase. Nobody but the
// database knows the outcome then, so without its word that is unknown.
func (b *Branch) commitAlone() (_ *failure, known bool) {
	if f := b.wrapUp(); f != nil {
		return f, true
	}
	statement := "COMMIT"
	if b.database == api.Database_mysql {
		statement = b.id.Finish(b.database, true) + " ONE PHASE"
	}
	err := b.conn.Exec(b.unit.ctx, statement)
	if err == nil {
		b.state = idle
		return nil, true
	}
	const completionUnknown = "40003"
	state, _ := xa.ErrorCodes(err)
	rolledBack := strings.HasPrefix(state, "23") || strings.HasPrefix(state, "40") && state != completionUnknown ||
		strings.HasPrefix(state, "P0") || strings.HasPrefix(state, "XA1")
	return b.unit.diagnose(b.id.Resource, err), rolledBack
}

// end applies the verdict if it can; if not, the cluster does. A connection is
// reused only when it is known to be outside any transaction.
func (b *Branch) end(ctx context.Context, verdict api.Verdict) {
	var err error
	switch commit := verdict == api.Verdict_commit; {
	case b.state == idle || b.state == prepared && verdict == api.Verdict_wait:
	case b.state == active && b.database == api.Database_mysql:
		_ = b.conn.Exec(ctx, b.id.End()) // it fails after a deadlock, and the rollback still works
		fallthrough
	case b.state != active:
		if err = b.conn.Exec(ctx, b.id.Finish(b.database, commit)); err != nil {
			b.unit.unfinished.Store(true)
		}
		if b.state == prepared && xa.Gone(err) {
			err = nil
		}
	case commit:
		err = b.conn.Exec(ctx, "COMMIT")
	default:
		err = b.conn.Exec(ctx, "ROLLBACK")
	}
	f := b.unit.failure
	reusable := err == nil && !b.suspect && (f == nil || f.cause != api.Cause_unavailable)
	b.conn.Release(reusable && b.restoreLockWait(ctx) == nil)
}
