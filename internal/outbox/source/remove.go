package source

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/database"
)

const (
	// listLength is the events in one statement. From 1,000 values on, MariaDB turns a list into a join.
	listLength = 499
	// searchTime bounds the search for the rows that cannot be deleted, during which the relay reads nothing.
	searchTime = 200 * time.Millisecond
)

var (
	errLocked    = errors.New("its row is locked by another transaction")
	errSwallowed = errors.New("its row is still there after a DELETE; a trigger or a rule keeps it")
)

// keysOf returns what dialect.key may be for an event. A row is known by its seq and its id together: after
// a TRUNCATE or a restore a seq may come again, and a deposed relay must not delete the newcomer.
func (l *layout) keysOf(pending *wire.Pending) (keys [][]byte) {
	for _, id := range l.stored(fieldID, pending.GetEvent().GetId()) {
		keys = append(keys, fmt.Appendf(nil, "%d:%s", pending.GetSequence(), id))
	}
	return keys
}

// rowsOf is the condition that selects the rows of events, through the index on seq.
func (t *Table) rowsOf(l *layout, events ...*wire.Pending) (where string, args []any) {
	var sequences []string
	var keys [][]byte
	for _, pending := range events {
		sequences, keys = append(sequences, strconv.FormatInt(pending.GetSequence(), 10)), append(keys, l.keysOf(pending)...)
	}
	among := " IN (" + strings.Join(sequences, ", ") + ")"
	if !l.mysql() {
		among, args = " = ANY($1::bigint[])", []any{sequencesOf(events)}
	}
	keyed := t.dialect.anyOf(t.dialect.key(l), keys, &args)
	return l.seq.quoted + among + " AND " + keyed, args
}

// Remove implements Source. It halves a list that fails until it has the rows that are to blame.
// SKIP LOCKED would be simpler, but on PostgreSQL it needs the UPDATE privilege, and it knows only of the rows' own locks.
func (t *Table) Remove(ctx context.Context, events []*wire.Pending) error {
	left := Undeleted{}
	err := t.relaying(ctx, func(conn *database.Conn, l *layout) error {
		var deadline time.Time
		for lists := slices.Collect(slices.Chunk(events, listLength)); len(lists) > 0; {
			some := lists[0]
			if len(left) > 0 && time.Now().After(deadline) {
				for _, pending := range slices.Concat(lists...) {
					left[pending] = nil
				}
				break
			}
			err := t.removeAll(ctx, conn.Conn, l, some, left)
			why := refusalOfRow(err)
			if deadline.IsZero() && (err != nil || len(left) > 0) {
				deadline = time.Now().Add(searchTime)
			}
			switch lists = lists[1:]; {
			case err == nil:
			case why == nil:
				return err
			case len(some) == 1:
				left[some[0]] = why
			default:
				lists = slices.Insert(lists, 0, some[:len(some)/2], some[len(some)/2:])
			}
		}
		return nil
	})
	if err == nil && len(left) > 0 {
		return left
	}
	return err
}

// removeAll runs one deletion, and notes the rows that it has passed over without an error.
func (t *Table) removeAll(ctx context.Context, conn *sql.Conn, l *layout, events []*wire.Pending, left Undeleted) error {
	where, args := t.rowsOf(l, events...)
	if deleted, err := affected(t.dialect.remove(ctx, conn, l, where, args)); err != nil || deleted >= int64(len(events)) {
		return err
	}
	present, err := database.Texts(ctx, conn, "SELECT "+t.dialect.key(l)+" FROM "+t.table.Quoted()+" WHERE "+where, args...)
	for _, pending := range events {
		if slices.ContainsFunc(l.keysOf(pending), func(key []byte) bool { return slices.Contains(present, string(key)) }) {
			left[pending] = errSwallowed
		}
	}
	return err
}

// refusalOfRow words an error that some rows may cause and others not, and returns nil for any other.
func refusalOfRow(err error) error {
	state, number := xa.ErrorCodes(err)
	switch class := state[:min(2, len(state))]; {
	case state == "55P03" || number == "1205" || number == "3572" || class == "40": // a lock's time-out, NOWAIT, a deadlock
		return errLocked
	case class == "23" || class == "P0" || class == "45": // a constraint, RAISE, SIGNAL
		return fmt.Errorf("its row cannot be deleted: %w", err)
	default:
		return nil
	}
}
