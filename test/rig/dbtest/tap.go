package dbtest

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/test/rig/clustertest"
)

// ErrInjected is the failure of a step under FailEach.
var ErrInjected = errors.New("the test fails this step")

// Tap is a pool whose statements a test can watch, fail and replace. It is for one goroutine.
// Its connections are not the driver's own, so code that needs those cannot use it.
type Tap struct {
	dburl.Database
	// Before, unless it is nil, may fail a step: a statement, or the end of its rows. The connection stays usable.
	Before func(step string) error
	// Instead has the query to run in place of any that contains its key.
	Instead map[string]string
}

// Tap returns another pool to the database, which lasts as long as the test.
func (db Database) Tap(t *testing.T) *Tap {
	t.Helper()
	beneath, err := dburl.Open(db.URL)
	clustertest.Must(t, err)
	tap := &Tap{Database: beneath}
	tap.DB = sql.OpenDB(tapConnector{beneath.DB, tap})
	t.Cleanup(func() { clustertest.Must(t, errors.Join(tap.Close(), beneath.Close())) })
	return tap
}

// FailEach runs work once for each of its steps, which then fails, as do its repeats. The work must return an
// error each time. A last run fails nothing, and must succeed; FailEach returns the steps of that.
func (tap *Tap) FailEach(t *testing.T, work func() error) (steps []string) {
	t.Helper()
	defer func() { tap.Before = nil }()
	for n := 0; ; n++ {
		steps = nil
		tap.Before = func(step string) error {
			if steps = append(steps, step); len(steps) > n && step == steps[n] {
				return ErrInjected
			}
			return nil
		}
		err := work()
		if len(steps) <= n {
			clustertest.Must(t, err)
			return steps
		}
		if err == nil {
			t.Errorf("it reports success, though this step failed: %.200s", steps[n])
		}
	}
}

func (tap *Tap) step(step string) error {
	if tap.Before == nil {
		return nil
	}
	return tap.Before(step)
}

type tapConnector struct {
	*sql.DB
	tap *Tap
}

func (c tapConnector) Connect(ctx context.Context) (driver.Conn, error) {
	held, err := c.Conn(ctx)
	if err != nil {
		return nil, err
	}
	conn := &tapConn{held: held, tap: c.tap}
	err = held.Raw(func(own any) error { conn.driverConn = own.(driverConn); return nil })
	return conn, err
}

// driverConn is what both drivers' connections can do.
type driverConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.SessionResetter
}

type tapConn struct {
	driverConn
	// held keeps the pool beneath from using the connection.
	held *sql.Conn
	tap  *Tap
}

func (c *tapConn) Close() error {
	_ = c.held.Raw(func(any) error { return driver.ErrBadConn }) // that closes it
	return nil
}

func (c *tapConn) ExecContext(ctx context.Context, statement string, args []driver.NamedValue) (driver.Result, error) {
	if err := c.tap.step(statement); err != nil {
		return nil, err
	}
	return c.driverConn.ExecContext(ctx, statement, args)
}

func (c *tapConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if err := c.tap.step(query); err != nil {
		return nil, err
	}
	run := query
	for part, other := range c.tap.Instead {
		if strings.Contains(query, part) {
			run = other
		}
	}
	rows, err := c.driverConn.QueryContext(ctx, run, args)
	if err != nil {
		return nil, err
	}
	return tapRows{rows.(driver.RowsColumnTypeDatabaseTypeName), c.tap, query}, nil
}

func (c *tapConn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	if err := c.tap.step("BEGIN"); err != nil {
		return nil, err
	}
	tx, err := c.driverConn.BeginTx(ctx, options)
	return tapTx{tx, c.tap}, err
}

type tapTx struct {
	driver.Tx
	tap *Tap
}

func (tx tapTx) Commit() error {
	if err := tx.tap.step("COMMIT"); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Tx.Commit()
}

type tapRows struct {
	driver.RowsColumnTypeDatabaseTypeName
	tap   *Tap
	query string
}

func (r tapRows) Next(row []driver.Value) error {
	err := r.RowsColumnTypeDatabaseTypeName.Next(row)
	if errors.Is(err, io.EOF) {
		if err := r.tap.step("the end of " + r.query); err != nil {
			return err
		}
	}
	return err
}
