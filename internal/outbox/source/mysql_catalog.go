package source

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/internal/outbox/eventtable"
	"github.com/decree/decree/rm/database"
)

const innoDB = "InnoDB"

var mysqlClasses = map[class][]string{
	textual: {"char", "varchar", "tinytext", "text", "mediumtext", "longtext", "json", "enum", "set", "uuid", "inet4", "inet6", "decimal"},
	binary:  {"binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"},
	integer: {"tinyint", "smallint", "mediumint", "int", "bigint"},
	instant: {"timestamp", "datetime"},
}

// named is the condition for a table in information_schema. MariaDB opens every table unless both names are constants.
// They hold only letters, digits and _.
func named(table eventtable.Table, schema, name string) string {
	return fmt.Sprintf("%s = %s AND %s = '%s'", schema, schemaOf(table), name, table.Name)
}

func schemaOf(table eventtable.Table) string {
	if table.Schema == "" {
		return "DATABASE()"
	}
	return "'" + table.Schema + "'"
}

func (mysql) describe(ctx context.Context, conn *sql.Conn, l *layout) error {
	where := named(l.table, "table_schema", "table_name")
	if err := conn.QueryRowContext(ctx, `SELECT table_type = 'VIEW', table_type = 'SYSTEM VERSIONED', COALESCE(engine, ''), VERSION() LIKE '%MariaDB%'
		FROM information_schema.tables WHERE `+where).Scan(&l.view, &l.versioned, &l.engine, &l.mariaDB); err != nil {
		return err
	}
	var c column
	var base, charset, generated string
	l.hiddenPeriod = ", row_start AS valid_from, row_end AS valid_to"
	if err := database.EachRow(ctx, conn, `SELECT column_name, column_type, data_type, COALESCE(character_set_name, ''), is_nullable = 'YES',
		COALESCE(NULLIF(column_default, 'NULL'), ''), extra LIKE '%auto_increment%', COALESCE(generation_expression, '')
		FROM information_schema.columns WHERE `+where+` ORDER BY ordinal_position`,
		nil, []any{&c.name, &c.declared, &base, &charset, &c.nullable, &c.preset, &c.counter, &generated}, func() {
			c.class = unreadable
			if generated == "ROW START" {
				l.hiddenPeriod = ""
			}
			for class, types := range mysqlClasses {
				if slices.Contains(types, base) {
					c.class = class
				}
			}
			switch {
			case c.declared == "bit(1)":
				c.class = boolean
			case base == "decimal" && strings.Contains(c.declared, ",0)"):
				c.class = integer
			}
			if c.declared, _, _ = strings.Cut(c.declared, " /*M!"); charset != "" { // MariaDB's COMPRESSED changes nothing that is read
				c.declared += " CHARACTER SET " + charset
			}
			l.columns = append(l.columns, new(c))
		}); err != nil {
		return err
	}
	var index, first string
	var unique bool
	return database.EachRow(ctx, conn, `SELECT index_name, COALESCE(MAX(IF(seq_in_index = 1, column_name, NULL)), ''), MAX(non_unique) = 0 AND COUNT(*) = 1 AS alone
		FROM information_schema.statistics WHERE `+where+` GROUP BY index_name ORDER BY alone`, nil, []any{&index, &first, &unique}, func() {
		if c := l.find(first); c != nil {
			c.index, c.unique = index, unique
		}
	})
}

func (m mysql) inspect(ctx context.Context, conn *sql.Conn, l *layout) error {
	if l.view {
		l.faults = append(l.faults, viewFault(l, nil))
		l.faults[0].stops = true
		return nil
	}
	faults, err := m.foreignKeys(ctx, conn, l.table.Name)
	if l.faults = faults; l.engine != innoDB {
		l.faults = append(l.faults, fault{"table", fmt.Sprintf("%s uses the engine %s, which keeps the events of transactions that roll back", l.table, l.engine),
			l.alteration("ENGINE = InnoDB"), true})
	}
	for _, field := range []int{fieldID, fieldAggregateID} {
		if c := l.fields[field]; c != nil && c.class == binary {
			l.objectToSwapped(fieldNames[field], c)
		}
	}
	return err
}

// objectToSwapped finds UUIDs from UUID_TO_BIN(uuid, 1), which moves the time to the front. Nothing records that, and the same
// bytes may be another UUID in plain order. So a row counts if it starts with a version 1 and a time since 2005, and
// either has no version in plain order that starts with random bytes, or that time is now, which chance all but rules out.
func (l *layout) objectToSwapped(name string, c *column) {
	stamp := func(at time.Time) string {
		const unixEpoch = 122192928000000000 // in steps of 100 ns since 1582
		return fmt.Sprintf("x'1%015x'", at.UnixNano()/100+unixEpoch)
	}
	const near = 10 * time.Minute
	condition := fmt.Sprintf(`LENGTH(%s) = 16 AND ASCII(SUBSTR(%[1]s, 9)) DIV 64 = 2 AND %[1]s BETWEEN x'11da' AND %[2]s
		AND (ASCII(SUBSTR(%[1]s, 7)) DIV 16 NOT IN (1, 3, 4, 5) OR %[1]s > %[3]s)`, c.quoted, stamp(l.at.Add(near)), stamp(l.at.Add(-near)))
	var groups []string
	for _, group := range [][2]int{{5, 4}, {3, 2}, {1, 2}, {9, 2}, {11, 6}} {
		groups = append(groups, fmt.Sprintf("HEX(SUBSTR(%s, %d, %d))", c.quoted, group[0], group[1]))
	}
	f := fault{"table", fmt.Sprintf("%s.%s seems to hold UUIDs with swapped bytes, as from UUID_TO_BIN(uuid, 1)", l.table, c.name),
		l.alteration(l.computed(override+name, "varchar(36)", "LOWER(CONCAT_WS('-', "+strings.Join(groups, ", ")+"))")), true}
	if preset := strings.ToLower(strings.ReplaceAll(c.preset, " ", "")); strings.HasPrefix(preset, "uuid_to_bin(") &&
		(strings.HasSuffix(preset, ",1)") || strings.HasSuffix(preset, ",true)")) {
		l.faults = append(l.faults, f)
		return
	}
	l.objections = append(l.objections, objection{f, condition})
}

