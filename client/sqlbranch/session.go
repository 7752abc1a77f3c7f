package sqlbranch

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync"

	"github.com/decree/decree/client"
)

var errEnded = errors.New("the branch has ended with its unit's function")

// session is a driver.Connector over a branch's one connection. Only a driver can make
// a *sql.Tx, and only a driver sees every error, also those that Row.Scan and Stmt report.
type session struct {
	branch *client.Branch
	conn   *sql.Conn
	driver driver.Driver
	level  sql.IsolationLevel

	mu         sync.Mutex
	ended      bool
	reading    *rows // the result that the connection is busy with
	statements map[*sql.Stmt]struct{}
	savepoints []*savepoint // those that are open
	count      int          // of all savepoints
}

func (s *session) Connect(context.Context) (driver.Conn, error) { return &handle{s}, nil }

func (s *session) Driver() driver.Driver { return s.driver }

// run gives a statement the connection, for one of the session's handles.
func (s *session) run(ctx context.Context, from *handle, query string, statement func(context.Context) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return errEnded
	}
	for _, open := range s.savepoints {
		open.shared = open.shared || open.owner != from
	}
	return s.runLocked(ctx, query, statement)
}

func (s *session) runLocked(ctx context.Context, query string, statement func(context.Context) error) error {
	s.free()
	return s.branch.NoteFor(query, statement(s.branch.ContextFor(ctx, query)))
}

// free reads the rest of an open result into memory. Code that was written for a pool may run a statement within a loop over rows.
func (s *session) free() {
	if s.reading != nil {
		s.reading.drain()
	}
}

// end leaves the connection ready for the prepare. Nothing reaches it through the session afterwards.
func (s *session) end() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended = true; s.reading != nil {
		s.reading.release(errEnded)
	}
	if len(s.savepoints) > 0 {
		s.branch.Doom("a transaction that was begun within the branch has neither committed nor rolled back")
	}
	for statement := range s.statements {
		err = errors.Join(err, statement.Close())
	}
	clear(s.statements)
	return err
}

// handle is what database/sql takes for a connection.
type handle struct{ *session }

// CheckNamedValue leaves the arguments to the real driver.
func (*handle) CheckNamedValue(*driver.NamedValue) error { return nil }

func argumentsOf(values []driver.NamedValue) []any {
	args := make([]any, len(values))
	for i, value := range values {
		if args[i] = value.Value; value.Name != "" {
			args[i] = sql.Named(value.Name, value.Value)
		}
	}
	return args
}

func (h *handle) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (result driver.Result, err error) {
	err = h.run(ctx, h, query, func(ctx context.Context) (err error) {
		result, err = h.conn.ExecContext(ctx, query, argumentsOf(args)...)
		return err
	})
	return result, err
}

func (h *handle) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return h.query(ctx, query, func(ctx context.Context) (*sql.Rows, error) {
		return h.conn.QueryContext(ctx, query, argumentsOf(args)...)
	})
}

func (h *handle) query(ctx context.Context, query string, start func(context.Context) (*sql.Rows, error)) (driver.Rows, error) {
	r := &rows{session: h.session}
	return r, h.run(ctx, h, query, func(ctx context.Context) (err error) {
		if r.source, err = start(ctx); err != nil {
			return err
		}
		h.reading = r
		return r.describe()
	})
}

func (h *handle) Prepare(query string) (driver.Stmt, error) {
	return h.PrepareContext(context.Background(), query)
}

func (h *handle) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	s := &statement{handle: h, text: query}
	// The text is for when it runs. To prepare a rollback to a savepoint undoes nothing.
	return s, h.run(ctx, h, "", func(ctx context.Context) (err error) {
		if s.prepared, err = h.conn.PrepareContext(ctx, query); err == nil {
			h.statements[s.prepared] = struct{}{}
		}
		return err
	})
}

func (*handle) Close() error { return nil }

type statement struct {
	*handle
	text     string
	prepared *sql.Stmt
}

func (*statement) NumInput() int { return -1 }

func (s *statement) ExecContext(ctx context.Context, args []driver.NamedValue) (result driver.Result, err error) {
	err = s.run(ctx, s.handle, s.text, func(ctx context.Context) (err error) {
		result, err = s.prepared.ExecContext(ctx, argumentsOf(args)...)
		return err
	})
	return result, err
}

func (s *statement) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.query(ctx, s.text, func(ctx context.Context) (*sql.Rows, error) {
		return s.prepared.QueryContext(ctx, argumentsOf(args)...)
	})
}

// Exec and Query are never called, since the statement has their forms with a context.
func (*statement) Exec([]driver.Value) (driver.Result, error) { return nil, errors.ErrUnsupported }
func (*statement) Query([]driver.Value) (driver.Rows, error)  { return nil, errors.ErrUnsupported }

func (s *statement) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, open := s.statements[s.prepared]; !open {
		return nil
	}
	s.free()
	delete(s.statements, s.prepared)
	return s.prepared.Close()
}
