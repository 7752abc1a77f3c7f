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

// lockWait is a MySQL session's innodb_lock_wait_timeout, in seconds.
//
// At a deadline the driver can only close the connection. InnoDB does not notice that in a lock wait,
// so the branch would keep its locks until the wait ends. A branch therefore keeps the setting at the time
// that it has left. A KILL would need a second connection, which a full pool does not have, and
// behind a proxy or after a fail-over its id may name somebody else's session.
type lockWait struct {
	original, current int64
	// overridden means that the application's statements use the setting themselves.
	overridden bool
}

// diagnostics matches a statement, in lower case, that asks about the one before it.
var diagnostics = regexp.MustCompile(`(row_count|found_rows)\s*\(|@@\S*(warning|error)_count|show\s.*(warnings|errors)|get\s.*diagnostics`)

// limitLockWait comes before a statement, unless a SET would change what that means.
func (b *Branch) limitLockWait(ctx context.Context, statement string) error {
	deadline, _ := b.unit.ctx.Deadline()
	if own, bounded := ctx.Deadline(); bounded && own.Before(deadline) {
		deadline = own
	}
	w := &b.lockWait
	seconds := min(w.original, int64(max(0, time.Until(deadline)+lockWaitMargin)/time.Second)+1)
	statement = strings.ToLower(statement)
	w.overridden = w.overridden || strings.Contains(statement, "innodb_lock_wait_timeout")
	if w.overridden || seconds == w.current || diagnostics.MatchString(statement) {
		return nil
	}
	return b.setLockWait(ctx, seconds)
}

// restoreLockWait has to pass before the connection goes back to its pool.
func (b *Branch) restoreLockWait(ctx context.Context) error {
	return b.setLockWait(ctx, b.lockWait.original)
}

func (b *Branch) setLockWait(ctx context.Context, seconds int64) error {
	if seconds == b.lockWait.current {
		return nil
	}
	b.lockWait.current = seconds
	return b.conn.Exec(ctx, fmt.Sprint("SET SESSION innodb_lock_wait_timeout = ", seconds))
}
