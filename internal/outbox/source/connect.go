package source

import (
	"context"
	"database/sql"
)

// with lends a connection to the database that the log knows under the resource's name, on the server
// that takes its writes. From any other, such as a copy, the relay would publish events that never happened here.
func (t *Table) with(ctx context.Context, use func(*sql.Conn) error) error {
	return t.withLasting(ctx, use, func() bool { return false })
}

// withLasting is with, for a read. If that has found something, it waits until no crash or
// lossless fail-over can take it back: a row may show before it is on the disk, or on a standby.
func (t *Table) withLasting(ctx context.Context, use func(*sql.Conn) error, found func() bool) error {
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
	if err := use(conn.Conn); err != nil || !found() {
		return err
	}
	_, err = conn.Heartbeat(ctx)
	return err
}
