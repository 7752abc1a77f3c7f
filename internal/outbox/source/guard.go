package source

import (
	"context"
	"errors"
	"fmt"

	"github.com/decree/decree/rm/database"
)

// GuardCheck names the finding about a table's guard: the triggers that fail a writer which deletes its own event.
const GuardCheck = "guard"

// ErrUnguarded means that Guard has found the table without its guard, as against not having reached it.
var ErrUnguarded = errors.New("the node cannot create the guard")

func guardFault(l *layout, fix string) *fault {
	return &fault{check: GuardCheck, fix: fix,
		detail: l.table.String() + " lacks its guard, so an event that is deleted in the transaction that wrote it vanishes unseen"}
}

// Guard creates the table's guard unless it has one, if the node's account may.
func (t *Table) Guard(ctx context.Context) error {
	return t.withFit(ctx, func(conn *database.Conn, l *layout) error {
		f, install, err := t.dialect.guard(ctx, conn.Conn, l)
		if f == nil || err != nil {
			return err
		}
		if err := t.dialect.alter(ctx, conn.Conn, install); err != nil {
			return fmt.Errorf("%w: %w", ErrUnguarded, err)
		}
		if f, _, err = t.dialect.guard(ctx, conn.Conn, l); f != nil {
			return ErrUnguarded
		}
		return err
	})
}
