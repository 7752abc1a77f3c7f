package database

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/internal/pace"
)

// Pooler is a Dialect whose database may stand behind a pooler, such as PgBouncer.
type Pooler interface {
	// Pooled reports whether the connection leads through one.
	Pooled(context.Context, *sql.Conn) (bool, error)
	// Pin opens a transaction, or replaces the open one, so that the pooler leaves the connection
	// its server connection. All of Dialect works on it. A holder other than 0 marks it as a reserve.
	Pin(ctx context.Context, conn *sql.Conn, holder uint32) error
	// Crowd looks at the pooler's other server connections.
	Crowd(context.Context, *sql.Conn) (Crowd, error)
}

// Crowd is what a pooler's other server connections do.
type Crowd struct {
	// Reserves is how many other nodes hold one.
	Reserves int
	// Busy means that a transaction is open or prepared, and Blocked that one waits for a lock.
	Busy, Blocked bool
}

const (
	// reserveTick is how often a reserve is exchanged, or else shown to be alive.
	reserveTick = 250 * time.Millisecond
	// reserveTimeout bounds a use of the reserve. A statement that is cut short takes its connection with it.
	reserveTimeout = 3 * time.Second
	// poolerPoll is how soon a node notices a new pooler, or more room in one.
	poolerPoll = 10 * time.Second
)

// patience is how long a reserve is kept while the pooler gives no other connection: if nobody
// else has one, and if some are at work. While one of those is blocked, it is kept without limit.
type patience struct{ idle, busy time.Duration }

var (
	// A new reserve may have taken the last of a small pool. It gives way before the older ones do.
	onTrial = patience{reserveTick, 2 * time.Second}
	settled = patience{2 * time.Second, 10 * time.Second}
)

// reserve keeps one of a pooler's server connections for this node.
//
// Sessions that wait for a prepared branch's locks can take all the others. Nobody could then
// finish that branch, not even its application, which gave its connection back at the prepare.
//
// The reserve is exchanged several times a second, and the old one is let go only when the new one
// is there. So it follows the pooler to another server, and a new one that does not come shows that
// the pool is full: tasks then run on the old. If nobody else is at work either, the pool is paused
// or holds nothing but reserves, and the node lets go.
type reserve struct {
	pooler Pooler
	open   func() *sql.DB
	db     *sql.DB // while run runs
	holder uint32

	turn     chan struct{} // a lock on conn, which a context can stop waiting for
	conn     *sql.Conn
	admitted atomic.Bool // conn is there, and left the pool enough room
	waiting  atomic.Pointer[time.Time]
}

// newReserve returns nil for a kind of database that has no poolers.
func newReserve(dialect Dialect, open func() *sql.DB) *reserve {
	pooler, ok := dialect.(Pooler)
	if !ok {
		return nil
	}
	return &reserve{pooler: pooler, open: open, holder: rand.Uint32() | 1, turn: make(chan struct{}, 1)}
}

func (r *reserve) run(ctx context.Context) {
	if r == nil {
		return
	}
	r.db = r.open()
	defer r.db.Close()
	r.db.SetConnMaxLifetime(connectionLife)
	for pause := time.Duration(0); pace.Pause(ctx, pause); {
		pooled, err := r.pooled(ctx)
		if pause = 2 * reserveTick; pooled {
			r.keep(ctx)
		} else if err == nil {
			pause = poolerPoll
		}
	}
}

func (r *reserve) pooled(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, reserveTimeout)
	defer cancel()
	conn, err := r.db.Conn(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	return r.pooler.Pooled(ctx, conn)
}

// keep holds a reserve whenever it can, until the context ends or the pooler is gone.
func (r *reserve) keep(ctx context.Context) {
	next := r.request(ctx, r.holder)
	for refusals := 0; r.exchange(<-next); {
		if r.admit(ctx) {
			refusals, next = 0, r.renew(ctx)
			r.exchange(nil)
			continue
		}
		r.exchange(nil)
		// Nodes that start together may all fail for each other's sake, so the first tries come soon.
		const quickTries = 3
		pause := rand.N(4 * reserveTick)
		if refusals++; refusals >= quickTries {
			pause += poolerPoll
		}
		pace.Pause(ctx, pause)
		next = r.request(ctx, r.holder)
	}
}

