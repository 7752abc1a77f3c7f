package database

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/internal/wire"
)

const (
	// connectionLife is how long a node may stay with a server that its address has left, if that still takes writes.
	connectionLife = 2 * time.Second
	// redialPause keeps a database that is down from being dialled for every task.
	redialPause = 200 * time.Millisecond
)

// Pool lends connections to the server that takes a resource's writes.
type Pool struct {
	name        string
	db          dburl.Database
	dialect     Dialect
	size        int
	lastFailure atomic.Pointer[failure]
}

type failure struct {
	err error
	at  time.Time
}

func newPool(name string, db dburl.Database, dialect Dialect, size int) *Pool {
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	db.SetConnMaxLifetime(connectionLife)
	return &Pool{name: name, db: db, dialect: dialect, size: size}
}

// Kind is that of the database.
func (p *Pool) Kind() api.Database { return p.db.Kind }

// Close closes the connections.
func (p *Pool) Close() error { return p.db.Close() }

// Conn is a connection, and what it has just said of itself.
type Conn struct {
	*sql.Conn
	pool             *Pool
	identity, server string
	flaw             xa.Flaw
}

// Conn returns a connection to the database with that identity, on a server that
// takes writes. That is the primary, which may be nil, or one fit to follow it.
func (p *Pool) Conn(ctx context.Context, identity string, primary *wire.Primary) (*Conn, error) {
	if last := p.lastFailure.Load(); last != nil && time.Since(last.at) < redialPause {
		return nil, last.err
	}
	conn, err := p.find(ctx, identity, primary.GetServer())
	if err != nil && ctx.Err() == nil {
		p.lastFailure.Store(&failure{err, time.Now()})
	}
	return conn, err
}

func (p *Pool) find(ctx context.Context, identity, primary string) (*Conn, error) {
	for fresh := false; ; fresh = true {
		raw, err := p.db.Conn(ctx)
		if err != nil {
			return nil, err
		}
		conn, err := p.inspect(ctx, raw)
		if err == nil {
			err = conn.check(identity)
		}
		moved := primary != "" && conn.server != primary
		if err == nil && moved && fresh {
			_, err = p.dialect.Follow(ctx, raw, conn.server, primary)
		}
		if err == nil && (fresh || !moved) {
			return conn, nil
		}
		// An open connection may lead to where the address used to. Only a new one
		// tells where it leads now, or two servers would take turns as the primary.
		conn.Discard()
		if fresh || ctx.Err() != nil {
			p.db.NextHost()
			return nil, cmp.Or(err, ctx.Err())
		}
	}
}

func (p *Pool) inspect(ctx context.Context, raw *sql.Conn) (*Conn, error) {
	conn := &Conn{Conn: raw, pool: p}
	return conn, raw.QueryRowContext(ctx, xa.ServerQuery(p.db.Kind)).Scan(&conn.identity, &conn.flaw, new(string), &conn.server, new(string))
}

func (c *Conn) check(identity string) error {
	if c.identity != identity {
		return fmt.Errorf("the node's URL leads to the database %s, but the cluster knows %s as %s", c.identity, c.pool.name, identity)
	}
	if c.flaw.NotPrimary() {
		return c.flaw
	}
	return nil
}

// Server is the id of the server that the connection leads to.
func (c *Conn) Server() string { return c.server }

// Discard closes the connection, and those that wait in its pool.
func (c *Conn) Discard() {
	_ = c.Raw(func(any) error { return driver.ErrBadConn }) // the one way to keep it out of the pool
	c.pool.db.SetMaxIdleConns(0)
	c.pool.db.SetMaxIdleConns(c.pool.size)
}

// Heartbeat returns once all that the connection has seen would outlast a crash,
// and a fail-over to a replica that the database's settings wait for.
func (c *Conn) Heartbeat(ctx context.Context) (uint64, error) {
	if c.flaw.Volatile() {
		return 0, c.flaw
	}
	heartbeat, err := c.pool.dialect.Heartbeat(ctx, c.Conn)
	if err != nil && ctx.Err() != nil {
		c.pool.db.NextHost() // a primary whose standby is silent may have been replaced by it
		return 0, ErrUnacknowledged
	}
	const cancelled, killed = "57014", "70100" // a cancel that was meant for the wait may strike the statement before or after
	if state, _ := xa.ErrorCodes(err); state == cancelled || state == killed {
		return 0, fmt.Errorf("%w: %w", ErrUnacknowledged, err)
	}
	return heartbeat, err
}

// ErrUnacknowledged means that a heartbeat has failed for want of a replica's answer.
var ErrUnacknowledged = errors.New("a write was not acknowledged in time; a synchronous standby may be out of reach")
