package source

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// synonyms are what other outboxes call each field, the likeliest first. A relay never goes by them: they only shape advice.
var synonyms = [...][]string{
	fieldID:            {"eventid", "messageid", "uuid"},
	fieldAggregateType: {"entitytype", "aggregatename", "aggregate", "destination", "topic", "channel", "exchange", "queue"},
	fieldAggregateID:   {"entityid", "aggregatekey", "partitionkey", "messagekey", "key", "streamid"},
	fieldType:          {"eventtype", "messagetype", "eventname", "eventtypename", "event", "name", "kind"},
	fieldPayload:       {"eventpayload", "eventdata", "serializedevent", "body", "data", "content", "message", "value"},
}

// alteration is the statement that makes changes to the table.
func (l *layout) alteration(clauses ...string) string {
	statement := "ALTER TABLE " + l.table.Quoted() + " " + strings.Join(clauses, ", ") + ";"
	if l.versioned {
		return "SET STATEMENT system_versioning_alter_history = KEEP FOR " + statement
	}
	return statement
}

// retype is the clause that gives a column another type.
func (l *layout) retype(c *column, to string) string {
	if l.mysql() {
		return "MODIFY " + c.quoted + " " + to
	}
	return fmt.Sprintf("ALTER COLUMN %s TYPE %s USING %[1]s::%[2]s", c.quoted, to)
}

// computed is the clause for a column that follows others, so that writers need no change.
func (l *layout) computed(name, declared, expression string) string {
	storage := "STORED"
	if l.mysql() {
		storage = "VIRTUAL"
	}
	return fmt.Sprintf("ADD COLUMN %s %s GENERATED ALWAYS AS (%s) %s", name, declared, expression, storage)
}

// checkTypes finds the fields whose bytes the relay could only guess.
func (l *layout) checkTypes() {
	for field, c := range l.fields {
		if c == nil || !slices.Contains([]class{unreadable, boolean, instant}, c.class) {
			continue
		}
		to := "text"
		switch {
		case !l.mysql():
		case strings.HasPrefix(c.declared, "bit"):
			to = "bigint unsigned"
		case field == fieldPayload:
			to = "longblob"
		default:
			to = "varchar(255)"
		}
		l.faults = append(l.faults, fault{"table", fmt.Sprintf("%s.%s is of the type %s, which has no certain bytes to deliver", l.table, c.name, c.declared),
			l.alteration(l.retype(c, to)), true})
	}
}

// checkColumns finds the columns that are missing, and whether the rows have an order.
func (l *layout) checkColumns() {
	var names, clauses, notes, before, after []string
	for field, c := range l.fields {
		if c == nil {
			clause, note := l.supply(field)
			names, clauses, notes = append(names, fieldNames[field]), append(clauses, clause), append(notes, note)
		}
	}
	stops := len(names) > 0 || l.seq == nil || l.seq.class != integer
	if !l.seq.orders() {
		name := "seq"
		if len(l.spellings(name)) > 0 {
			name = override + name
			notes = append(notes, "; the seq that it has is not an integer that is never null and either unique or filled by the database")
		}
		var clause string
		before, clause, after = l.numbering(name)
		names, clauses = append(names, name), append(clauses, clause)
	} else if l.seq.index == "" {
		// Without it, a delete on MySQL meets every insert that has not committed.
		l.faults = append(l.faults, fault{"index", "no index starts with " + l.seq.name, l.indexing(l.seq.quoted), l.mysql()})
	}
	if l.created == nil {
		names, clauses = append(names, "created_at"), append(clauses, "ADD COLUMN created_at "+l.definition("created_at"))
	}
	if len(names) == 0 {
		return
	}
	fix := strings.Join(slices.Concat(before, []string{l.alteration(clauses...)}, after), " ")
	l.faults = append(l.faults, fault{"table", fmt.Sprintf("%s has no column %s%s", l.table, strings.Join(names, ", "), strings.Join(notes, "")), fix, stops})
}

func (l *layout) definition(name string) string {
	for _, c := range l.table.Columns() {
		if c.Name == name {
			return c.Definition
		}
	}
	return ""
}

func (l *layout) indexing(column string) string {
	if l.mysql() {
		return l.alteration("ADD INDEX (" + column + ")")
	}
	return "CREATE INDEX ON " + l.table.Quoted() + " (" + column + ");"
}

