package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/internal/input/script"
	"github.com/decree/decree/internal/sql/dburl"
)

// openDatabases opens those of --db, which have to cover the statements.
func openDatabases(urls []string, s script.Script) (dburl.Databases, error) {
	databases, err := dburl.OpenAll(urls)
	if err != nil {
		return nil, usageError{fmt.Errorf("--db: %w", err)}
	}
	for _, statement := range s.Statements {
		if _, given := databases[statement.Resource]; !given {
			_ = databases.Close() // none has connected
			return nil, usageError{fmt.Errorf("%s: no --db %.30s=URL is given", s.Place(statement.Position), statement.Resource)}
		}
	}
	return databases, nil
}

// commitSQL runs a script's statements in order, and commits them with its other operations.
func commitSQL(ctx context.Context, c *client.Client, name string, ownName bool, s script.Script, urls []string, timeout time.Duration) (client.Result, error) {
	databases, err := openDatabases(urls, s)
	if err != nil {
		return client.Result{}, err
	}
	defer databases.Close()
	// The rest of the time is for logging that a transaction which failed will not be tried again.
	trying, cancel := context.WithTimeout(ctx, timeout-min(timeout/10, time.Second))
	defer cancel()
	failed, deadline := 0, time.Now().Add(timeout)
	result, err := c.AtomicWith(trying, client.AtomicOptions{Name: name, Body: s.Body()}, func(ctx context.Context, unit *client.Unit) error {
		unit.Apply(s.Ops...)
		open := map[string]*sqlbranch.Tx{}
		for _, statement := range s.Statements {
			if err := execute(ctx, unit, open, databases[statement.Resource], statement); err != nil {
				failed = statement.Position
				return err
			}
		}
		return nil
	})
	// Nobody else has a name that was made up here, so nothing is lost by using it up.
	if ownName && errors.Is(err, client.ErrUnknown) {
		ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
		defer cancel()
		if final, finalErr := c.GiveUp(ctx, name, result.Reason); finalErr == nil || errors.Is(finalErr, client.ErrAborted) {
			if finalErr != nil && !final.Replayed {
				final.Cause = result.Cause // which says more than "refused"
			}
			result, err = final, finalErr
		}
	}
	if result = renumber(result, s); failed != 0 && !result.Replayed {
		result.Operation, result.Reason = failed, fmt.Sprintf("operation %d: %s", failed, result.Reason)
	}
	return result, err
}

func execute(ctx context.Context, unit *client.Unit, open map[string]*sqlbranch.Tx, db dburl.Database, statement script.Statement) error {
	if open[statement.Resource] == nil {
		tx, err := sqlbranch.Begin(unit, statement.Resource, db.DB)
		if err != nil {
			return err
		}
		open[statement.Resource] = tx
	}
	tx := open[statement.Resource]
	if db.Kind == api.Database_postgres {
		// PostgreSQL would run "UPDATE ...; COMMIT" as two statements, but will not prepare it.
		prepared, err := tx.PrepareContext(ctx, statement.Text)
		if err != nil {
			return err
		}
		defer prepared.Close()
	}
	if statement.Rows != nil {
		return tx.ExecRows(ctx, *statement.Rows, statement.Text)
	}
	_, err := tx.ExecContext(ctx, statement.Text)
	return err
}

// renumber counts the statements too, of which the cluster knows nothing.
func renumber(result client.Result, s script.Script) client.Result {
	if n := result.Operation; n > 0 && n <= len(s.Ops) {
		result.Operation = s.Positions[n-1]
		result.Reason = strings.Replace(result.Reason, fmt.Sprintf("operation %d ", n), fmt.Sprintf("operation %d ", result.Operation), 1)
	}
	position := func(operation int) int {
		if operation > len(s.Positions) {
			return operation // a replay of a function, which had operations of its own
		}
		return s.Positions[operation-1]
	}
	for i, read := range result.Reads {
		result.Reads[i].Operation = position(read.Operation)
	}
	for i, page := range result.Pages {
		result.Pages[i].Operation = position(page.Operation)
	}
	return result
}
