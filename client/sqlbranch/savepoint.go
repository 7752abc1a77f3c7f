package sqlbranch

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
)

// wholeBranch marks the context of the one *sql.Tx that is no savepoint.
type wholeBranch struct{}

func (h *handle) Begin() (driver.Tx, error) {
	return h.BeginTx(context.Background(), driver.TxOptions{})
}

func (h *handle) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	if ctx.Value(wholeBranch{}) != nil {
		return whole{h.session}, nil
	}
	if level := sql.IsolationLevel(options.Isolation); level > h.level {
		return nil, fmt.Errorf("a transaction within a branch cannot raise its isolation to %v; pass that to sqlbranch.BeginAt", level)
	}
	p := &savepoint{owner: h}
	return p, h.run(ctx, h, "SAVEPOINT", func(ctx context.Context) error {
		h.count++
		p.name = fmt.Sprint("decree_", h.count)
		_, err := h.conn.ExecContext(ctx, "SAVEPOINT "+p.name)
		if err == nil {
			h.savepoints = append(h.savepoints, p)
		}
		return err
	})
}

type whole struct{ *session }

func (whole) Commit() error { return nil }

func (w whole) Rollback() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.ended {
		w.branch.Doom("the function has rolled its transaction back")
	}
	return nil
}

// savepoint is a transaction within the branch.
type savepoint struct {
	owner *handle
	name  string
	// shared means that a statement from outside it has run since it began.
	shared bool
}

func (p *savepoint) Commit() error { return p.finish(true) }

func (p *savepoint) Rollback() error { return p.finish(false) }

func (p *savepoint) finish(commit bool) error {
	s := p.owner.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return errEnded
	}
	last := s.savepoints[len(s.savepoints)-1] == p
	s.savepoints = slices.DeleteFunc(s.savepoints, func(open *savepoint) bool { return open == p })
	exec := func(verb, shown string) error {
		return s.runLocked(context.Background(), shown, func(ctx context.Context) error {
			_, err := s.conn.ExecContext(ctx, verb+p.name)
			return err
		})
	}
	switch {
	case commit && !last:
		return nil // a release would take the later ones with it
	case commit:
		return exec("RELEASE SAVEPOINT ", "")
	case p.shared:
		// On a pool they would stand. Here they are lost, and nobody who ran them would know.
		const reason = "a rollback within the branch has to undo statements from outside its transaction"
		s.branch.Doom(reason)
		return errors.New(reason)
	default:
		const rollBack = "ROLLBACK TO SAVEPOINT "
		return exec(rollBack, rollBack+p.name)
	}
}
