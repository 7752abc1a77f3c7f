// Package eventtable is what the SDK and the nodes agree on about an outbox in
// a SQL database: its name, its columns, its guard and its dead-letter table.
package eventtable

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/decree/decree/api"
)

// DefaultName is the table's name unless the user picks another.
const DefaultName = "outbox"

// Fields are the columns that an application fills.
const Fields = "id, aggregatetype, aggregateid, type, payload"

// validName leaves room for "_dead" within PostgreSQL's 63 bytes, and for nothing that needs escaping.
var validName = regexp.MustCompile(`^(\w{1,63}\.)?\w{1,58}$`)

// Table is an outbox, or the dead-letter table of one.
type Table struct {
	Database api.Database
	// Schema may be empty.
	Schema, Name string
	dead         bool
}

// Parse reads [SCHEMA.]TABLE.
func Parse(database api.Database, name string) (Table, error) {
	if !validName.MatchString(name) {
		return Table{}, fmt.Errorf("the table %.80q is not [SCHEMA.]NAME, with up to 58 letters, digits and _", name)
	}
	if schema, name, qualified := strings.Cut(name, "."); qualified {
		return Table{Database: database, Schema: schema, Name: name}, nil
	}
	return Table{Database: database, Name: name}, nil
}

// Dead returns the table for the events that an operator has given up.
func (t Table) Dead() Table { return Table{t.Database, t.Schema, t.Name + "_dead", true} }

func (t Table) String() string { return strings.TrimPrefix(t.Schema+"."+t.Name, ".") }

// Quoted is the name as it stands in a statement.
func (t Table) Quoted() string { return t.Sibling(t.Name) }

// Quote makes any name an identifier in the table's database.
func (t Table) Quote(name string) string {
	quote := t.pick(`"`, "`")
	return quote + strings.ReplaceAll(name, quote, quote+quote) + quote
}

func (t Table) pick(postgres, mysql string) string {
	if t.Database == api.Database_mysql {
		return mysql
	}
	return postgres
}

// Column is a name and its definition.
type Column struct{ Name, Definition string }

// Columns lists what the table must have.
func (t Table) Columns() []Column {
	const label = "varchar(255) NOT NULL"
	now := t.pick("timestamptz NOT NULL DEFAULT now()", "timestamp(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6)")
	if t.dead { // it takes whatever an outbox of other types holds
		return []Column{{"id", "text"}, {"aggregatetype", "text"}, {"aggregateid", "text"}, {"type", "text"}, {"payload", t.pick("text", "longblob")},
			{"seq", "bigint NOT NULL"}, {"created_at", now}, {"error", "text"}, {"dead_at", now}}
	}
	return []Column{
		{"id", t.pick("uuid NOT NULL DEFAULT gen_random_uuid()", "varchar(128) NOT NULL DEFAULT (UUID())")},
		{"aggregatetype", label}, {"aggregateid", label}, {"type", label}, {"payload", t.pick("jsonb", "json")},
		{"seq", t.pick("bigint GENERATED ALWAYS AS IDENTITY", "bigint NOT NULL AUTO_INCREMENT")}, {"created_at", now},
	}
}

// Create is the statement that creates the table, unless it exists.
func (t Table) Create() string {
	var lines strings.Builder
	for _, column := range t.Columns() {
		fmt.Fprintf(&lines, "  %s %s,\n", column.Name, column.Definition)
	}
	key := "seq"
	if t.dead {
		key += ", dead_at"
	}
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (\n%s  PRIMARY KEY (%s)\n)%s", t.Quoted(), &lines, key, t.pick("", " ENGINE = InnoDB CHARSET = utf8mb4"))
}

// Insert is the statement that takes the five Fields as its arguments.
func (t Table) Insert() string {
	return "INSERT INTO " + t.Quoted() + " (" + Fields + ") VALUES " + t.pick("($1, $2, $3, $4, $5)", "(?, ?, ?, ?, ?)")
}
