package sqlbranch

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
)

// rows passes a result on, and tells the branch how it ends. Its session's lock guards it.
type rows struct {
	session *session
	source  *sql.Rows // nil once the connection is free of it
	columns []*sql.ColumnType

	kept    [][]driver.Value // those that were read early
	failure error            // what follows them, unless that is the end
	more    bool             // source is at the start of its next result set
}

func (r *rows) describe() (err error) {
	if r.columns, err = r.source.ColumnTypes(); err != nil {
		r.release(nil)
	}
	return err
}

// read returns nil at the end of a result set.
func (r *rows) read() []driver.Value {
	if r.source == nil || r.more {
		return nil
	}
	if !r.source.Next() {
		if r.more = r.source.NextResultSet(); !r.more {
			r.release(nil)
		}
		return nil
	}
	row, into := make([]driver.Value, len(r.columns)), make([]any, len(r.columns))
	values := make([]any, len(row))
	for i := range into {
		into[i] = &values[i]
	}
	if err := r.source.Scan(into...); err != nil {
		r.release(err)
		return nil
	}
	for i, value := range values {
		row[i] = value
	}
	return row
}

func (r *rows) drain() {
	for row := r.read(); row != nil; row = r.read() {
		r.kept = append(r.kept, row)
	}
	if r.more {
		r.release(errors.New("another statement has come before the next result set was read"))
	}
}

// release frees the connection. It leaves a cancellation out of the unit's errors, which database/sql may report of
// rows that were closed before it. One that did interrupt the driver has closed the connection, and so fails the prepare.
func (r *rows) release(why error) {
	if r.source == nil {
		return
	}
	err := cmp.Or(r.source.Close(), r.source.Err())
	if !errors.Is(err, context.Canceled) {
		_ = r.session.branch.Note(err) // Next returns it
	}
	r.source, r.session.reading, r.more, r.failure = nil, nil, false, cmp.Or(err, why)
}

func (r *rows) Next(into []driver.Value) error {
	r.session.mu.Lock()
	defer r.session.mu.Unlock()
	var row []driver.Value
	if len(r.kept) > 0 {
		row, r.kept = r.kept[0], r.kept[1:]
	} else if row = r.read(); row == nil {
		return cmp.Or(r.failure, io.EOF)
	}
	copy(into, row)
	return nil
}

func (r *rows) Close() error {
	r.session.mu.Lock()
	defer r.session.mu.Unlock()
	r.release(nil)
	return r.failure
}

func (r *rows) HasNextResultSet() bool {
	r.session.mu.Lock()
	defer r.session.mu.Unlock()
	return r.more
}

func (r *rows) NextResultSet() error {
	r.session.mu.Lock()
	defer r.session.mu.Unlock()
	for left := true; left; {
		left = r.read() != nil
	}
	r.kept = nil
	if !r.more {
		return cmp.Or(r.failure, io.EOF)
	}
	r.more = false
	return r.describe()
}

func (r *rows) Columns() []string {
	names := make([]string, len(r.columns))
	for i, column := range r.columns {
		names[i] = column.Name()
	}
	return names
}

func (r *rows) ColumnTypeDatabaseTypeName(i int) string { return r.columns[i].DatabaseTypeName() }

func (r *rows) ColumnTypeScanType(i int) reflect.Type { return r.columns[i].ScanType() }

func (r *rows) ColumnTypeLength(i int) (length int64, ok bool) { return r.columns[i].Length() }

func (r *rows) ColumnTypeNullable(i int) (nullable, ok bool) { return r.columns[i].Nullable() }

func (r *rows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	return r.columns[i].DecimalSize()
}