// renew exchanges the reserve until no new one comes. It returns the request for that, which keeps
// its place in the pooler's queue, ahead of the clients that come during a pause.
func (r *reserve) renew(ctx context.Context) <-chan *sql.Conn {
	r.admitted.Store(true)
	defer r.admitted.Store(false)
	for {
		pace.Pause(ctx, reserveTick)
		next := r.request(ctx, r.holder)
		conn := r.await(next, settled)
		if conn == nil {
			return next
		}
		r.exchange(conn)
	}
}

// admit reports whether the pool has room beside a new reserve. Two, so that one outlives a node, need
// only leave a connection over. Further ones have to leave half of the pool.
func (r *reserve) admit(ctx context.Context) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	crowd, err := r.look()
	room := 1
	if crowd.Reserves >= 2 {
		room = crowd.Reserves + 1
	}
	for ; err == nil && room > 0; room-- {
		spare := r.await(r.request(ctx, 0), onTrial)
		if spare == nil {
			return false
		}
		defer release(spare)
	}
	return err == nil
}

// await waits for a requested connection for as long as the reserve is worth keeping meanwhile. It may return nil.
func (r *reserve) await(next <-chan *sql.Conn, p patience) *sql.Conn {
	since := time.Now()
	r.waiting.Store(&since)
	defer r.waiting.Store(nil)
	// Between two transactions a full pool may look idle, so one look proves nothing.
	for lastBusy, lastBlocked := since, since; time.Since(lastBusy) < p.idle && time.Since(lastBlocked) < p.busy; {
		select {
		case conn := <-next:
			return conn
		case <-time.After(reserveTick):
		}
		switch crowd, err := r.look(); {
		case err != nil:
			return nil
		case crowd.Blocked:
			lastBusy, lastBlocked = time.Now(), time.Now()
		case crowd.Busy:
			lastBusy = time.Now()
		}
	}
	return nil
}

// look also keeps time-outs for idle transactions off the reserve.
func (r *reserve) look() (Crowd, error) {
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	ctx, cancel := context.WithTimeout(context.Background(), reserveTimeout)
	defer cancel()
	if err := r.pooler.Pin(ctx, r.conn, r.holder); err != nil {
		return Crowd{}, err
	}
	return r.pooler.Crowd(ctx, r.conn)
}

// exchange makes conn the reserve, and reports whether there is one now.
func (r *reserve) exchange(conn *sql.Conn) bool {
	r.turn <- struct{}{}
	old := r.conn
	r.conn = conn
	<-r.turn
	if old != nil {
		release(old)
	}
	return conn != nil
}

func release(conn *sql.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), taskTimeout)
	defer cancel()
	if _, err := conn.ExecContext(ctx, "ROLLBACK"); err != nil {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // keeps it out of the pool
	}
	_ = conn.Close() // it only goes back to the pool
}

var errNotPooled = errors.New("no pooler stands before the database")

// request asks for a pinned connection until it has one. The channel gives nil if the context has
// ended, or the address no longer leads to a pooler.
//
// The first try waits in the pooler's queue for as long as that takes. Brief ones beside
// it find out if it has failed, or waits at a pooler that the address has left.
func (r *reserve) request(ctx context.Context, holder uint32) <-chan *sql.Conn {
	ctx, cancel := context.WithCancel(ctx)
	result := make(chan *sql.Conn)
	// over hands the first result on, and ends the other tries.
	over := func(conn *sql.Conn, err error) bool {
		if err == nil {
			select {
			case result <- conn:
			case <-ctx.Done():
				release(conn)
			}
		}
		return err == nil || errors.Is(err, errNotPooled)
	}
	go func() {
		defer close(result)
		var tries sync.WaitGroup
		defer tries.Wait()
		defer cancel()
		failed := make(chan struct{})
		tries.Go(func() {
			if over(r.take(ctx, holder)) {
				cancel()
			}
			close(failed)
		})
		select {
		case <-failed:
		case <-time.After(connectionLife):
		}
		for pace.Pause(ctx, reserveTick) {
			brief, stop := context.WithTimeout(ctx, connectionLife)
			conn, err := r.take(brief, holder)
			if stop(); over(conn, err) {
				return
			}
		}
	}()
	return result
}

func (r *reserve) take(ctx context.Context, holder uint32) (*sql.Conn, error) {
	conn, err := r.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	pooled := false
	if err = r.pooler.Pin(ctx, conn, holder); err == nil {
		pooled, err = r.pooler.Pooled(ctx, conn)
	}
	if !pooled {
		release(conn)
		return nil, cmp.Or(err, errNotPooled)
	}
	return conn, nil
}
