package source

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/outbox/eventtable"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/rm/database"
)

// sampleRows bounds the rows that a check looks at. The relay looks at each that it reads.
const sampleRows = 100_000

// Diagnose checks the table and its dead-letter table, and changes no row.
// The fixes are statements wherever they can be, and work when they are run in the order given.
func (t *Table) Diagnose(ctx context.Context) (findings []*api.Finding) {
	var faults []fault
	var index string
	err := t.with(ctx, func(conn *database.Conn) error {
		l, err := t.inspect(ctx, conn.Conn)
		if missing(err) || denied(err) {
			faults = t.unreachable(ctx, conn.Conn, err)
			return nil
		}
		if err != nil {
			return err
		}
		if l.seq != nil {
			index = l.seq.index
		}
		faults, err = t.audit(ctx, conn.Conn, l)
		return err
	})
	if f, ok := errors.AsType[fault](err); ok {
		faults = append(faults, f)
	} else if err != nil {
		faults = append(faults, fault{check: "table", detail: err.Error(), fix: "see that the URL of " + t.resource + " in decree resource list leads to a running primary"})
	}
	for _, f := range faults {
		findings = append(findings, database.Finding(f.check, false, f.detail, f.fix))
	}
	if err != nil || index == "" {
		return findings
	}
	for _, passed := range [][2]string{{"table", t.table.String()}, {deadCheck, t.table.Dead().String()}, {"index", index},
		{"privileges", "the node may delete rows"}, {GuardCheck, "a writer cannot delete its own event"}} {
		if !slices.ContainsFunc(faults, func(f fault) bool { return f.check == passed[0] }) {
			findings = append(findings, database.Finding(passed[0], true, passed[1], ""))
		}
	}
	return findings
}

// audit returns all of a table's faults. What keeps rows from being deleted comes first, since other fixes delete some.
func (t *Table) audit(ctx context.Context, conn *sql.Conn, l *layout) ([]fault, error) {
	faults, err := t.dialect.audit(ctx, conn, l)
	if err != nil || l.view {
		return faults, err
	}
	if err := execAll(ctx, conn, "DELETE FROM "+t.table.Quoted()+" WHERE false"); err != nil {
		fix := t.grant(ctx, conn, "SELECT, DELETE", t.table)
		if state, _ := xa.ErrorCodes(err); state == "55000" { // it is published for logical replication, and has no key
			fix = l.alteration("REPLICA IDENTITY FULL")
		}
		faults = append(faults, fault{check: "privileges", detail: err.Error(), fix: fix})
	}
	early := len(l.faults) - len(slices.DeleteFunc(slices.Clone(l.faults), func(f fault) bool { return f.check == deletesCheck }))
	faults = append(faults, l.faults[:early]...)
	for _, o := range l.objections {
		found, err := database.Texts(ctx, conn, fmt.Sprintf("SELECT 'some' FROM (SELECT * FROM %s LIMIT %d) AS sample WHERE %s LIMIT 1", t.table.Quoted(), sampleRows, o.condition))
		if err != nil {
			return nil, err
		}
		if len(found) > 0 && !slices.ContainsFunc(faults, func(f fault) bool { return f.fix == o.fix }) {
			faults = append(faults, o.fault)
		}
	}
	faults = append(faults, l.faults[early:]...)
	if _, f := t.checkDead(ctx, conn, l); f != nil {
		faults = append(faults, *f)
	}
	f, _, err := t.dialect.guard(ctx, conn, l)
	if f != nil {
		faults = append(faults, *f)
	}
	return faults, err
}

// unreachable words why the table cannot be read.
func (t *Table) unreachable(ctx context.Context, conn *sql.Conn, err error) []fault {
	f := fault{check: "table", detail: t.explain(err, t.table), fix: fmt.Sprintf("run what decree outbox ddl %s --table %s prints", t.table.Database, t.table)}
	if denied(err) {
		f.check, f.fix = "privileges", t.grant(ctx, conn, "SELECT, DELETE", t.table)
		faults := []fault{f}
		if _, dead := t.checkDead(ctx, conn, &layout{table: t.table}); dead != nil {
			faults = append(faults, *dead)
		}
		return faults
	}
	// A new table beside the writers' own would stay empty.
	if others, _ := t.dialect.namesakes(ctx, conn); len(others) > 0 { // without them, the first fix stands
		f.detail += ", but it has " + strings.Join(others, " and ")
		f.fix = "add the relay with --table " + others[0] + ", or for a new table " + f.fix
	}
	return []fault{f}
}

func (t *Table) explain(err error, table eventtable.Table) string {
	if missing(err) {
		return fmt.Sprintf("%s has no table %s", t.resource, table)
	}
	return err.Error()
}

func missing(err error) bool {
	state, _ := xa.ErrorCodes(err)
	return state == "42P01" || state == "42S02"
}

func denied(err error) bool {
	state, number := xa.ErrorCodes(err)
	return state == "42501" || number == "1142" || number == "1143"
}

func (t *Table) grant(ctx context.Context, conn *sql.Conn, privileges string, table eventtable.Table) string {
	account, err := t.dialect.account(ctx, conn)
	if err != nil {
		account = "<the node's account>"
	}
	return fmt.Sprintf("GRANT %s ON %s TO %s;", privileges, table.Quoted(), account)
}

// oneLine fits statements into a fix.
func oneLine(statements ...string) string {
	var lines []string
	for line := range strings.Lines(strings.Join(statements, ";\n")) {
		lines = append(lines, strings.TrimSpace(line))
	}
	return strings.Join(lines, " ")
}

// deletesCheck is of what else happens, or does not, when a row is deleted. A dialect lists those faults first.
const deletesCheck = "deletes"

// foreignKey is one that leads from the outbox, to it, or both.
type foreignKey struct {
	name string
	// drop is the statement that drops it.
	drop     string
	from, to bool
	// cascades means that it deletes with the row that it refers to, and restricts that it keeps that row.
	cascades, restricts bool
}

func (k foreignKey) faults() []fault {
	switch {
	case k.from && k.cascades:
		return []fault{{deletesCheck, "the foreign key " + k.name + " deletes events that were not delivered", k.drop, k.to}}
	case k.to && k.restricts:
		return []fault{{deletesCheck, "the foreign key " + k.name + " keeps delivered rows from being deleted", k.drop, false}}
	default:
		return nil
	}
}

// viewFault is that of a view, on which no trigger, index or storage can be checked.
func viewFault(l *layout, beneath []string) fault {
	f := fault{check: "table", detail: l.table.String() + " is a view or a foreign table", fix: "add the relay for the table that holds the rows"}
	if len(beneath) == 1 {
		f.fix = "add the relay with --table " + beneath[0]
	}
	return f
}
