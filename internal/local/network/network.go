// Package network stands between processes as loopback proxies, which can hold back
// or delay what one sends to another.
package network

import (
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Path is one direction between two nodes, whichever of them dialed.
type Path struct{ From, To string }

// Between lists the paths from each of some nodes to each of some others.
func Between(from, to []string) (paths []Path) {
	for _, a := range from {
		for _, b := range to {
			if a != b {
				paths = append(paths, Path{a, b})
			}
		}
	}
	return paths
}

// Around lists the paths between two sides, both ways.
func Around(side, other []string) []Path {
	return append(Between(side, other), Between(other, side)...)
}

// Network is a set of proxies. It suffers one disturbance at a time.
type Network struct {
	// Latency is how long all data is on its way, beside any disturbance. Set it before the first proxy.
	Latency time.Duration

	current atomic.Pointer[Disturbance]
	closed  chan struct{}

	mu        sync.Mutex
	listeners []net.Listener
	running   sync.WaitGroup
}

// New returns a network with no proxies.
func New() *Network { return &Network{closed: make(chan struct{})} }

// Disturbance is a cut or a delay on some paths.
type Disturbance struct {
	network *Network
	paths   []Path
	delay   time.Duration // 0 for a cut
	caught  atomic.Int64
	healed  chan struct{}
	lose    bool // written before healed is closed
}

// Cut holds back all that is sent on the paths. The sender notices only silence.
func (n *Network) Cut(paths []Path) *Disturbance { return n.Delay(paths, 0) }

// Delay holds back each piece of data on the paths for a while.
func (n *Network) Delay(paths []Path, by time.Duration) *Disturbance {
	d := &Disturbance{network: n, paths: slices.Clone(paths), delay: by, healed: make(chan struct{})}
	n.current.Store(d)
	return d
}

// Heal ends the disturbance, and returns how many bytes it caught. What it still
// holds arrives late, unless lose is set: then those connections break.
func (d *Disturbance) Heal(lose bool) int64 {
	d.network.current.CompareAndSwap(d, nil)
	d.lose = lose
	close(d.healed)
	return d.caught.Load()
}

// Proxy listens at an address, and forwards to the target of path.To.
func (n *Network) Proxy(path Path, address, target string) (net.Addr, error) {
	return n.Route(path, address, func() string { return target })
}

// Route is Proxy for a target that moves. A connection stays with the target that it first reached.
func (n *Network) Route(path Path, address string, target func() string) (net.Addr, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listeners = append(n.listeners, listener)
	n.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			n.running.Go(func() { n.relay(path, conn, target) })
		}
	})
	return listener.Addr(), nil
}

func (n *Network) relay(path Path, caller net.Conn, target func() string) {
	defer caller.Close()
	if !n.pass(path, 0) {
		return
	}
	callee, err := net.Dial("tcp", target())
	if err != nil {
		return
	}
	if n.Latency > 0 {
		caller, callee = n.distant(caller), n.distant(callee)
		defer caller.Close()
	}
	defer callee.Close()
	ended := make(chan struct{}, 2)
	n.running.Go(func() { n.pump(path, caller, callee); ended <- struct{}{} })
	n.running.Go(func() { n.pump(Path{path.To, path.From}, callee, caller); ended <- struct{}{} })
	select {
	case <-ended:
	case <-n.closed:
	}
}

func (n *Network) pump(path Path, from, to net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		size, err := from.Read(buffer)
		// The end of a connection does not cross a cut either.
		if !n.pass(path, size) || err != nil {
			return
		}
		if _, err := to.Write(buffer[:size]); err != nil {
			return
		}
	}
}

// pass waits until data may go on, and reports false if it is lost.
func (n *Network) pass(path Path, size int) bool {
	d := n.current.Load()
	if d == nil || !slices.Contains(d.paths, path) {
		return true
	}
	d.caught.Add(int64(size))
	var due <-chan time.Time
	if d.delay > 0 {
		due = time.After(d.delay)
	}
	select {
	case <-due:
		return true
	case <-d.healed:
		return !d.lose
	case <-n.closed:
		return false
	}
}

// Close ends the proxies and their connections.
func (n *Network) Close() error {
	close(n.closed)
	n.mu.Lock()
	defer n.mu.Unlock()
	var errs []error
	for _, listener := range n.listeners {
		errs = append(errs, listener.Close())
	}
	n.running.Wait()
	return errors.Join(errs...)
}
