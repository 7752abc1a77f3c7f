package source

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/outbox/eventtable"
)

// layoutLife is how long a relay trusts what it knows of a table's keys, rules and engine. It checks the columns with every batch.
const layoutLife = 2 * time.Second

// override starts the name of a column that is read in place of the one without it.
const override = "decree_"

// class is how a column's type is read.
type class int

const (
	// unreadable types have no one text: it depends on a session's settings, or is not what the writer gave.
	unreadable class = iota
	textual
	binary
	integer
	boolean
	instant
	largeObject
)

type column struct {
	name, quoted string
	// declared is the type, as a statement spells it.
	declared string
	class    class
	nullable bool
	// preset is the default, if there is one.
	preset string
	// counter means that the database numbers the rows in it, one by one.
	counter bool
	// index names one that starts with the column. unique means that it has no other.
	index  string
	unique bool
}

// The fields of an event, in the order of eventtable.Fields.
const (
	fieldID = iota
	fieldAggregateType
	fieldAggregateID
	fieldType
	fieldPayload
)

var fieldNames = strings.Split(eventtable.Fields, ", ")

// fieldLimit is the size past which a relay refuses a field, so that it need not read the rest.
func fieldLimit(field int) int {
	if field == fieldPayload {
		return api.MaxValueBytes
	}
	return api.MaxEventLabelBytes
}

// layout is what a table was like at one moment. It does not change once it is inspected.
type layout struct {
	table     eventtable.Table
	at        time.Time
	signature string
	columns   []*column
	// view is also a foreign table. parent means that other tables hold its rows.
	view, parent bool
	// PostgreSQL's.
	encoding string
	// MySQL's.
	engine             string
	mariaDB, versioned bool
	// hiddenPeriod selects the times of a versioned row, unless * does.
	hiddenPeriod string

	// Each is nil if the table lacks it.
	fields       [5]*column
	seq, created *column

	faults     []fault
	objections []objection
}

// fault is what is wrong with a table. Any fault keeps a relay from being added.
type fault struct {
	check, detail, fix string
	// stops means that a running relay would send something else than the events, or destroy some.
	stops bool
}

func (f fault) Error() string { return f.detail + "; see decree doctor" }

// objection is a fault of the rows that meet a condition. If it stops, such a row fails and holds its aggregate back.
type objection struct {
	fault
	condition string
}

func (l *layout) mysql() bool { return l.table.Database == api.Database_mysql }

// plain makes one name of aggregate_id, aggregateId and AggregateID.
func plain(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

// spellings returns the columns that have a name in any spelling, or only the one that has it exactly.
func (l *layout) spellings(name string) (found []*column) {
	for _, c := range l.columns {
		if c.name == name {
			return []*column{c}
		}
		if plain(c.name) == plain(name) {
			found = append(found, c)
		}
	}
	return found
}

// find returns the column of a name, unless there is none or it is in doubt.
func (l *layout) find(name string) *column {
	if found := l.spellings(name); len(found) == 1 {
		return found[0]
	}
	return nil
}

// orders reports whether a column gives each row a place of its own.
func (c *column) orders() bool {
	return c != nil && c.class == integer && !c.nullable && (c.counter || c.unique)
}

func (l *layout) assign() {
	for field, name := range fieldNames {
		l.fields[field] = cmp.Or(l.find(override+name), l.find(name))
	}
	l.seq, l.created = cmp.Or(l.find(override+"seq"), l.find("seq")), l.find("created_at")
	// MySQL lets a table have only one such column, and ORMs make it the id.
	if at := slices.IndexFunc(l.columns, func(c *column) bool { return c.counter && c.orders() }); at >= 0 && !l.seq.orders() {
		l.seq = l.columns[at]
	}
}

// signatureOf changes with the names and types of a table's columns. It needs no look at the catalog.
func signatureOf(ctx context.Context, conn *sql.Conn, table eventtable.Table) (string, error) {
	rows, err := conn.QueryContext(ctx, "SELECT * FROM "+table.Quoted()+" WHERE false")
	if err != nil {
		return "", err
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	var signature strings.Builder
	for _, each := range types {
		fmt.Fprintf(&signature, "%q %s,", each.Name(), each.DatabaseTypeName())
	}
	return signature.String(), err
}

// describe takes the signature first, so that a later change shows in the next one.
func (t *Table) describe(ctx context.Context, conn *sql.Conn, table eventtable.Table) (_ *layout, err error) {
	l := &layout{table: table, at: time.Now()}
	if l.signature, err = signatureOf(ctx, conn, table); err != nil {
		return nil, err
	}
	if err := t.dialect.describe(ctx, conn, l); err != nil {
		return nil, err
	}
	for _, c := range l.columns {
		c.quoted = table.Quote(c.name)
	}
	return l, nil
}

func (t *Table) inspect(ctx context.Context, conn *sql.Conn) (*layout, error) {
	l, err := t.describe(ctx, conn, t.table)
	if err != nil {
		return nil, err
	}
	l.assign()
	l.objectToMarks()
	if err := t.dialect.inspect(ctx, conn, l); err != nil {
		return nil, err
	}
	l.checkTypes()
	l.checkColumns()
	return l, nil
}
