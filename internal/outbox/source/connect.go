package source

import (
	"context"
	"database/sql"

	"github.com/decree/decree/rm/database"
)

// with lends a connection to the database that the log knows under the resource's name, on the server
// that takes its writes. From any other, such as a copy, the relay would publish events that never happened here.
func (t *Table) with(ctx context.Context, use func(*sql.Conn) error) error {
	return t.lend(ctx, func(conn *database.Conn) error { return use(conn.Conn) })
}

// relaying is withFit, for Read and Remove. If a read has found something, it waits until no crash or
// lossless fail-over can take it back: a row may show before it is on the disk, or on a standby.
func (t *Table) relaying(ctx context.Context, use func(*sql.Conn, *layout) error, found func() bool) error {
	return t.lend(ctx, func(conn *database.Conn) error {
		err := t.ifFit(ctx, func(raw *sql.Conn, l *layout) error {
			// A server that has lost rows gives their numbers out again, so an id that is one does not tell them from the newcomers.
			before := t.server
			if t.server = conn.Server(); before != "" && before != t.server && l.fields[fieldID].class == integer {
				return ErrReplaced
			}
			return use(raw, l)
		})(conn.Conn)
		if err == nil && found() {
			_, err = conn.Heartbeat(ctx)
		}
		return err
	})
}

func (t *Table) lend(ctx context.Context, use func(*database.Conn) error) error {
	resource, bound := t.catalog.Known(t.resource)
	if !bound {
		var err error
		if resource, err = t.catalog.Find(ctx, t.resource); err != nil {
			return err
		}
	}
	conn, err := t.db.Conn(ctx, resource.Binding.GetIdentity(), resource.Primary)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := t.dialect.ready(ctx, conn.Conn); err != nil {
		return err
	}
	return use(conn)
}
