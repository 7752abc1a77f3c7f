package raftsim

import (
	"io"
	"net"
	"os"
	"slices"
	"time"

	"github.com/decree/decree/internal/cluster/replica"
)

// conn is one end of a connection. A write never blocks.
type conn struct {
	network  *network
	splitter *splitter
	node     string
	peer     *conn
	dialer   bool
	wake     chan struct{}

	marked   bool      // the dialer's first byte has gone by
	unsent   []byte    // the start of a message
	incoming []*packet // on their way here
	unread   []byte
	deadline time.Time
	ending   bool // the last packet is on its way here
	ended    bool // and has arrived
	closed   bool
	mute     bool // nothing more leaves this end
}

func (c *conn) nudge() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *conn) Write(data []byte) (int, error) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if c.closed || c.mute {
		return 0, errReset
	}
	c.unsent = append(c.unsent, data...)
	if c.dialer && !c.marked && len(c.unsent) > 0 && c.unsent[0] == replica.Marker {
		c.marked, c.unsent = true, c.unsent[1:] // the node's listener would read it
	}
	for {
		p, err := c.splitter.next(c.unsent, c.dialer)
		if p == nil || err != nil {
			return len(data), err
		}
		c.unsent = c.unsent[len(p.data):]
		if c.send(p); p.call != nil && p.reply == nil {
			c.network.observe(p)
		}
	}
}

func (c *conn) send(p *packet) {
	p.from, p.to = c.node, c.peer.node
	if c.peer.ending || c.peer.closed {
		return
	}
	p.due = time.Now().Add(c.network.delay(p))
	c.peer.incoming, c.peer.ending = append(c.peer.incoming, p), p.last
	c.peer.nudge()
}

// breakOff ends the stream to this end at any byte of what is on its way.
func (c *conn) breakOff() {
	if c.mute = true; c.ending {
		return
	}
	d, end := c.network.dice, &packet{from: c.peer.node, to: c.node}
	if kept := d.IntN(len(c.incoming) + 1); kept < len(c.incoming) {
		end, c.incoming = c.incoming[kept], c.incoming[:kept]
		end.data = end.data[:d.IntN(len(end.data))]
	}
	end.last = true
	c.incoming, c.ending = append(c.incoming, end), true
	c.nudge()
}

func (c *conn) Read(into []byte) (int, error) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	for {
		next := c.receive()
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case len(c.unread) > 0:
			n := copy(into, c.unread)
			c.unread = c.unread[n:]
			return n, nil
		case c.ended:
			return 0, io.EOF
		case !c.deadline.IsZero() && !time.Now().Before(c.deadline):
			return 0, os.ErrDeadlineExceeded
		case next.IsZero() || !c.deadline.IsZero() && c.deadline.Before(next):
			next = c.deadline
		}
		c.sleep(next)
	}
}

// receive takes in the packets that have arrived, and returns when the next will, if that is known.
func (c *conn) receive() (next time.Time) {
	for i := 0; i < len(c.incoming); {
		switch p := c.incoming[i]; {
		case c.network.held(p) || p.last && i > 0:
			i++
		case p.due.After(time.Now()):
			return p.due
		default:
			c.unread, c.ended = append(c.unread, p.data...), p.last
			c.incoming = slices.Delete(c.incoming, i, i+1)
		}
	}
	return time.Time{}
}

func (c *conn) sleep(until time.Time) {
	c.network.mu.Unlock()
	defer c.network.mu.Lock()
	if until.IsZero() {
		<-c.wake
		return
	}
	timer := time.NewTimer(time.Until(until))
	defer timer.Stop()
	select {
	case <-c.wake:
	case <-timer.C:
	}
}

func (c *conn) Close() error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if !c.closed && !c.mute {
		c.send(&packet{last: true})
	}
	c.closed = true
	c.nudge()
	return nil
}

func (c *conn) SetReadDeadline(deadline time.Time) error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.deadline = deadline
	c.nudge()
	return nil
}

func (c *conn) SetDeadline(deadline time.Time) error { return c.SetReadDeadline(deadline) }
func (*conn) SetWriteDeadline(time.Time) error       { return nil }
func (c *conn) LocalAddr() net.Addr                  { return &net.UnixAddr{Name: c.node} }
func (c *conn) RemoteAddr() net.Addr                 { return c.peer.LocalAddr() }
