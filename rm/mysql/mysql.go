// Package mysql lists and finishes the XA branches of MySQL and MariaDB.
package mysql

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/route"
	"github.com/decree/decree/internal/xa"
	"github.com/decree/decree/rm/database"
)

// The server's error numbers.
const (
	noSuchTable  = "1146"
	noSuchThread = "1094"
	// noSuchBranch also comes back while the connection that prepared the branch lives.
	noSuchBranch = "1397"
	// rolledBack is MariaDB's answer for a branch that wrote nothing and lost its connection.
	rolledBack = "1402"
)

const (
	// A connection that is closing lets go of its branch within these tries.
	heldTries = 10
	heldPause = 10 * time.Millisecond
	// frozenAfter is how long a connection may hold a branch that has an outcome before it is ended.
	frozenAfter = time.Second
)

// Dialect implements database.Dialect.
type Dialect struct {
	mu      sync.Mutex
	watched map[xa.ID]times // the server keeps no times for a branch
}

type times struct{ listed, held time.Time }

// Enroll implements database.Dialect.
func (*Dialect) Enroll(ctx context.Context, conn *sql.Conn) error {
	if version := checkVersion(ctx, conn); !version.GetOk() {
		return fmt.Errorf("%s: %s", version.GetDetail(), version.GetMend())
	}
	var rows int
	err := conn.QueryRowContext(ctx, "SELECT COUNT(*) FROM decree_identity").Scan(&rows)
	if _, number := xa.ErrorCodes(err); number == noSuchTable {
		_, err = conn.ExecContext(ctx, createIdentity)
	}
	if err == nil && rows == 0 {
		_, err = conn.ExecContext(ctx, "INSERT IGNORE INTO decree_identity VALUES (1, ?)", rand.Text())
	}
	return err
}

const createIdentity = "CREATE TABLE IF NOT EXISTS decree_identity (one INT PRIMARY KEY, identity VARCHAR(64) NOT NULL) ENGINE=InnoDB"

// List implements database.Dialect. It covers the whole server.
func (d *Dialect) List(ctx context.Context, conn *sql.Conn) ([]database.Prepared, error) {
	ids, err := recoverIDs(ctx, conn)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	var all []database.Prepared
	watched := make(map[xa.ID]times, len(ids))
	for _, id := range ids {
		t := d.watched[id]
		if t.listed.IsZero() {
			t.listed = time.Now()
		}
		watched[id] = t
		all = append(all, database.Prepared{ID: id, For: time.Since(t.listed)})
	}
	d.watched = watched
	return all, nil
}

func recoverIDs(ctx context.Context, conn *sql.Conn) ([]xa.ID, error) {
	rows, err := conn.QueryContext(ctx, "XA RECOVER")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var ids []xa.ID
	for rows.Next() {
		var format, gtridBytes, bqualBytes int
		var joined string
		if err := rows.Scan(&format, &gtridBytes, &bqualBytes, &joined); err != nil {
			return nil, err
		}
		if format != 1 || gtridBytes+bqualBytes != len(joined) {
			continue
		}
		if id, ok := xa.Parse(joined[:gtridBytes] + ":" + joined[gtridBytes:]); ok {
			ids = append(ids, id)
		}
	}
	return ids, rows.Err()
}

// Finish implements database.Dialect. A branch is finished only when it is no longer listed.
func (d *Dialect) Finish(ctx context.Context, conn *sql.Conn, want xa.ID, commit bool) error {
	verb := "XA ROLLBACK "
	if commit {
		verb = "XA COMMIT "
	}
	for range heldTries {
		ids, err := recoverIDs(ctx, conn)
		i := slices.IndexFunc(ids, func(id xa.ID) bool {
			id.Connection = 0
			return id == want
		})
		if i < 0 {
			return err
		}
		_, err = conn.ExecContext(ctx, verb+ids[i].Literal(api.Database_mysql))
		switch _, number := xa.ErrorCodes(err); number {
		case rolledBack:
			return nil
		case noSuchBranch:
			if err := d.endIfFrozen(ctx, conn, ids[i]); err != nil {
				return err
			}
			route.Pause(ctx, heldPause)
		default:
			return err
		}
	}
	return database.ErrHeld
}

// endIfFrozen ends the connection that holds a branch. Its id cannot be
// another's by now: the server would have had to restart, which frees the branch.
func (d *Dialect) endIfFrozen(ctx context.Context, conn *sql.Conn, id xa.ID) error {
	d.mu.Lock()
	t, listed := d.watched[id]
	if listed && t.held.IsZero() {
		t.held = time.Now()
		d.watched[id] = t
	}
	d.mu.Unlock()
	if !listed || id.Connection == 0 || time.Since(t.held) < frozenAfter {
		return nil
	}
	// The owner may have finished it just now, and gone on to other work.
	if ids, err := recoverIDs(ctx, conn); !slices.Contains(ids, id) {
		return err
	}
	_, err := conn.ExecContext(ctx, fmt.Sprint("KILL CONNECTION ", id.Connection))
	if _, number := xa.ErrorCodes(err); number == noSuchThread {
		return nil
	}
	return err
}

// Committed implements database.Dialect. The server keeps no trace of how a branch ended.
func (*Dialect) Committed(context.Context, *sql.Conn, []uint64) (map[uint64]bool, error) {
	return map[uint64]bool{}, nil
}

// Role implements database.Dialect. Whoever may list branches may finish them.
func (*Dialect) Role(context.Context, *sql.Conn) (string, error) { return "", nil }
