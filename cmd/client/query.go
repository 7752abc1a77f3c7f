package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/internal/input/script"
)

// table is what one statement has returned. A NULL is nil.
type table struct {
	Operation int         `json:"operation"`
	Resource  string      `json:"resource"`
	Columns   []string    `json:"columns"`
	Rows      [][]*string `json:"rows"`
}

type reportJSON struct {
	At      string     `json:"at"`
	Results []table    `json:"results"`
	Reads   []readJSON `json:"reads"`
	Pages   []pageJSON `json:"pages"`
}

func (a *app) query() *cobra.Command {
	command := &cobra.Command{
		Use:   "query OPERATION...",
		Short: "Read SQL databases and the shards, all in one snapshot",
		Long: `Read SQL databases and the shards in one snapshot, in which every transaction of Decree's
is whole or absent. The operations are those of decree txn that only read: sql, get, scan and check.
Each row is a line, with tabs between its values. The queries have no time limit, unless --timeout is given.`,
		Example: `  decree query --db orders=postgres://app@localhost/shop --db billing=mysql://app@localhost/billing \
    'sql orders SELECT sum(balance) FROM accounts' 'sql billing SELECT sum(balance) FROM accounts' 'get alice'`,
	}
	input, at := scriptFlags(command), atFlag(command)
	command.RunE = a.run(func(ctx context.Context, c *client.Client, args []string) error {
		s, err := readScript(input.file, args)
		if err != nil {
			return err
		}
		if err := onlyReads(s); err != nil {
			return usageError{err}
		}
		if *at != "" && len(s.Statements) > 0 {
			return usageError{errors.New("--at reads the shards alone, since a SQL database keeps no past snapshot")}
		}
		databases, err := openDatabases(input.databases, s)
		if err != nil {
			return err
		}
		defer databases.Close()
		if a.hurried {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, a.timeout)
			defer cancel()
		}
		r := report{script: s, sources: map[string]sqlbranch.Source{}, tables: []table{}}
		var sources []client.Source
		for _, statement := range s.Statements {
			if _, has := r.sources[statement.Resource]; !has {
				r.sources[statement.Resource] = sqlbranch.NewSource(statement.Resource, databases[statement.Resource].DB)
				sources = append(sources, r.sources[statement.Resource])
			}
		}
		if *at == "" {
			err = c.Snapshot(ctx, sources, r.read)
		} else {
			err = c.ViewAt(ctx, string(*at), func(v *client.View) error { return r.read(ctx, v) })
		}
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
			err = fmt.Errorf("the --timeout of %v has passed: %w", a.timeout, err)
		}
		if err != nil {
			return a.result(r.keys, err, nil)
		}
		keys := jsonOf(r.keys)
		a.object(reportJSON{r.at, r.tables, keys.Reads, keys.Pages}, func() { a.printReport(r) })
		return nil
	})
	return command
}

func onlyReads(s script.Script) error {
	if i := slices.IndexFunc(s.Ops, client.Op.Writes); i >= 0 {
		return fmt.Errorf("%s: a query only reads; write with decree txn", s.Place(s.Positions[i]))
	}
	if i := slices.IndexFunc(s.Statements, func(each script.Statement) bool { return each.Rows != nil }); i >= 0 {
		return fmt.Errorf("%s: rows N counts what a statement changes, and a query only reads", s.Place(s.Statements[i].Position))
	}
	return nil
}

// report is a script, and what it has read.
type report struct {
	script  script.Script
	sources map[string]sqlbranch.Source

	at     string
	tables []table
	keys   client.Result
}

func (r *report) read(ctx context.Context, view *client.View) error {
	r.at = view.At()
	for _, statement := range r.script.Statements {
		t, err := readTable(ctx, r.sources[statement.Resource].In(view), statement)
		if err != nil {
			return fmt.Errorf("%s: %s: %w", r.script.Place(statement.Position), statement.Resource, err)
		}
		r.tables = append(r.tables, t)
	}
	if len(r.script.Ops) == 0 {
		return nil
	}
	keys, err := view.Do(r.script.Ops...)
	if bad, ok := errors.AsType[*api.OperationError](err); ok {
		return fmt.Errorf("%s: %w", r.script.Place(r.script.Positions[bad.Position-1]), bad.Err)
	}
	for i := range keys.Pages {
		page := &keys.Pages[i]
		prefix, whole := r.script.WholeScan(page.Operation - 1)
		for whole && page.Next != "" {
			more, err := view.Do(client.ScanPage(prefix, page.Next, 0))
			if err != nil {
				return err
			}
			for _, read := range more.Reads {
				read.Operation = page.Operation
				keys.Reads = append(keys.Reads, read)
			}
			page.Next = more.Pages[0].Next
		}
	}
	slices.SortStableFunc(keys.Reads, func(a, b client.Read) int { return cmp.Compare(a.Operation, b.Operation) })
	r.keys = renumber(keys, r.script)
	return err
}

func readTable(ctx context.Context, db sqlbranch.Reader, statement script.Statement) (table, error) {
	t := table{Operation: statement.Position, Resource: statement.Resource, Columns: []string{}, Rows: [][]*string{}}
	rows, err := db.QueryContext(ctx, statement.Text)
	if err != nil {
		return t, err
	}
	defer rows.Close()
	columns, err := rows.ColumnTypes()
	if err != nil {
		return t, err
	}
	values, into := make([]any, len(columns)), make([]any, len(columns))
	for i, column := range columns {
		t.Columns, into[i] = append(t.Columns, column.Name()), &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return t, err
		}
		row := make([]*string, len(columns))
		for i, value := range values {
			if value != nil {
				row[i] = new(cell(value, columns[i]))
			}
		}
		t.Rows = append(t.Rows, row)
	}
	return t, rows.Err()
}

var binaryType = regexp.MustCompile(`^(BYTEA|BIT|GEOMETRY|.*BINARY|.*BLOB)$`)

// cell writes what a driver has parsed as text again, with nothing added to it.
func cell(value any, column *sql.ColumnType) string {
	switch value := value.(type) {
	case []byte:
		if binaryType.MatchString(column.DatabaseTypeName()) || !utf8.Valid(value) {
			return fmt.Sprintf(`\x%x`, value)
		}
		return string(value)
	case float64:
		if column.DatabaseTypeName() == "FLOAT4" {
			return cell(float32(value), column)
		}
		return strconv.FormatFloat(value, 'f', -1, 64)
	case float32:
		return strconv.FormatFloat(float64(value), 'f', -1, 32)
	case time.Time:
		layouts := map[string]string{"DATE": time.DateOnly, "TIMESTAMPTZ": time.RFC3339Nano}
		return value.UTC().Format(cmp.Or(layouts[column.DatabaseTypeName()], time.DateTime+".999999"))
	default:
		return fmt.Sprint(value)
	}
}

// printReport keeps to the order of the operations.
func (p *printer) printReport(r report) {
	reads := r.keys.Reads
	for _, t := range r.tables {
		before, _ := slices.BinarySearchFunc(reads, t.Operation, func(read client.Read, operation int) int { return cmp.Compare(read.Operation, operation) })
		p.reads(client.Result{Reads: reads[:before]})
		reads = reads[before:]
		var lines strings.Builder
		for _, row := range t.Rows {
			cells := make([]string, len(row))
			for i, value := range row {
				cells[i] = show(*cmp.Or(value, new("NULL")))
			}
			fmt.Fprintln(&lines, strings.Join(cells, "\t"))
		}
		p.printf("%s", lines.String())
	}
	p.reads(client.Result{Reads: reads})
	p.notePages(r.keys.Pages)
}
