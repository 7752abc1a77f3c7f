package source

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/outbox/eventtable"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/database"
)

const deadCheck = "dead letters"

// DeadLetter implements Source.
func (t *Table) DeadLetter(ctx context.Context, pending *wire.Pending, why string) (string, error) {
	return t.table.Dead().String(), t.withFit(ctx, func(conn *database.Conn, l *layout) error {
		dead, f := t.checkDead(ctx, conn.Conn, l)
		if f != nil {
			return fmt.Errorf("%s; to fix that: %s", f.detail, f.fix)
		}
		// The row that is deleted must be the one that was copied: MySQL locks it, and PostgreSQL fails if it has changed.
		options, lock := &sql.TxOptions{Isolation: sql.LevelRepeatableRead}, ""
		if l.mysql() {
			options, lock = nil, " FOR UPDATE NOWAIT"
		}
		tx, err := conn.BeginTx(ctx, options)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }() // it fails only if the transaction has ended
		where, args := t.rowsOf(l, pending)
		copied, err := affected(tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO %s (%s, seq, created_at, error) SELECT %s FROM %s WHERE %s%s",
			dead.table.Quoted(), eventtable.Fields, t.copies(l, dead, pending, why), t.table.Quoted(), where, lock), args...))
		if err != nil || copied == 0 {
			return cmp.Or(refusalOfRow(err), err, ErrGone)
		}
		deleted, err := affected(tx.ExecContext(ctx, t.dialect.deletion(l, where), args...))
		if err != nil || deleted != copied {
			return cmp.Or(refusalOfRow(err), err, errSwallowed)
		}
		return tx.Commit()
	})
}

func affected(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// copies lists a dead letter's values: what would have been delivered. Bytes in a column of text are \x and their hex digits.
func (t *Table) copies(l, dead *layout, pending *wire.Pending, why string) string {
	text, hex, plainText := "convert_from(decode('%x', 'hex'), 'UTF8')", "chr(92) || 'x' || encode(%s, 'hex')", "%s::text"
	if l.mysql() {
		text, hex, plainText = "CONVERT(x'%x' USING utf8mb4)", "CONCAT(_utf8mb4 x'5c78', LOWER(HEX(%s)))", "CONVERT(%s USING utf8mb4)"
	}
	event := pending.GetEvent()
	shown := [...]string{event.GetId(), event.GetAggregatetype(), event.GetAggregateid(), event.GetType(), ""}
	var values []string
	for field, c := range l.fields {
		to, label := dead.find(fieldNames[field]), shown[field]
		switch {
		case to.class == binary:
			values = append(values, t.dialect.bytes(l, c, 0))
		case to.declared == c.declared && c.class == textual:
			values = append(values, c.quoted)
		case c.class != binary && c.class != largeObject:
			values = append(values, fmt.Sprintf(plainText, c.quoted))
		case label != "" && len(label) <= api.MaxEventLabelBytes && strconv.QuoteToASCII(label) == `"`+label+`"`:
			values = append(values, fmt.Sprintf(text, label))
		default:
			values = append(values, fmt.Sprintf(hex, t.dialect.bytes(l, c, 0)))
		}
	}
	created := "now()"
	if l.created != nil && l.created.class == instant {
		created = "coalesce(" + l.created.quoted + ", now())"
	}
	if !l.mysql() && l.encoding != "UTF8" { // it may lack a character of the sink's answer
		why = strings.Trim(strconv.QuoteToASCII(why), `"`)
	}
	return strings.Join(append(values, l.seq.quoted, created, fmt.Sprintf(text, why)), ", ")
}

// checkDead returns the dead-letter table if it can keep the outbox's rows whole.
func (t *Table) checkDead(ctx context.Context, conn *sql.Conn, l *layout) (*layout, *fault) {
	table := t.table.Dead()
	dead, err := t.describe(ctx, conn, table)
	if err == nil {
		err = execAll(ctx, conn, "INSERT INTO "+table.Quoted()+" SELECT * FROM "+table.Quoted()+" WHERE false")
	}
	if err != nil {
		create := oneLine(table.Create()) + ";"
		if payload := l.fields[fieldPayload]; payload != nil && (payload.class == binary || payload.class == largeObject) {
			create = strings.Replace(create, "payload text", "payload bytea", 1)
		}
		if !missing(err) || !l.mysql() { // MySQL says that it is missing only to an account that may use it
			create += " " + t.grant(ctx, conn, "SELECT, INSERT", table)
		}
		return nil, &fault{check: deadCheck, detail: t.explain(err, table), fix: create}
	}
	var names, clauses []string
	for field, wanted := range table.Columns() {
		switch c := dead.find(wanted.Name); {
		case c == nil || c.name != wanted.Name && !strings.EqualFold(c.name, wanted.Name):
			names, clauses = append(names, wanted.Name), append(clauses, "ADD COLUMN "+wanted.Name+" "+wanted.Definition)
		case field < len(l.fields) && !c.holds(l.fields[field]):
			to := wanted.Definition
			if l.mysql() && to == "text" {
				to += " CHARACTER SET utf8mb4"
			}
			names, clauses = append(names, wanted.Name+" "+to), append(clauses, dead.retype(c, to))
		}
	}
	if dead.mysql() && dead.engine != innoDB {
		return nil, &fault{check: deadCheck, detail: fmt.Sprintf("%s has no transactions", table), fix: dead.alteration(append(clauses, "ENGINE = InnoDB")...)}
	}
	if len(names) > 0 {
		return nil, &fault{check: deadCheck, detail: fmt.Sprintf("%s has no column %s", table, strings.Join(names, ", ")), fix: dead.alteration(clauses...)}
	}
	return dead, nil
}

// holds reports whether a column of the dead letters takes every value of the outbox's without a change.
func (c *column) holds(from *column) bool {
	roomy := []string{"text", "bytea", "longblob", "longtext CHARACTER SET utf8mb4"}
	if c.name != fieldNames[fieldPayload] {
		roomy = append(roomy, "text CHARACTER SET utf8mb4")
	}
	return slices.Contains(roomy, c.declared) || from != nil && from.class == textual && from.declared == c.declared
}
