package remote

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/client"
)

// Local has the process run a request's statements in a plain transaction of one
// database. Its error is client.ErrUnknown unless that is known to have failed.
func (p *Process) Local(ctx context.Context, request Request) error {
	return outcomeOf(p.call(ctx, "Local", request))
}

func (s *server) Local(request Request, _ *string) error {
	ctx, cancel := context.WithTimeout(context.Background(), request.Timeout)
	defer cancel()
	db, err := s.database(request.Databases, request.Statements[0].Resource)
	if err != nil {
		return worded(err)
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return worded(err)
	}
	defer func() { _ = tx.Rollback() }() // it fails only if the transaction has ended
	for _, statement := range request.Statements {
		if _, err := tx.ExecContext(ctx, statement.Text); err != nil {
			return worded(err)
		}
	}
	if time.Sleep(request.Linger); request.RollBack {
		return worded(errors.New("the application rolled back"))
	}
	if err := tx.Commit(); err != nil {
		return fmt.Errorf("%w: %w", client.ErrUnknown, err)
	}
	return nil
}
