package pgxbranch

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/decree/decree/client"
)

// Source is a database for [client.Client.Snapshot]. Any number of snapshots may share it.
type Source struct {
	resource string
	pool     *pgxpool.Pool
}

// NewSource is for a pool whose database the nodes know under the name resource.
func NewSource(resource string, pool *pgxpool.Pool) Source { return Source{resource, pool} }

// Resource implements client.Source.
func (s Source) Resource() string { return s.resource }

// Connect implements client.Source.
func (s Source) Connect(ctx context.Context) (client.Conn, error) {
	conn, err := s.pool.Acquire(ctx)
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
	last  pgx.Rows
	ended bool
}

func (r *reading) Release(reusable bool) {
	r.ended = true
	r.connection.Release(reusable)
}

func (r *reading) Exec(ctx context.Context, statement string) error {
	if r.last != nil {
		r.last.Close()
	}
	return r.connection.Exec(ctx, statement)
}

// Reader is a read-only transaction. It ends with its snapshot's function, and runs one statement at a time.
type Reader struct{ r *reading }

// Query runs a query.
func (r Reader) Query(ctx context.Context, query string, args ...any) (pgx.Rows, error) {
	if r.r.ended {
		return closed{}, pgx.ErrTxClosed
	}
	rows, err := r.r.conn.Query(ctx, query, args...)
	if err == nil {
		r.r.last = rows
	}
	return rows, err
}

// QueryRow runs a query that returns at most one row.
func (r Reader) QueryRow(ctx context.Context, query string, args ...any) pgx.Row {
	if r.r.ended {
		return closed{}
	}
	return r.r.conn.QueryRow(ctx, query, args...)
}

// Exec runs a statement that changes no data, such as SET LOCAL.
func (r Reader) Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error) {
	if r.r.ended {
		return pgconn.CommandTag{}, pgx.ErrTxClosed
	}
	return r.r.conn.Exec(ctx, query, args...)
}
