package remote

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/decree/decree/client"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/internal/sql/dburl"
)

// Statement is SQL that must affect one row.
type Statement struct{ Resource, Text string }

// An error crosses to the caller as text, which starts with this if nothing can have committed.
const notCommitted = "not committed: "

// Atomic has the process commit a request's statements and changes, in one round.
// Its error is client.ErrUnknown unless the request is known to have failed.
func (p *Process) Atomic(ctx context.Context, request Request) error {
	return outcomeOf(p.call(ctx, "Atomic", request))
}

// Spanning is Atomic by way of Begin, a Join for each participant, and Commit.
func (p *Process) Spanning(ctx context.Context, request Request) error {
	return outcomeOf(p.call(ctx, "Spanning", request))
}

func outcomeOf(_ string, err error) error {
	if err != nil && !strings.HasPrefix(err.Error(), notCommitted) {
		return fmt.Errorf("%w: %w", client.ErrUnknown, err)
	}
	return err
}

func worded(err error) error {
	if err != nil && !errors.Is(err, client.ErrUnknown) {
		return errors.New(notCommitted + err.Error())
	}
	return err
}

func (s *server) work(databases []string, statements []Statement, changes []Change) func(context.Context, *client.Unit) error {
	return func(ctx context.Context, unit *client.Unit) (err error) {
		unit.Apply(Ops(changes...)...)
		var tx *sqlbranch.Tx
		for i, statement := range statements {
			if err == nil && (i == 0 || statement.Resource != statements[i-1].Resource) {
				var db *sql.DB
				if db, err = s.database(databases, statement.Resource); err == nil {
					tx, err = sqlbranch.Begin(unit, statement.Resource, db)
				}
			}
			if err == nil {
				err = tx.ExecRows(ctx, 1, statement.Text)
			}
		}
		return err
	}
}

// idleConnections is one for each worker of a usual run.
const idleConnections = 16

// database opens all of the first request's databases, and returns one.
func (s *server) database(all []string, name string) (*sql.DB, error) {
	s.opening.Do(func() {
		s.databases, s.unopened = dburl.OpenAll(all)
		for _, db := range s.databases {
			db.SetMaxIdleConns(idleConnections)
		}
	})
	return s.databases[name].DB, s.unopened
}

func (s *server) Atomic(request Request, _ *string) error {
	ctx, cancel := context.WithTimeout(context.Background(), request.Timeout)
	defer cancel()
	_, err := s.client.AtomicWith(ctx, client.AtomicOptions{Name: request.Name}, s.work(request.Databases, request.Statements, request.Changes))
	return worded(err)
}

func (s *server) Spanning(request Request, _ *string) error {
	ctx, cancel := context.WithTimeout(context.Background(), request.Timeout)
	defer cancel()
	transaction, err := s.client.Begin(ctx, client.BeginOptions{Name: request.Name})
	if err != nil {
		return worded(err)
	}
	// After a Join that fails, Commit aborts.
	for rest := request.Statements; len(rest) > 0 && err == nil; {
		own := 1
		for own < len(rest) && rest[own].Resource == rest[0].Resource {
			own++
		}
		_, err = transaction.Join(ctx, s.work(request.Databases, rest[:own], nil))
		rest = rest[own:]
	}
	if len(request.Changes) > 0 && err == nil {
		_, _ = transaction.Prepare(ctx, Ops(request.Changes...)...)
	}
	_, err = transaction.Commit(ctx)
	return worded(err)
}
