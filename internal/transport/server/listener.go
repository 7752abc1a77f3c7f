package server

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/transport/budget"
)

// Limits on callers, which keep a few slow or careless ones from using a node up.
const (
	// DefaultConnections is for each port.
	DefaultConnections = 4096
	// maxStreams of one gRPC connection are more than the calls that a node admits, so that the rest are refused, not queued.
	maxStreams     = 1 << 13
	maxHeaderBytes = 16 << 10
	// HeaderTimeout covers a handshake, and a request's header.
	HeaderTimeout = 10 * time.Second
	// DefaultSlowClient is how long a request may take to arrive, or a reply to leave.
	DefaultSlowClient = 30 * time.Second
	// idleTimeout ends an HTTP connection with no request, and has a silent gRPC client pinged.
	idleTimeout = 2 * time.Minute
	// longestCall is a call at its longest time-out.
	longestCall = api.MaxTimeout + time.Second
)

// limitedListener closes connections past its limit at once, so that their clients go to another node.
type limitedListener struct {
	net.Listener
	room   atomic.Int64
	budget *budget.Budget
	open   context.Context
	closed context.CancelFunc
}

// Limit bounds a port's connections, and lets the budget hang up on them.
func Limit(listener net.Listener, connections int, memory *budget.Budget) net.Listener {
	l := &limitedListener{Listener: listener, budget: memory}
	l.open, l.closed = context.WithCancel(context.Background())
	l.room.Store(int64(connections))
	return l
}

// Accept implements net.Listener.
func (l *limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		counted := &countedConn{Conn: conn, port: l.open, release: sync.OnceFunc(func() { l.room.Add(1) })}
		counted.caller = l.budget.Caller(counted.hangUp)
		if l.room.Add(-1) >= 0 {
			return counted, nil
		}
		_ = counted.Close() // the client finds out
	}
}

// Close implements net.Listener.
func (l *limitedListener) Close() error {
	l.closed()
	return l.Listener.Close()
}

type countedConn struct {
	net.Conn
	port    context.Context
	release func()
	caller  *budget.Caller
	spare   atomic.Pointer[func() bool] // set during a handshake
}

// connAddress leads from a call to its connection, through TLS and gRPC.
type connAddress struct {
	net.Addr
	conn *countedConn
}

func (c *countedConn) RemoteAddr() net.Addr { return connAddress{c.Conn.RemoteAddr(), c} }

// hangUp is the only way to take back what gRPC has queued for a caller that does not read.
func (c *countedConn) hangUp() { _ = c.Close() } // the client finds out

// SetDeadline is called around a handshake, and only then. A gRPC server does not stop
// until every handshake has ended, so those that are under way end with the listener.
func (c *countedConn) SetDeadline(deadline time.Time) error {
	var spare *func() bool
	if !deadline.IsZero() {
		spare = new(context.AfterFunc(c.port, func() { _ = c.Close() })) // the client finds out
	}
	c.forget(c.spare.Swap(spare))
	return c.Conn.SetDeadline(deadline)
}

func (*countedConn) forget(spare *func() bool) {
	if spare != nil {
		(*spare)()
	}
}

func (c *countedConn) Close() error {
	c.forget(c.spare.Swap(nil))
	c.release()
	c.caller.Close()
	return c.Conn.Close()
}
