package raftsim

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

var (
	errRefused = errors.New("connection refused")
	errReset   = errors.New("connection reset")
)

// network joins the nodes by streams that, like TCP's, lose only their ends.
//
// A packet that is held may be overtaken. Each call has a goroutine of its own, so
// that is what a delay before its sending, or after its reply, would bring about.
type network struct {
	latency time.Duration
	observe func(*packet) // sees each call as it is sent

	mu        sync.Mutex // also guards the connections
	dice      dice
	listeners map[string]*listener
	conns     []*conn // both ends of each
	rules     []*rule
}

// listener is a running node's place in the network.
type listener struct {
	node   string
	accept func(net.Conn)
}

// rule is a fault. It holds the packets that it matches, unless it delays them or refuses their connections.
type rule struct {
	match
	delay  time.Duration
	refuse bool
}

func (n *network) add(r *rule) (lift func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rules = append(n.rules, r)
	return func() { n.lift(func(other *rule) bool { return other == r }) }
}

func (n *network) lift(which func(*rule) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rules = slices.DeleteFunc(n.rules, which)
	for _, c := range n.conns {
		c.nudge()
	}
}

func (n *network) heal() { n.lift(func(*rule) bool { return true }) }

// hold keeps packets back, and lets them arrive when it is lifted, however late.
func (n *network) hold(m match) (lift func()) { return n.add(&rule{match: m}) }

func (n *network) slow(m match, most time.Duration) (lift func()) {
	return n.add(&rule{match: m, delay: most})
}

// cut resets connections, and refuses new ones.
func (n *network) cut(m match) (lift func()) {
	defer n.reset(m)
	return n.add(&rule{match: m, refuse: true})
}

func (n *network) reset(m match) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range n.conns {
		if m(&packet{from: c.peer.node, to: c.node}) {
			c.breakOff()
			c.peer.breakOff()
		}
	}
}

func (n *network) held(p *packet) bool {
	return slices.ContainsFunc(n.rules, func(r *rule) bool { return r.delay == 0 && !r.refuse && r.match(p) })
}

func (n *network) delay(p *packet) time.Duration {
	delay := n.dice.between(n.latency/4, n.latency)
	for _, r := range n.rules {
		if r.delay > 0 && r.match(p) {
			delay += n.dice.between(r.delay/2, r.delay)
		}
	}
	return delay
}

// plug starts a node's part in the network. Only now do its peers learn that their old connections are dead.
func (n *network) plug(l *listener) {
	n.reset(around(l.node))
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listeners[l.node] = l
}

// unplug silences a node. What it has sent may still arrive.
func (n *network) unplug(node string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.listeners, node)
	for _, c := range n.conns {
		if c.node == node {
			c.mute = true
		}
	}
}

func (n *network) dial(ctx context.Context, from *listener, to string) (net.Conn, error) {
	for wait := n.latency; pace.Pause(ctx, wait); wait = electionTimeout / 4 {
		if conn, err := n.connect(from, to); conn != nil || err != nil {
			return conn, err
		}
	}
	return nil, ctx.Err()
}

// connect returns nothing while the handshake is held.
func (n *network) connect(from *listener, to string) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	there, back := &packet{from: from.node, to: to}, &packet{from: to, to: from.node}
	if n.held(there) || n.held(back) {
		return nil, nil
	}
	target := n.listeners[to]
	if target == nil || n.listeners[from.node] != from ||
		slices.ContainsFunc(n.rules, func(r *rule) bool { return r.refuse && (r.match(there) || r.match(back)) }) {
		return nil, errRefused
	}
	s := &splitter{asked: map[uint64]*wire.RaftCall{}}
	near := &conn{network: n, splitter: s, node: from.node, dialer: true, wake: make(chan struct{}, 1)}
	far := &conn{network: n, splitter: s, node: to, peer: near, wake: make(chan struct{}, 1)}
	near.peer = far
	n.conns = append(slices.DeleteFunc(n.conns, func(c *conn) bool { return c.closed && c.peer.closed }), near, far)
	go target.accept(far)
	return near, nil
}
