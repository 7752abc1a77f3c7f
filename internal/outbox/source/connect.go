package source

import (
	"context"
	"time"

	"github.com/decree/decree/rm/database"
)

// with lends a connection to the database that the log knows under the resource's name, on the server
// that takes its writes. From any other, such as a copy, the relay would publish events that never happened here.
func (t *Table) with(ctx context.Context, use func(*database.Conn) error) error {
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

// withLayout lends a connection, with the table's layout. After any failure the table is inspected again.
func (t *Table) withLayout(ctx context.Context, use func(*database.Conn, *layout) error) error {
	return t.with(ctx, func(conn *database.Conn) (err error) {
		l := t.layout.Load()
		if l == nil || time.Since(l.at) > layoutLife {
			if l, err = t.inspect(ctx, conn.Conn); err != nil {
				return err
			}
			t.layout.Store(l)
		}
		if err = use(conn, l); err != nil {
			t.layout.Store(nil)
		}
		return err
	})
}

// withFit is withLayout, unless the table has a fault that stops a relay.
func (t *Table) withFit(ctx context.Context, use func(*database.Conn, *layout) error) error {
	return t.withLayout(ctx, func(conn *database.Conn, l *layout) error {
		for _, f := range l.faults {
			if f.stops {
				return f
			}
		}
		return use(conn, l)
	})
}

// relaying is withFit, for Read and Remove.
func (t *Table) relaying(ctx context.Context, use func(*database.Conn, *layout) error) error {
	return t.withFit(ctx, func(conn *database.Conn, l *layout) error {
		// A server that has lost rows gives their numbers out again, so an id that is one does not tell them from the newcomers.
		before := t.server
		if t.server = conn.Server(); before != "" && before != t.server && l.fields[fieldID].class == integer {
			return ErrReplaced
		}
		return use(conn, l)
	})
}
