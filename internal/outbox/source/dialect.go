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
	"github.com/decree/decree/internal/wire"
)

// dialect is a table's statements in one kind of database.
//
// A row is known by its seq and its id together. After a TRUNCATE or a restore a
// seq may come again, and a deposed relay must not delete the newcomer.
type dialect interface {
	ready(context.Context, *sql.Conn) error
	// first selects seq and the five fields. It cuts a payload just past the limit, at which the relay refuses it.
	first(ctx context.Context, conn *sql.Conn, skip []string, limit int) (*sql.Rows, error)
	remove(context.Context, *sql.Conn, []*wire.Pending) error
	// move affects no row if the event is gone.
	move(ctx context.Context, tx *sql.Tx, pending *wire.Pending, why string) (sql.Result, error)
	// age is a row's, in seconds.
	age() string
	// index names one that starts with seq, or returns sql.ErrNoRows.
	index(context.Context, *sql.Conn) (string, error)
	// place is a query for what tells the table from all others, by whatever name or resource it is reached.
	place() (query string, args []any)
}

// copied is what a dead letter keeps of its row.
const copied = eventtable.Fields + ", seq, created_at"

var errRowSecurity = errors.New("row-level security may hide the table's rows from the node's account")

type postgres struct{ table eventtable.Table }

// ready rules out policies, under which rows are missed or stay undeleted without an error.
func (p postgres) ready(ctx context.Context, conn *sql.Conn) error {
	var policed bool
	err := conn.QueryRowContext(ctx, "SELECT coalesce(row_security_active(to_regclass($1)), false)", p.table.Quoted()).Scan(&policed)
	if policed {
		return errRowSecurity
	}
	return err
}

func (p postgres) first(ctx context.Context, conn *sql.Conn, skip []string, limit int) (*sql.Rows, error) {
	return conn.QueryContext(ctx, fmt.Sprintf(`SELECT seq, concat(id), concat(aggregatetype), concat(aggregateid), concat(type),
		coalesce(substr(CASE pg_typeof(payload) WHEN 'bytea'::regtype THEN payload::text::bytea ELSE convert_to(payload::text, 'UTF8') END, 1, %d), '')
		FROM %s WHERE concat(aggregateid) <> ALL($1::text[]) ORDER BY seq LIMIT %d`, api.MaxValueBytes+1, p.table.Quoted(), limit),
		append([]string{}, skip...)) // nil would be NULL
}

func (p postgres) remove(ctx context.Context, conn *sql.Conn, events []*wire.Pending) error {
	ids := make([]string, len(events))
	for i, pending := range events {
		ids[i] = pending.GetEvent().GetId()
	}
	_, err := conn.ExecContext(ctx, "DELETE FROM "+p.table.Quoted()+" WHERE seq = ANY($1::bigint[]) AND concat(id) = ANY($2::text[])", sequencesOf(events), ids)
	return err
}

func (p postgres) move(ctx context.Context, tx *sql.Tx, pending *wire.Pending, why string) (sql.Result, error) {
	return tx.ExecContext(ctx, fmt.Sprintf(`WITH moved AS (DELETE FROM %s WHERE seq = $1 AND concat(id) = $2 RETURNING *)
		INSERT INTO %s (%s, error) SELECT %[3]s, $3::text FROM moved`, p.table.Quoted(), p.table.Dead().Quoted(), copied),
		pending.GetSequence(), pending.GetEvent().GetId(), why)
}

func (postgres) age() string { return "extract(epoch FROM clock_timestamp() - created_at)::float8" }

func (p postgres) index(ctx context.Context, conn *sql.Conn) (name string, err error) {
	err = conn.QueryRowContext(ctx, `SELECT indexrelid::regclass::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
		WHERE indrelid = $1::regclass AND attname = 'seq'`, p.table.Quoted()).Scan(&name)
	return name, err
}

func (p postgres) place() (string, []any) {
	return "SELECT concat_ws('/', system_identifier, current_database(), $1::regclass::oid) FROM pg_control_system()", []any{p.table.Quoted()}
}

type mysql struct {
	table eventtable.Table
	// seqIndex is remove's, and is looked up again after a failure.
	seqIndex string
}

