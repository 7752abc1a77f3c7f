// Package mysql lists and finishes the XA branches of MySQL and MariaDB.
package mysql

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/rm/database"
)

const (
	noSuchTable     = "1146"
	lockWaitTimeout = "1205"
)

// Dialect implements database.Dialect.
type Dialect struct {
	mu    sync.Mutex
	since map[xa.ID]time.Time // when each branch was first listed; the server keeps no times
}

// Enroll implements database.Dialect.
func (*Dialect) Enroll(ctx context.Context, conn *sql.Conn) error {
	for _, finding := range []*api.Finding{checkVersion(ctx, conn), checkDetach(ctx, conn)} {
		if !finding.GetOk() {
			return fmt.Errorf("%s: %s", finding.GetDetail(), finding.GetMend())
		}
	}
	// An account that read_only does not stop would leave a replica with writes that its source lacks.
	var readOnly bool
	if err := conn.QueryRowContext(ctx, "SELECT "+xa.MySQLReadOnly).Scan(&readOnly); err != nil || readOnly {
		return cmp.Or[error](err, xa.ReadOnly)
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
	since := make(map[xa.ID]time.Time, len(ids))
	for _, id := range ids {
		if _, twice := since[id]; !twice { // MariaDB may repeat itself while branches come and go
			since[id] = cmp.Or(d.since[id], time.Now())
			all = append(all, database.Prepared{ID: id, For: time.Since(since[id])})
		}
	}
	d.since = since
	return all, nil
}

func recoverIDs(ctx context.Context, conn *sql.Conn) ([]xa.ID, error) {
	var ids []xa.ID
	var format, gtridBytes, bqualBytes int
	var joined string
	err := database.EachRow(ctx, conn, "XA RECOVER", nil, []any{&format, &gtridBytes, &bqualBytes, &joined}, func() {
		if format != 1 || gtridBytes+bqualBytes != len(joined) {
			return
		}
		if id, ok := xa.Parse(joined[:gtridBytes] + ":" + joined[gtridBytes:]); ok {
			ids = append(ids, id)
		}
	})
	return ids, err
}

// Finish implements database.Dialect. A branch is finished only when it is no longer listed.
func (*Dialect) Finish(ctx context.Context, conn *sql.Conn, id xa.ID, commit bool) error {
	_, err := conn.ExecContext(ctx, id.Finish(api.Database_mysql, commit))
	if !xa.Gone(err) {
		return err
	}
	// The server says the same while another connection has the branch.
	ids, err := recoverIDs(ctx, conn)
	if slices.Contains(ids, id) {
		return database.ErrBranchBusy
	}
	return err
}

// Roles implements database.Dialect. Whoever may list branches may finish them.
func (*Dialect) Roles(context.Context, *sql.Conn) ([]string, error) { return nil, nil }
