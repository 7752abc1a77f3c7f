package source

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/outbox/eventtable"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/database"
)

// tableConnections serve a relay, a count and an operator. They are a pool of
// their own, so that the recovery of transactions never waits for them.
const tableConnections = 3

// Table is an outbox in a SQL resource.
type Table struct {
	resource string
	table    eventtable.Table
	dialect  dialect
	db       *database.Pool
	catalog  *database.Catalog
	// limit shrinks while events are large, since the database sends all that was asked for.
	limit int
	ahead lookahead
	// server is the one that Read or Remove last used.
	server string
	// layout is the latest, or nil.
	layout atomic.Pointer[layout]
}

// OpenTable returns a relay's table. It connects when it is first used.
func OpenTable(plan *wire.RelayPlan, catalog *database.Catalog) (*Table, error) {
	db, err := catalog.OpenPool(plan.GetResource(), tableConnections)
	if err != nil {
		return nil, err
	}
	table, err := eventtable.Parse(db.Kind(), plan.GetTable())
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	t := &Table{resource: plan.GetResource(), table: table, dialect: postgres{table}, db: db, catalog: catalog, limit: 1}
	if db.Kind() == api.Database_mysql {
		t.dialect = mysql{table}
	}
	return t, nil
}

// Close implements Source.
func (t *Table) Close() { _ = t.db.Close() } // nothing is left to write

// Read implements Source.
func (t *Table) Read(ctx context.Context, skip []string) (Batch, error) {
	return t.ahead.read(skip, func(heads bool) (Batch, error) { return t.first(ctx, skip, heads) })
}

// Place is the same text for every name and resource that leads to this table.
func (t *Table) Place(ctx context.Context) (place string, _ error) {
	err := t.with(ctx, func(conn *database.Conn) error {
		query, args := t.dialect.place()
		return conn.QueryRowContext(ctx, query, args...).Scan(&place)
	})
	return place, err
}

// Count implements Source.
func (t *Table) Count(ctx context.Context) (backlog Backlog, _ error) {
	var seconds float64
	err := t.withLayout(ctx, func(conn *database.Conn, l *layout) error {
		age := "0"
		if l.seq != nil && l.created != nil && l.created.class == instant {
			age = fmt.Sprintf("(SELECT %s FROM %s ORDER BY %s LIMIT 1)", t.dialect.age(l.created), t.table.Quoted(), l.seq.quoted)
		}
		query := fmt.Sprintf("SELECT count(*), coalesce(%s, 0) FROM %s", age, t.table.Quoted())
		return conn.QueryRowContext(ctx, query).Scan(&backlog.Events, &seconds)
	})
	backlog.Oldest = time.Duration(max(0, seconds) * float64(time.Second))
	return backlog, err
}
