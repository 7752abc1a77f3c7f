package conformance

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

// harm is what a proxy does about a marked request.
type harm int

const (
	// loseAnswer lets one through, and breaks the connection in place of its answer.
	loseAnswer harm = iota
	// loseAnswers does so every time.
	loseAnswers
	// holdAnswers lets them through, and then stays silent.
	holdAnswers
	// holdRequests passes none on, and stays silent.
	holdRequests
)

// trap catches the requests whose bytes have a mark.
type trap struct {
	harm  harm
	marks []string
	// sprung is closed once a request is held, or its answer has come and is kept from the driver.
	sprung chan struct{}
	spring func()
}

// proxy stands between a driver and a node, for HTTP/1.1 or gRPC. It starts shut.
type proxy struct {
	address, target string
	trap            atomic.Pointer[trap]

	mu       sync.Mutex
	listener net.Listener
	conns    []net.Conn
}

func (s *shop) newProxy(t *testing.T, target string) *proxy {
	t.Helper()
	s.ports.Lock()
	defer s.ports.Unlock()
	address, err := s.FreeAddress()
	must(t, err)
	p := &proxy{address: address, target: target}
	t.Cleanup(p.shut)
	return p
}

func (p *proxy) open(t *testing.T) *proxy {
	t.Helper()
	listener, err := net.Listen("tcp", p.address)
	must(t, err)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listener = listener
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serve(listener, caller)
		}
	}()
	return p
}

// shut makes the node look dead.
func (p *proxy) shut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		_ = p.listener.Close()
	}
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.listener, p.conns = nil, nil
}

func (p *proxy) set(harm harm, marks ...string) (sprung <-chan struct{}) {
	next := &trap{harm: harm, marks: marks, sprung: make(chan struct{})}
	next.spring = sync.OnceFunc(func() { close(next.sprung) })
	p.trap.Store(next)
	return next.sprung
}

func (p *proxy) serve(listener net.Listener, caller net.Conn) {
	defer caller.Close()
	node, err := net.Dial("tcp", p.target)
	if err != nil {
		return
	}
	defer node.Close()
	p.mu.Lock()
	p.conns = append(p.conns, caller)
	shut := p.listener != listener
	p.mu.Unlock()
	if shut {
		return
	}
	var caught atomic.Pointer[trap]
	go func() {
		defer node.Close()
		p.passRequests(caller, node, &caught)
	}()
	passAnswers(node, caller, &caught)
}

func (p *proxy) passRequests(from, to net.Conn, caught *atomic.Pointer[trap]) {
	const longestMark = 64
	var recent []byte // so that a mark is seen across two reads
	for chunk := range chunks(from) {
		recent = append(recent[max(0, len(recent)-longestMark):], chunk...)
		set := p.trap.Load()
		if set != nil && slices.ContainsFunc(set.marks, func(mark string) bool { return bytes.Contains(recent, []byte(mark)) }) &&
			(set.harm != loseAnswer || p.trap.CompareAndSwap(set, nil)) {
			caught.Store(set)
		}
		if by := caught.Load(); by != nil && by.harm == holdRequests {
			by.spring()
		} else if _, err := to.Write(chunk); err != nil {
			return
		}
	}
}

func passAnswers(from, to net.Conn, caught *atomic.Pointer[trap]) {
	for chunk := range chunks(from) {
		switch by := caught.Load(); {
		case by == nil:
			if _, err := to.Write(chunk); err != nil {
				return
			}
		case isAnswer(chunk):
			by.spring()
			if by.harm == loseAnswer || by.harm == loseAnswers {
				return
			}
		}
	}
}

// isAnswer tells an answer from the pings and window updates that HTTP/2 sends ahead of it.
func isAnswer(chunk []byte) bool {
	if bytes.HasPrefix(chunk, []byte("HTTP/1.")) {
		return true
	}
	const headerBytes, dataFrame = 9, 0
	for len(chunk) >= headerBytes {
		if chunk[3] == dataFrame {
			return true
		}
		length := int(chunk[0])<<16 | int(chunk[1])<<8 | int(chunk[2])
		chunk = chunk[min(len(chunk), headerBytes+length):]
	}
	return false
}

func chunks(from net.Conn) func(yield func([]byte) bool) {
	return func(yield func([]byte) bool) {
		for buffer := make([]byte, 64<<10); ; {
			if n, err := from.Read(buffer); err != nil || !yield(buffer[:n]) {
				return
			}
		}
	}
}
