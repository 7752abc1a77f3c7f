package replica

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/decree/decree/api/wire"
)

// Member is a node's name and its data directory's id. A node that has lost its
// directory has lost its votes, and so is another member.
type Member struct{ Node, Directory string }

func (m Member) id() raft.ServerID { return raft.ServerID(m.Node + "/" + m.Directory) }

// address is the id again. The library records votes by address, and the
// Network finds the real one, which may therefore change between restarts.
func (m Member) address() raft.ServerAddress { return raft.ServerAddress(m.id()) }

func memberOf(id raft.ServerID) Member {
	node, directory, _ := strings.Cut(string(id), "/")
	return Member{node, directory}
}

// Marker is the first byte of a Raft connection. No HTTP/2 connection starts with it.
const Marker byte = 0xdc

const (
	greetingTimeout  = time.Second
	maxGreetingBytes = 1024
)

// Network carries the Raft traffic of all of a node's groups. A connection
// reaches a replica only if the dialer names this cluster and this very member.
type Network struct {
	cluster   string
	self      Member
	addresses map[string]string // by node
	groups    sync.Map          // name to *streams
}

// NewNetwork returns the network of one member.
func NewNetwork(cluster string, self Member, addresses map[string]string) *Network {
	return &Network{cluster: cluster, self: self, addresses: addresses}
}

// Accept takes over a connection whose Marker has been read.
func (n *Network) Accept(conn net.Conn) {
	if err := n.accept(conn); err != nil {
		_ = conn.Close() // that is the answer; the dialer reports it
	}
}

func (n *Network) accept(conn net.Conn) error {
	var greeting wire.RaftGreeting
	err := withDeadline(conn, func() error {
		// The dialer sends nothing more until it is answered, so the buffer swallows nothing.
		return protodelim.UnmarshalOptions{MaxSize: maxGreetingBytes}.UnmarshalFrom(bufio.NewReader(conn), &greeting)
	})
	if err != nil {
		return err
	}
	found, _ := n.groups.Load(greeting.GetGroup())
	group, hosted := found.(*streams)
	if !hosted || greeting.GetCluster() != n.cluster || greeting.GetMember() != string(n.self.id()) {
		return errors.New("meant for another replica")
	}
	if _, err := conn.Write([]byte{Marker}); err != nil {
		return err
	}
	select {
	case group.accepted <- conn:
		return nil
	case <-group.ctx.Done():
		return ErrClosed
	}
}

func withDeadline(conn net.Conn, exchange func() error) error {
	if err := conn.SetDeadline(time.Now().Add(greetingTimeout)); err != nil {
		return err
	}
	return errors.Join(exchange(), conn.SetDeadline(time.Time{}))
}

// streams is one group's share of the Network. It implements raft.StreamLayer.
type streams struct {
	network  *Network
	group    string
	sync     func() error // of the replica's log
	accepted chan net.Conn
	ctx      context.Context // ends with the replica
	cancel   context.CancelFunc
}

func (s *streams) Accept() (net.Conn, error) {
	select {
	case conn := <-s.accepted:
		return syncedConn{s.own(conn), s.sync, true}, nil
	case <-s.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (s *streams) Dial(address raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	dialer := net.Dialer{Timeout: greetingTimeout}
	conn, err := dialer.DialContext(s.ctx, "tcp", s.network.addresses[memberOf(raft.ServerID(address)).Node])
	if err != nil {
		return nil, err
	}
	conn = s.own(conn)
	err = withDeadline(conn, func() error {
		out := bufio.NewWriter(conn)
		greeting := &wire.RaftGreeting{Cluster: s.network.cluster, Group: s.group, Member: string(address)}
		markErr := out.WriteByte(Marker)
		_, greetErr := protodelim.MarshalTo(out, greeting)
		if err := errors.Join(markErr, greetErr, out.Flush()); err != nil {
			return err
		}
		_, err := io.ReadFull(conn, make([]byte, 1))
		return err
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s did not answer as this cluster's member: %w", address, err), conn.Close())
	}
	return syncedConn{conn, s.sync, false}, nil
}

// syncedConn lets no answer through while this replica's log has entries that are
// not durable. A follower's answer vouches for its entries. And the leader counts
// its own as stored, so that a follower's answer could commit them.
type syncedConn struct {
	net.Conn
	sync     func() error
	accepted bool // answers go out on it, and not in
}

func (c syncedConn) Read(p []byte) (int, error) {
	if !c.accepted {
		if err := c.sync(); err != nil {
			return 0, err
		}
	}
	return c.Conn.Read(p)
}

func (c syncedConn) Write(p []byte) (int, error) {
	if c.accepted {
		if err := c.sync(); err != nil {
			return 0, err
		}
	}
	return c.Conn.Write(p)
}

func (s *streams) Close() error {
	s.cancel()
	return nil
}

func (s *streams) Addr() net.Addr { return memberAddr(s.network.self.address()) }

// own ties a connection's life to the replica's, which the library does not.
func (s *streams) own(conn net.Conn) net.Conn {
	return ownedConn{conn, context.AfterFunc(s.ctx, func() { _ = conn.Close() })}
}

type ownedConn struct {
	net.Conn
	disown func() bool
}

func (c ownedConn) Close() error {
	c.disown()
	return c.Conn.Close()
}

type memberAddr string

func (memberAddr) Network() string  { return "decree" }
func (a memberAddr) String() string { return string(a) }
