package source

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/decree/decree/internal/xa"
)

// with lends a connection to the database that the log knows under the resource's name.
// From any other, such as a copy, the relay would publish events that never happened here.
func (t *Table) with(ctx context.Context, use func(*sql.Conn) error) error {
	resource, bound := t.catalog.Known(t.resource)
	if !bound {
		var err error
		if resource, err = t.catalog.Find(ctx, t.resource); err != nil {
			return err
		}
	}
	conn, err := t.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	var identity, role string
	if err := conn.QueryRowContext(ctx, xa.IdentityQuery(t.table.Database)).Scan(&identity, &role); err != nil {
		return err
	}
	if want := resource.Binding.GetIdentity(); identity != want {
		return fmt.Errorf("the node's URL leads to the database %s, but the cluster knows %s as %s", identity, t.resource, want)
	}
	if err := t.dialect.ready(ctx, conn); err != nil {
		return err
	}
	return use(conn)
}
