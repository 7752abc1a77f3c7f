package node

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/transport/security"
)

const (
	firstByteTimeout = 5 * time.Second
	acceptPause      = 50 * time.Millisecond
)

// peerPort shares one port between Raft and gRPC, by a connection's first byte.
// As a net.Listener it yields the gRPC connections.
type peerPort struct {
	net.Listener
	keys   *security.Keyring
	member *atomic.Pointer[member]
	conns  chan net.Conn
	closed chan struct{}
}

func newPeerPort(listener net.Listener, keys *security.Keyring, member *atomic.Pointer[member]) *peerPort {
	p := &peerPort{listener, keys, member, make(chan net.Conn), make(chan struct{})}
	go func() {
		defer close(p.closed)
		for {
			switch conn, err := listener.Accept(); {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				time.Sleep(acceptPause) // out of file descriptors, most likely
			default:
				go func() {
					if !p.sort(conn) {
						_ = conn.Close() // the dialer finds out
					}
				}()
			}
		}
	}()
	return p
}

// sort reports whether it has passed the connection on.
func (p *peerPort) sort(plain net.Conn) bool {
	if plain.SetDeadline(time.Now().Add(firstByteTimeout)) != nil {
		return false
	}
	conn, who, err := p.keys.AcceptPeer(context.Background(), plain)
	first := make([]byte, 1)
	if err == nil {
		_, err = io.ReadFull(conn, first)
	}
	if errors.Join(err, plain.SetDeadline(time.Time{})) != nil {
		return false
	}
	if first[0] == replica.Marker {
		if m := p.member.Load(); m != nil && m.knows(who) {
			m.network.Accept(conn)
		}
		return false
	}
	select {
	case p.conns <- peerConn{conn, io.MultiReader(bytes.NewReader(first), conn), who}:
		return true
	case <-p.closed:
		return false
	}
}

// Accept implements net.Listener.
func (p *peerPort) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

// peerConn gives its first byte again, and tells gRPC's handlers who is calling.
type peerConn struct {
	net.Conn
	source io.Reader
	who    security.Peer
}

type peerAddress struct {
	net.Addr
	who security.Peer
}

func (c peerConn) Read(p []byte) (int, error) { return c.source.Read(p) }

func (c peerConn) RemoteAddr() net.Addr { return peerAddress{c.Conn.RemoteAddr(), c.who} }