// ready rules out a server's default of READ UNCOMMITTED, and locks on the gaps that applications insert into.
func (*mysql) ready(ctx context.Context, conn *sql.Conn) error {
	_, err := conn.ExecContext(ctx, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
	return err
}

func placeholders(count int) string { return "(?" + strings.Repeat(", ?", count-1) + ")" }

func (m *mysql) first(ctx context.Context, conn *sql.Conn, skip []string, limit int) (*sql.Rows, error) {
	where, args := "", make([]any, len(skip))
	for i, aggregate := range skip {
		args[i] = []byte(aggregate)
	}
	if len(skip) > 0 { // by bytes, since the column's collation may take two aggregates for one
		where = `WHERE COALESCE(IF(CHARSET(aggregateid) = 'binary', CAST(aggregateid AS BINARY),
			CAST(CONVERT(aggregateid USING utf8mb4) AS BINARY)), '') NOT IN ` + placeholders(len(skip))
	}
	return conn.QueryContext(ctx, fmt.Sprintf(`SELECT seq, COALESCE(id, ''), COALESCE(aggregatetype, ''), COALESCE(aggregateid, ''), COALESCE(type, ''),
		COALESCE(LEFT(payload, %d), '') FROM %s %s ORDER BY seq LIMIT %d`, api.MaxValueBytes+1, m.table.Quoted(), where, limit), args...)
}

// remove forces the index: a scan, which is cheaper on a small table, would wait for every insert that has not committed.
func (m *mysql) remove(ctx context.Context, conn *sql.Conn, events []*wire.Pending) (err error) {
	const listLength = 500 // from 1,000 on, MariaDB turns a list into a join
	if m.seqIndex == "" {
		if m.seqIndex, err = m.index(ctx, conn); err != nil {
			return fmt.Errorf("finding the index on seq: %w", err)
		}
	}
	for some := range slices.Chunk(events, listLength) {
		args := make([]any, 2*len(some))
		for i, pending := range some {
			args[i], args[len(some)+i] = pending.GetSequence(), pending.GetEvent().GetId()
		}
		if _, err := conn.ExecContext(ctx, fmt.Sprintf("DELETE o FROM %s AS o FORCE INDEX (`%s`) WHERE seq IN %s AND id IN %[3]s",
			m.table.Quoted(), strings.ReplaceAll(m.seqIndex, "`", "``"), placeholders(len(some))), args...); err != nil {
			m.seqIndex = ""
			return err
		}
	}
	return nil
}

func (m *mysql) move(ctx context.Context, tx *sql.Tx, pending *wire.Pending, why string) (sql.Result, error) {
	row := " FROM " + m.table.Quoted() + " WHERE seq = ? AND COALESCE(id, '') = ?"
	if _, err := tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO %s (%s, error) SELECT %[2]s, ?%s FOR UPDATE", m.table.Dead().Quoted(), copied, row),
		why, pending.GetSequence(), pending.GetEvent().GetId()); err != nil {
		return nil, err
	}
	return tx.ExecContext(ctx, "DELETE"+row, pending.GetSequence(), pending.GetEvent().GetId())
}

func (*mysql) age() string { return "UNIX_TIMESTAMP(NOW(6)) - UNIX_TIMESTAMP(created_at)" }

func (m *mysql) place() (string, []any) {
	return `SELECT CONCAT_WS('/', @@hostname, @@port, @@datadir, IF(@@lower_case_table_names = 0, name, LOWER(name)))
		FROM (SELECT CONCAT(COALESCE(NULLIF(?, ''), DATABASE()), '.', ?) AS name) AS qualified`, []any{m.table.Schema, m.table.Name}
}

func (m *mysql) index(ctx context.Context, conn *sql.Conn) (name string, err error) {
	err = conn.QueryRowContext(ctx, `SELECT index_name FROM information_schema.statistics WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE())
		AND table_name = ? AND column_name = 'seq' AND seq_in_index = 1 ORDER BY non_unique LIMIT 1`, m.table.Schema, m.table.Name).Scan(&name)
	return name, err
}
