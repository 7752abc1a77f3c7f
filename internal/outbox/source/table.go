package source

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/dburl"
	"github.com/decree/decree/internal/eventtable"
	"github.com/decree/decree/internal/rm/database"
	"github.com/decree/decree/internal/wire"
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
}

// OpenTable returns a relay's table. It connects when it is first used.
func OpenTable(plan *wire.RelayPlan, databases dburl.Databases, catalog *database.Catalog) (*Table, error) {
	db, configured := databases[plan.GetResource()]
	if !configured {
		return nil, fmt.Errorf("the node has no resource %s; start every node with --resource %[1]s=URL", plan.GetResource())
	}
	table, err := eventtable.Parse(db.Kind, plan.GetTable())
	if err != nil {
		return nil, err
	}
	t := &Table{resource: plan.GetResource(), table: table, dialect: postgres{table}, catalog: catalog, limit: 1}
	if db.Kind == api.Database_mysql {
		t.dialect = &mysql{table: table}
	}
	t.db, err = catalog.OpenPool(t.resource, tableConnections)
	return t, err
}

// Close implements Source.
func (t *Table) Close() { _ = t.db.Close() } // nothing is left to write

// Read implements Source.
func (t *Table) Read(ctx context.Context, skip []string) (batch Batch, _ error) {
	bytes := 0
	err := t.withLasting(ctx, func(conn *sql.Conn) error {
		rows, err := t.dialect.first(ctx, conn, skip, t.limit)
		if err != nil {
			return err
		}
		defer rows.Close()
		for bytes < api.MaxPageBytes && rows.Next() {
			event := &api.Event{}
			pending := &wire.Pending{Event: event}
			if err := rows.Scan(&pending.Sequence, &event.Id, &event.Aggregatetype, &event.Aggregateid, &event.Type, &event.Payload); err != nil {
				return err
			}
			batch.Events, bytes = append(batch.Events, pending), bytes+event.Bytes()
		}
		return rows.Err()
	}, func() bool { return len(batch.Events) > 0 })
	if err != nil {
		return Batch{}, err
	}
	batch.More = len(batch.Events) == t.limit || bytes >= api.MaxPageBytes
	if bytes > 0 {
		t.limit = max(1, min(BatchEvents, len(batch.Events)*api.MaxPageBytes/bytes))
	}
	return batch, nil
}

// Remove implements Source.
func (t *Table) Remove(ctx context.Context, events []*wire.Pending) error {
	return t.with(ctx, func(conn *sql.Conn) error { return t.dialect.remove(ctx, conn, events) })
}

// DeadLetter implements Source.
func (t *Table) DeadLetter(ctx context.Context, pending *wire.Pending, why string) (string, error) {
	return t.table.Dead().String(), t.with(ctx, func(conn *sql.Conn) error {
		if finding := t.checkColumns(ctx, conn, "dead letters", t.table.Dead()); !finding.GetOk() {
			return fmt.Errorf("%s; to mend that: %s", finding.GetDetail(), finding.GetMend())
		}
		tx, err := conn.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }() // it fails only if the transaction has ended
		result, err := t.dialect.move(ctx, tx, pending, why)
		if err != nil {
			return err
		}
		if moved, err := result.RowsAffected(); err != nil || moved == 0 {
			return cmp.Or(err, ErrGone)
		}
		return tx.Commit()
	})
}

// Place is the same text for every name and resource that leads to this table.
func (t *Table) Place(ctx context.Context) (place string, _ error) {
	err := t.with(ctx, func(conn *sql.Conn) error {
		query, args := t.dialect.place()
		return conn.QueryRowContext(ctx, query, args...).Scan(&place)
	})
	return place, err
}

// Count implements Source.
func (t *Table) Count(ctx context.Context) (backlog Backlog, _ error) {
	var seconds float64
	err := t.with(ctx, func(conn *sql.Conn) error {
		query := fmt.Sprintf("SELECT count(*), coalesce((SELECT %s FROM %s ORDER BY seq LIMIT 1), 0) FROM %[2]s", t.dialect.age(), t.table.Quoted())
		return conn.QueryRowContext(ctx, query).Scan(&backlog.Events, &seconds)
	})
	backlog.Oldest = time.Duration(max(0, seconds) * float64(time.Second))
	return backlog, err
}
