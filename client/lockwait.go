package client

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// lockWaitMargin has the deadline come first, so that the failure is a time-out and not a conflict.
const lockWaitMargin = 250 * time.Millisecond

// lockTimeouts are a MySQL session's innodb_lock_wait_timeout and lock_wait_timeout, in seconds.
type lockTimeouts struct{ row, table int64 }

// lockWait bounds the lock waits of a MySQL branch's statements.
//
// At a deadline the driver can only close the connection. The server does not notice that in a lock wait,
// so the branch would keep its locks until the wait ends. A branch therefore keeps the time-outs at the time
// that it has left. A KILL would need a second connection, which a full pool does not have, and
// behind a proxy or after a fail-over its id may name somebody else's session.
type lockWait struct {
	original, current lockTimeouts
	// overridden means that the application's statements use the settings themselves.
	overridden bool
}

// parseLockWait gives 0 for what it cannot read, as on PostgreSQL, and then nothing is ever set.
func parseLockWait(timeouts string) lockWait {
	var t lockTimeouts
	if _, err := fmt.Sscan(timeouts, &t.row, &t.table); err != nil {
		return lockWait{}
	}
	return lockWait{original: t, current: t}
}

// diagnostics matches a statement, in lower case, that asks about the one before it.
var diagnostics = regexp.MustCompile(`(row_count|found_rows)\s*\(|@@\S*(warning|error)_count|show\s.*(warnings|errors)|get\s.*diagnostics`)

// limitLockWait comes before a statement, unless a SET would change what that means.
func (b *Branch) limitLockWait(ctx context.Context, statement string) error {
	deadline, _ := b.unit.ctx.Deadline()
	if own, bounded := ctx.Deadline(); bounded && own.Before(deadline) {
		deadline = own
	}
	w, left := &b.lockWait, int64(max(0, time.Until(deadline)+lockWaitMargin)/time.Second)+1
	wanted := lockTimeouts{min(w.original.row, left), min(w.original.table, left)}
	statement = strings.ToLower(statement)
	w.overridden = w.overridden || strings.Contains(statement, "lock_wait_timeout")
	if w.overridden || wanted == w.current || diagnostics.MatchString(statement) {
		return nil
	}
	return b.setLockWait(ctx, wanted)
}

// restoreLockWait has to pass before the connection goes back to its pool. It also comes before a prepare or
// a commit, which wait for a backup's lock under lock_wait_timeout and must not be cut short by it.
func (b *Branch) restoreLockWait(ctx context.Context) error {
	return b.setLockWait(ctx, b.lockWait.original)
}

func (b *Branch) setLockWait(ctx context.Context, t lockTimeouts) error {
	if t == b.lockWait.current {
		return nil
	}
	err := b.conn.Exec(ctx, fmt.Sprintf("SET SESSION innodb_lock_wait_timeout = %d, lock_wait_timeout = %d", t.row, t.table))
	if err == nil {
		b.lockWait.current = t
	}
	return err
}
