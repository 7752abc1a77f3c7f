package client_test

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/sql/xa"
)

// serverError words a code as a driver does: PostgreSQL's STATE, or MySQL's NUMBER/STATE.
func serverError(code string) error {
	if number, state, mysql := strings.Cut(code, "/"); mysql {
		return fmt.Errorf("Error %s (%s): no", number, state)
	}
	return postgresError(code)
}

type postgresError string

func (e postgresError) Error() string    { return "no: " + string(e) }
func (e postgresError) SQLState() string { return string(e) }

// The states of a fakeConn's transaction.
const (
	txNone      = "rolled back" // or never begun
	txActive    = "active"
	txFailed    = "failed" // PostgreSQL, after an error
	txEnded     = "ended"  // MySQL, after XA END
	txPrepared  = "prepared"
	txCommitted = "committed"
)

const ownLimits = "50, lock_wait_timeout = 86400"

// fakeConn is a client.Conn to a model of a database, for one transaction. The resource is named for its kind.
type fakeConn struct {
	kind                         api.Database
	identity, flaw, role, server string
	// borrowed is a role that the application has switched to.
	borrowed string
	readOnly bool
	// trouble, if set, stands between a statement and its effect.
	trouble func(ctx context.Context, statement string, apply func() error) error

	state, id, limits string
	statements        []string
	failed            string // the first statement that did
	broken            bool
	released, pooled  bool
	misuse            error
}

func newConn(kind api.Database) *fakeConn {
	return &fakeConn{kind: kind, identity: "db", role: "app", server: "s1", state: txNone, limits: ownLimits}
}

func (c *fakeConn) open() bool {
	return c.state == txActive || c.state == txFailed || c.state == txEnded
}

func (c *fakeConn) run(ctx context.Context, statement string, apply func() error) (err error) {
	c.statements = append(c.statements, statement)
	switch {
	case c.released:
		c.misuse = fmt.Errorf("%s came after the release", statement)
	case c.broken:
		err = io.ErrUnexpectedEOF
	case ctx.Err() != nil:
		err = ctx.Err()
	case c.trouble != nil:
		err = c.trouble(ctx, statement, apply)
	default:
		err = apply()
	}
	if err == nil {
		return nil
	}
	c.failed = cmp.Or(c.failed, statement)
	if state, _ := xa.ErrorCodes(err); state != "" && c.kind == api.Database_postgres && c.state == txActive {
		if c.state = txFailed; statement == "COMMIT" || strings.HasPrefix(statement, "PREPARE") {
			c.state = txNone
		}
	}
	return err
}

func (c *fakeConn) Exec(ctx context.Context, statement string) error {
	return c.run(ctx, statement, func() error { return c.apply(statement) })
}

func (c *fakeConn) apply(statement string) error {
	has := func(text string) bool { return strings.Contains(statement, text) }
	switch {
	case has("BEGIN"), has("XA START"):
		return c.move(statement, txActive, txNone)
	case has("XA END"):
		return c.move(statement, txEnded, txActive)
	case has("XA PREPARE"):
		return c.move(statement, txPrepared, txEnded)
	case has("ONE PHASE"):
		return c.move(statement, txCommitted, txEnded)
	case has("XA COMMIT"), has("COMMIT PREPARED"):
		return c.move(statement, txCommitted, txPrepared)
	case has("XA ROLLBACK"), has("ROLLBACK PREPARED"):
		return c.move(statement, txNone, txPrepared, txEnded)
	case has("ROLLBACK"), c.state != txActive && (has("PREPARE") || has("COMMIT")):
		if c.open() { // PostgreSQL reports no error either way
			c.state = txNone
		}
	case has("PREPARE"):
		return c.move(statement, txPrepared, txActive)
	case has("COMMIT"):
		return c.move(statement, txCommitted, txActive)
	case has("innodb_lock_wait_timeout = "):
		_, c.limits, _ = strings.Cut(statement, " = ")
	case has("SET LOCAL role TO DEFAULT"):
		c.borrowed = ""
	}
	return nil
}