// keyLine matches a foreign key in a table's definition: its name, the table that it refers to, and its rule for deletes.
var keyLine = regexp.MustCompile(`(?m)^  CONSTRAINT (.+?) FOREIGN KEY \(.*?\) REFERENCES (.+?) \(.*?\)(?: ON DELETE (CASCADE|SET))?`)

// foreignKeys looks at those of one table in the outbox's database. It reads the definition,
// since MariaDB shows referential_constraints only to an account with privileges on the whole database.
func (m mysql) foreignKeys(ctx context.Context, conn *sql.Conn, table string) (faults []fault, _ error) {
	var definition string
	if err := conn.QueryRowContext(ctx, "SHOW CREATE TABLE "+m.table.Sibling(table)).Scan(new(string), &definition); err != nil {
		return nil, err
	}
	for _, match := range keyLine.FindAllStringSubmatch(definition, -1) {
		faults = append(faults, foreignKey{name: match[1], drop: "ALTER TABLE " + m.table.Sibling(table) + " DROP FOREIGN KEY " + match[1] + ";",
			from: table == m.table.Name, to: strings.Trim(match[2], "`\"") == m.table.Name, cascades: match[3] == "CASCADE", restricts: match[3] == ""}.faults()...)
	}
	return faults, nil
}

// viewSource matches a table in a view's definition, as the server spells that.
var viewSource = regexp.MustCompile("(?:from|join) \\(*`(\\w+)`\\.`(\\w+)`")

// audit sees only the keys and triggers that the node's account may. The relay meets the others row by row.
func (m mysql) audit(ctx context.Context, conn *sql.Conn, l *layout) (faults []fault, _ error) {
	if l.view {
		definition, err := database.Texts(ctx, conn, "SELECT view_definition FROM information_schema.views WHERE "+named(m.table, "table_schema", "table_name"))
		var beneath []string
		for _, match := range viewSource.FindAllStringSubmatch(strings.Join(definition, ""), -1) {
			beneath = append(beneath, match[1]+"."+match[2])
		}
		return []fault{viewFault(l, beneath)}, err
	}
	referring, err := database.Texts(ctx, conn, fmt.Sprintf(`SELECT DISTINCT table_name FROM information_schema.key_column_usage
		WHERE table_schema = %s AND referenced_table_name = '%s' AND table_name <> '%[2]s'`, schemaOf(m.table), m.table.Name))
	if err != nil {
		return nil, err
	}
	for _, table := range referring {
		some, err := m.foreignKeys(ctx, conn, table)
		if err != nil && !denied(err) {
			return nil, err
		}
		faults = append(faults, some...)
	}
	triggers, err := database.Texts(ctx, conn, `SELECT trigger_name FROM information_schema.triggers WHERE event_manipulation = 'DELETE'
		AND LOWER(action_statement) LIKE '%signal%' AND `+named(m.table, "event_object_schema", "event_object_table"))
	for _, name := range triggers {
		faults = append(faults, fault{deletesCheck, "the trigger " + name + " may keep delivered rows from being deleted", "DROP TRIGGER " + m.table.Sibling(name) + ";", false})
	}
	return faults, err
}

func (m mysql) guard(ctx context.Context, conn *sql.Conn, l *layout) (_ *fault, install []string, _ error) {
	onInsert, onDelete := m.table.MySQLGuards()
	triggers, err := database.Texts(ctx, conn, "SELECT trigger_name FROM information_schema.triggers WHERE "+named(m.table, "event_object_schema", "event_object_table"))
	if err != nil || slices.Contains(triggers, onInsert) && slices.Contains(triggers, onDelete) {
		return nil, nil, err
	}
	id := fieldNames[fieldID]
	if c := l.find(id); c != nil {
		id = c.name
	}
	// A table that was renamed has taken the names along.
	install = append([]string{"DROP TRIGGER IF EXISTS " + m.table.Sibling(onInsert), "DROP TRIGGER IF EXISTS " + m.table.Sibling(onDelete)}, m.table.Guard(id)...)
	fix := oneLine(install...) + ";"
	if !l.mariaDB { // MySQL shows triggers only to an account that may create them
		account, err := m.account(ctx, conn)
		if err != nil {
			return nil, nil, err
		}
		fix += " GRANT TRIGGER ON " + m.table.Quoted() + " TO " + account + ";"
	}
	return guardFault(l, fix), install, nil
}

func (m mysql) namesakes(ctx context.Context, conn *sql.Conn) ([]string, error) {
	return database.Texts(ctx, conn, fmt.Sprintf(`SELECT CONCAT(table_schema, '.', table_name) FROM information_schema.tables
		WHERE table_schema = %s AND LOWER(table_name) = LOWER('%s') ORDER BY 1 LIMIT 3`, schemaOf(m.table), m.table.Name))
}
