package source

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/eventtable"
	"github.com/decree/decree/internal/rm/database"
	"github.com/decree/decree/internal/xa"
)

// The SQLSTATEs of a table that does not exist.
const (
	postgresNoTable = "42P01"
	mysqlNoTable    = "42S02"
)

// Diagnose checks the table and its dead-letter table, and changes no row.
func (t *Table) Diagnose(ctx context.Context) (findings []*api.Finding) {
	err := t.with(ctx, func(conn *sql.Conn) error {
		table := t.checkColumns(ctx, conn, "table", t.table)
		findings = append(findings, table)
		if dead := t.checkColumns(ctx, conn, "dead letters", t.table.Dead()); dead.GetOk() || dead.GetMend() != table.GetMend() {
			findings = append(findings, dead)
		}
		if table.GetOk() {
			findings = append(findings, t.checkIndex(ctx, conn), t.checkDelete(ctx, conn))
		}
		return nil
	})
	if errors.Is(err, errRowSecurity) {
		return []*api.Finding{database.Finding("table", false, err.Error(), "have that account own the table, or give its role BYPASSRLS")}
	}
	if err != nil {
		return []*api.Finding{database.Finding("table", false, err.Error(), "start the database, or mend the node's --resource "+t.resource+"=URL")}
	}
	return findings
}

func (t *Table) checkColumns(ctx context.Context, conn *sql.Conn, check string, table eventtable.Table) *api.Finding {
	present, err := columnsOf(ctx, conn, table)
	if state, _ := xa.ErrorCodes(err); state == postgresNoTable || state == mysqlNoTable {
		return database.Finding(check, false, fmt.Sprintf("%s has no table %s", t.resource, table),
			fmt.Sprintf("run what decree outbox ddl %s --table %s prints", table.Database, t.table))
	}
	if err != nil {
		return database.Finding(check, false, err.Error(), t.grant())
	}
	var missing []eventtable.Column
	var names []string
	for _, column := range table.Columns() {
		if !slices.ContainsFunc(present, func(name string) bool { return strings.EqualFold(name, column.Name) }) {
			missing, names = append(missing, column), append(names, column.Name)
		}
	}
	if len(missing) > 0 {
		return database.Finding(check, false, fmt.Sprintf("%s has no column %s", table, strings.Join(names, ", ")), table.Add(missing)+";")
	}
	return database.Finding(check, true, table.String(), "")
}

func columnsOf(ctx context.Context, conn *sql.Conn, table eventtable.Table) ([]string, error) {
	rows, err := conn.QueryContext(ctx, "SELECT * FROM "+table.Quoted()+" WHERE false")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	return rows.Columns()
}

func (t *Table) checkIndex(ctx context.Context, conn *sql.Conn) *api.Finding {
	name, err := t.dialect.index(ctx, conn)
	if errors.Is(err, sql.ErrNoRows) {
		err = errors.New("no index starts with seq")
	}
	if err != nil {
		return database.Finding("index", false, err.Error(), "ALTER TABLE "+t.table.Quoted()+" ADD UNIQUE (seq);")
	}
	return database.Finding("index", true, name, "")
}

func (t *Table) checkDelete(ctx context.Context, conn *sql.Conn) *api.Finding {
	if _, err := conn.ExecContext(ctx, "DELETE FROM "+t.table.Quoted()+" WHERE false"); err != nil {
		return database.Finding("privileges", false, err.Error(), t.grant())
	}
	return database.Finding("privileges", true, "the node may delete rows", "")
}

func (t *Table) grant() string {
	return fmt.Sprintf("grant the node's account SELECT and DELETE on %s, and SELECT and INSERT on %s", t.table, t.table.Dead())
}
