package sqlbranch

import (
	"context"
	"database/sql"

	"github.com/decree/decree/client"
)

// Source is a database for [client.Client.Snapshot]. Any number of snapshots may share it.
type Source struct {
	resource string
	db       *sql.DB
}

// NewSource is for a database that the nodes know under the name resource.
func NewSource(resource string, db *sql.DB) Source { return Source{resource, db} }

// Resource implements client.Source.
func (s Source) Resource() string { return s.resource }

// Connect implements client.Source.
func (s Source) Connect(ctx context.Context) (client.Conn, error) {
	conn, err := s.db.Conn(ctx)
	return &reading{connection: connection{conn}}, err
}

// In returns the database as a snapshot has it.
func (s Source) In(view *client.View) Reader {
	r, _ := view.Conn(s).(*reading)
	return Reader{r}
}

// reading closes the rows that the caller has left open, which would keep its connection busy.
type reading struct {
	connection
	last *sql.Rows
}

func (r *reading) Exec(ctx context.Context, statement string) error {
	if r.last != nil {
		_ = r.last.Close() // the caller has had all that it wants of them
	}
	return r.connection.Exec(ctx, statement)
}

// Reader is a read-only transaction. It ends with its snapshot's function, and runs one statement at a time.
type Reader struct{ r *reading }

// QueryContext runs a query.
func (r Reader) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	rows, err := r.r.conn.QueryContext(ctx, query, args...)
	if err == nil {
		r.r.last = rows
	}
	return rows, err
}

// QueryRowContext runs a query that returns at most one row.
func (r Reader) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return r.r.conn.QueryRowContext(ctx, query, args...)
}

// ExecContext runs a statement that changes no data, such as SET LOCAL.
func (r Reader) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return r.r.conn.ExecContext(ctx, query, args...)
}

// PrepareContext makes a statement, to be closed before the snapshot's function returns.
func (r Reader) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	return r.r.conn.PrepareContext(ctx, query)
}