func (c *fakeConn) move(statement, to string, from ...string) error {
	if !slices.Contains(from, c.state) {
		if c.open() {
			return serverError("1399/XAE07")
		}
		return serverError(map[api.Database]string{api.Database_postgres: "42704", api.Database_mysql: "1397/XAE04"}[c.kind])
	}
	if decides := to == txPrepared || to == txCommitted && c.state != txPrepared; decides && (c.failed != "" || c.limits != ownLimits) {
		c.misuse = fmt.Errorf("%s came with the lock waits at %s, after the failure of %q", statement, c.limits, c.failed)
	}
	if to == txPrepared {
		_, id, _ := strings.Cut(statement, "'")
		c.id = "'" + id
	}
	c.state = to
	return nil
}

func (c *fakeConn) QueryRow(ctx context.Context, query string, into ...any) error {
	return c.run(ctx, query, func() error {
		if c.state == txFailed {
			return serverError("25P02")
		}
		role := cmp.Or(c.borrowed, c.role)
		row := []string{c.identity, c.flaw, role, c.server, "1", "50 86400"}
		switch {
		case query == xa.MySQLPreparedQuery:
			row = []string{c.flaw, "position", "1"}
		case strings.Contains(query, "pg_locks"):
			row = []string{"0"}
		case strings.Contains(query, "decree.branch"):
			row = []string{role, map[bool]string{true: "open"}[c.state == txActive], fmt.Sprint(c.borrowed == "")[:1],
				map[bool]string{false: "77"}[c.readOnly], c.server + c.flaw, c.server, "position", "1", ""}
		}
		for i, column := range into {
			*column.(*string) = row[i]
		}
		return nil
	})
}

func (c *fakeConn) Release(reusable bool) {
	if c.released || reusable && (c.open() || c.broken || c.limits != ownLimits) {
		c.misuse = fmt.Errorf("it was released twice, or pooled while %s, broken (%t) or with the lock waits at %s", c.state, c.broken, c.limits)
	}
	if c.released, c.pooled = true, reusable; c.open() {
		c.state = txNone
	}
}

// check is for when the unit has ended.
func (c *fakeConn) check(states ...string) error {
	if c.misuse == nil && c.released == (len(c.statements) > 0) && slices.Contains(states, c.state) {
		return nil
	}
	return errors.Join(c.misuse, fmt.Errorf("the branch in %v is %s, want %q; released: %t; after %.40q", c.kind, c.state, states, c.released, c.statements))
}

// vote is what the nodes must hear of the branch, whose number is the SDK's choice.
func (c *fakeConn) vote(number uint64) *api.Branch {
	vote := &api.Branch{Resource: c.kind.String(), Identity: c.identity, Number: number, ReadOnly: c.readOnly, Certain: true, Server: c.server, Position: "position"}
	if c.kind == api.Database_postgres && !c.readOnly {
		vote.Xid = 77
	}
	return vote
}

// failOn has the statements that hold a text fail.
func (c *fakeConn) failOn(text string, err error) *fakeConn {
	c.trouble = func(_ context.Context, statement string, apply func() error) error {
		if strings.Contains(statement, text) {
			return err
		}
		return apply()
	}
	return c
}

type work = func(context.Context, *client.Unit) error

// updating runs a statement on each connection, as an adapter would, and drops every error.
func updating(conns ...*fakeConn) work {
	return func(ctx context.Context, u *client.Unit) error {
		for _, c := range conns {
			if b, err := u.Enlist(c.kind.String(), sql.LevelSerializable, func(context.Context) (client.Conn, error) { return c, nil }); err == nil {
				_ = b.Note(c.Exec(b.ContextFor(ctx, "UPDATE"), "UPDATE"))
			}
		}
		return nil
	}
}

// knowing has the nodes know both resources by an identity, and be able to finish what the role app prepares.
func (n *nodes) knowing(identity string) {
	n.on("GetResource", func(c *call) any {
		name := c.request.(*api.GetResourceRequest).GetName()
		return &api.Resource{Name: name, Database: api.Database(api.Database_value[name]), Identity: identity, Role: "nodes", Roles: []string{"app"}}
	})
}
