// Package outbox writes events to an outbox table in PostgreSQL, MySQL or
// MariaDB, in the application's own transaction. It links no driver.
//
// A relay delivers an aggregate's events in the order of their inserts, provided
// that each transaction locks the aggregate, as by updating its row, before it emits.
package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/outbox/eventtable"
)

// Outbox is a table of events.
type Outbox struct{ table eventtable.Table }

// The outboxes in a table with the default name, "outbox".
var (
	Postgres = Outbox{eventtable.Table{Database: api.Database_postgres, Name: eventtable.DefaultName}}
	MySQL    = Outbox{eventtable.Table{Database: api.Database_mysql, Name: eventtable.DefaultName}}
)

// Named returns the outbox in another table, given as [SCHEMA.]NAME.
func (o Outbox) Named(name string) (Outbox, error) {
	table, err := eventtable.Parse(o.table.Database, name)
	return Outbox{table}, err
}

// DDL returns the statements that create the table, its dead-letter table and its guard, unless they exist.
// The guard is a trigger that fails a transaction which deletes an event of its own, since no relay would see that.
func (o Outbox) DDL() []string {
	return append([]string{o.table.Create(), o.table.Dead().Create()}, o.table.Guard("id")...)
}

// Tx is a *sql.Tx, or a branch from package sqlbranch.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// Emit inserts an event, with a random id if it has none. It is published if and only if tx commits.
func (o Outbox) Emit(ctx context.Context, tx Tx, event *api.Event) error {
	statement, args, err := o.Insert(event)
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, statement, args...); err != nil {
		return fmt.Errorf("%s: %w", o.table, err)
	}
	return nil
}

// Insert returns what Emit would run, for pgx and other libraries.
func (o Outbox) Insert(event *api.Event) (statement string, args []any, _ error) {
	payload := sql.NullString{String: event.GetPayload(), Valid: event.GetPayload() != ""}
	return o.table.Insert(), []any{cmp.Or(event.GetId(), api.NewEventID()), event.GetAggregatetype(), event.GetAggregateid(), event.GetType(), payload}, event.Validate()
}
