package client

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/xa"
)

// Conn is a database connection that a branch has to itself. Implement it to
// use a driver that packages pgxbranch and sqlbranch do not cover.
type Conn interface {
	// Exec runs a statement that has no parameters.
	Exec(ctx context.Context, statement string) error
	// QueryRow runs a query that has no parameters, and scans its one row into pointers to strings.
	QueryRow(ctx context.Context, query string, into ...any) error
	// Release gives the connection back to its pool, or else closes it.
	Release(reusable bool)
}

// Enlist starts a branch on a connection to a resource. If it fails, the unit aborts.
func (u *Unit) Enlist(name string, level sql.IsolationLevel, connect func(context.Context) (Conn, error)) (*Branch, error) {
	if u == nil {
		return nil, invalid(errors.New("there is no unit; is the handler behind Client.Middleware?"))
	}
	b := &Branch{unit: u, id: xa.ID{Cluster: u.cluster, Attempt: u.attempt, Resource: name, Number: rand.Uint64()}}
	f := b.open(level, connect)
	u.mu.Lock()
	if b.conn != nil {
		u.branches = append(u.branches, b)
	}
	u.mu.Unlock()
	if f != nil {
		u.fail(f)
		return nil, &kindError{f.reason, []error{f.err}}
	}
	return b, nil
}

func (b *Branch) open(level sql.IsolationLevel, connect func(context.Context) (Conn, error)) *failure {
	u, name := b.unit, b.id.Resource
	resource, f := u.resource(name, false)
	if f != nil {
		return f
	}
	conn, err := connect(u.ctx)
	if err != nil {
		return newFailure(api.Cause_unavailable, err, fmt.Sprintf("cannot connect to %s: %v", name, err))
	}
	b.conn, b.resource, b.database = conn, resource, resource.GetDatabase()
	b.vote = &api.Branch{Resource: name, Number: b.id.Number, Certain: true}
	// PostgreSQL's identity is checked with the other things that must hold at the prepare.
	if b.database == api.Database_mysql {
		if f := b.identify(); f != nil {
			return f
		}
		if err := b.limitLockWait(u.ctx, ""); err != nil {
			return b.misconnected(err)
		}
	}
	b.state = active
	for _, statement := range b.beginning(level) {
		if err := conn.Exec(u.ctx, statement); err != nil {
			return b.misconnected(err)
		}
	}
	return nil
}

// identify has to pass before the prepare, since the cluster would never find a branch in another database.
func (b *Branch) identify() *failure {
	var identity, flaw, role, replicated, timeouts string
	query, into := xa.ServerQuery(b.database), []any{&identity, &flaw, &role, &b.vote.Server, &replicated}
	if b.database == api.Database_mysql {
		query, into = xa.MySQLSessionQuery, append(into, &timeouts)
	}
	if err := b.conn.QueryRow(b.unit.ctx, query, into...); err != nil {
		return b.misconnected(err)
	}
	b.lockWait = parseLockWait(timeouts)
	b.replicated = replicated == "1"
	return b.admit(identity+flaw, role)
}

func (b *Branch) admit(identity, role string) (f *failure) {
	b.vote.Identity = identity
	err := xa.Admit(b.resource, identity, role)
	if _, flawed := errors.AsType[xa.Flaw](err); err != nil && !flawed {
		if b.resource, f = b.unit.resource(b.id.Resource, true); f != nil {
			return f
		}
		err = xa.Admit(b.resource, identity, role)
	}
	switch flaw, _ := errors.AsType[xa.Flaw](err); {
	case err == nil:
		return nil
	case flaw.NotPrimary():
		return newFailure(api.Cause_unavailable, err, err.Error())
	default:
		return newFailure(api.Cause_wrong_resource, err, err.Error())
	}
}

// misconnected words a failure of Decree's own first statements.
func (b *Branch) misconnected(err error) *failure {
	f := b.unit.diagnose(b.id.Resource, err)
	if f.cause == api.Cause_refused || errors.Is(err, sql.ErrNoRows) {
		return newFailure(api.Cause_wrong_resource, err, fmt.Sprintf(
			"the connection is to another database than the nodes know as %s, or cannot start a branch there: %v", b.id.Resource, err))
	}
	return f
}

func (b *Branch) beginning(level sql.IsolationLevel) []string {
	isolation := ""
	if level != sql.LevelDefault {
		isolation = " ISOLATION LEVEL " + strings.ToUpper(level.String())
	}
	switch {
	case b.database == api.Database_postgres:
		// The setting ends with the transaction, and so tells at the prepare that it is still this one.
		return []string{b.id.Begin(b.database) + isolation + "; SET LOCAL decree.branch = 'open'"}
	case isolation != "":
		return []string{"SET TRANSACTION" + isolation, b.id.Begin(b.database)}
	default:
		return []string{b.id.Begin(b.database)}
	}
}

// resource asks the cluster about a name once, or again if fresh is set.
func (u *Unit) resource(name string, fresh bool) (*api.Resource, *failure) {
	known, _ := u.client.resources.Load(name)
	if resource, ok := known.(*api.Resource); ok && !fresh {
		return resource, nil
	}
	if err := xa.CheckResourceName(name); err != nil {
		return nil, newFailure(api.Cause_wrong_resource, err, err.Error())
	}
	resource, err := ask(u.ctx, u.client, api.DecreeClient.GetResource, &api.GetResourceRequest{Name: name})
	if errors.Is(err, ErrNotFound) {
		return nil, newFailure(api.Cause_wrong_resource, ErrWrongResource, err.Error())
	} else if err != nil {
		return nil, newFailure(api.Cause_unavailable, cmp.Or(u.ctx.Err(), err), err.Error())
	}
	u.client.resources.Store(name, resource)
	return resource, nil
}