// supply returns the clause that adds a field, and a note of what it will hold. An empty column
// would not do: the writers would not fill it, and the relay would deliver and delete hollow events.
func (l *layout) supply(field int) (clause, note string) {
	name := fieldNames[field]
	var likely []*column
	for _, other := range append([]string{name}, synonyms[field]...) {
		// MySQL computes nothing from an AUTO_INCREMENT column.
		likely = append(likely, slices.DeleteFunc(l.spellings(other), func(c *column) bool { return c.counter && l.mysql() })...)
	}
	if field == fieldPayload && len(likely) == 0 {
		if likely = l.spare(); len(likely) > 1 {
			return l.computed(name, "<its type>", "<the column that has the payload>"), "; any of several could be the payload"
		}
	}
	switch {
	case len(likely) > 0:
		return l.computed(name, likely[0].declared, likely[0].quoted), fmt.Sprintf("; its %s seems to be %s", name, likely[0].name)
	case field == fieldID || field == fieldPayload:
		return "ADD COLUMN " + name + " " + l.definition(name), ""
	default:
		return fmt.Sprintf("ADD COLUMN %s %s DEFAULT '%s'", name, l.definition(name), l.table.Name), "; all events can share one " + name
	}
}

// spare returns the columns that could hold a payload, and have no other known use.
func (l *layout) spare() []*column {
	return slices.DeleteFunc(slices.Clone(l.columns), func(c *column) bool {
		return slices.Contains([]class{integer, boolean, instant}, c.class) || slices.Contains(l.fields[:], c) ||
			slices.Contains(slices.Concat(synonyms[:]...), plain(c.name)) || markOf(c).condition != ""
	})
}

// numbering returns the clause that adds a counter, and the statements around it.
func (l *layout) numbering(name string) (before []string, clause string, after []string) {
	table := l.table.Quoted()
	switch {
	case l.mysql():
		clause = fmt.Sprintf("ADD COLUMN %s bigint NOT NULL AUTO_INCREMENT, ADD INDEX (%[1]s)", name)
		if l.versioned { // MariaDB cannot number the rows of a history, so that moves to a table of its own
			before = []string{fmt.Sprintf("CREATE TABLE %s AS SELECT *%s FROM %s FOR SYSTEM_TIME ALL;", l.table.Sibling(l.table.Name+"_past"), l.hiddenPeriod, table),
				"DELETE HISTORY FROM " + table + ";"}
		}
	case l.parent: // it can have no new identity column, and no unique index without the partition key
		sequence := l.table.Sibling(l.table.Name + "_rank")
		before = []string{"CREATE SEQUENCE " + sequence + ";", "GRANT USAGE ON SEQUENCE " + sequence + " TO PUBLIC;"}
		clause, after = fmt.Sprintf("ADD COLUMN %s bigint NOT NULL DEFAULT nextval('%s')", name, sequence), []string{l.indexing(name)}
	default:
		clause = "ADD COLUMN " + name + " bigint GENERATED BY DEFAULT AS IDENTITY UNIQUE"
	}
	// The database numbers old rows as they are stored, which is often by a random id. Negative numbers collide with no new row's.
	if order := l.oldOrder(); order != "" {
		ranks := fmt.Sprintf("(SELECT %s AS was, row_number() OVER (ORDER BY %s%[1]s DESC) AS place FROM %[3]s) AS ranked", name, order, table)
		update := fmt.Sprintf("UPDATE %s SET %s = -ranked.place FROM %s WHERE %[2]s = ranked.was;", table, name, ranks)
		if l.mysql() {
			update = fmt.Sprintf("UPDATE %s JOIN %s ON %s = ranked.was SET %[3]s = -CAST(ranked.place AS SIGNED);", table, ranks, name)
		}
		after = append(after, update)
	}
	return before, clause, after
}

// oldOrder is the start of an ORDER BY that puts the newest rows first, as far as the table tells.
func (l *layout) oldOrder() (order string) {
	when := cmp.Or(l.created, l.find("creation_time"), l.find("timestamp"))
	if at := slices.IndexFunc(l.columns, func(c *column) bool { return c.class == instant && markOf(c).condition == "" }); at >= 0 {
		when = cmp.Or(when, l.columns[at])
	}
	for _, c := range []*column{l.seq, when, l.fields[fieldID]} {
		if c != nil && (c.class == integer || c.class == instant) {
			order += c.quoted + " DESC, "
		}
	}
	return order
}
