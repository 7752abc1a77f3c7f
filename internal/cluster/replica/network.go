package replica

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/internal/transport/batch"
	"github.com/decree/decree/internal/wire"
)

// Marker is the first byte of a Raft connection. No HTTP/2 connection starts with it.
const Marker byte = 0xdc

const (
	greetingTimeout  = time.Second
	maxGreetingBytes = 1024
	// maxCallBytes is above an append that ends with the largest entry.
	maxCallBytes = 64 << 20
	bufferBytes  = 64 << 10
)

// Network carries the Raft traffic of all of a node's groups, so that their calls
// share a write, and their replies a sync. A connection reaches the replicas only
// if the dialer names this cluster and this very member.
type Network struct {
	cluster string
	self    Member
	connect Dial
	disk    *Disk
	groups  sync.Map // name to *Group

	life   context.Context
	end    context.CancelFunc
	using  sync.RWMutex // held for reading while the disk syncs
	closed bool

	mu    sync.Mutex
	links map[lane]*link // the latest of each
}

// Dial connects to a node's peer port, wherever that is now.
type Dial func(ctx context.Context, node string) (net.Conn, error)

// NewNetwork returns the network of one member, whose logs are on the disk.
func NewNetwork(cluster string, self Member, dial Dial, disk *Disk) *Network {
	n := &Network{cluster: cluster, self: self.process(), connect: dial, disk: disk, links: map[lane]*link{}}
	n.life, n.end = context.WithCancel(context.Background())
	return n
}

// Close ends every connection, and waits until none uses the disk.
func (n *Network) Close() {
	n.end()
	n.using.Lock()
	defer n.using.Unlock()
	n.closed = true
}

func (n *Network) sync() error {
	n.using.RLock()
	defer n.using.RUnlock()
	if n.closed || n.disk.failed.Load() {
		return ErrClosed
	}
	return n.disk.sync()
}

// Accept serves a connection whose Marker has been read, until it ends. The dialer reports why.
func (n *Network) Accept(conn net.Conn) {
	ctx, cancel := context.WithCancel(n.life)
	defer cancel()
	s := newStream(ctx, conn)
	var greeting wire.RaftGreeting
	if conn.SetReadDeadline(time.Now().Add(greetingTimeout)) != nil || s.read(&greeting, maxGreetingBytes) != nil ||
		greeting.GetCluster() != n.cluster || greeting.GetTo() != string(n.self.id()) || conn.SetReadDeadline(time.Time{}) != nil {
		return
	}
	replies := batch.NewQueue[*wire.RaftReply]()
	var snapshot atomic.Bool
	go func() {
		defer cancel()
		_ = replies.Drain(ctx, func(all []*wire.RaftReply) error {
			// A reply vouches for the entries that its replica has taken.
			if err := n.sync(); err != nil {
				return err
			}
			if err := writeAll(s, all); err != nil || !snapshot.Load() {
				return err
			}
			return io.EOF
		})
	}()
	from := memberOf(raft.ServerID(greeting.GetFrom()))
	for led := false; ; {
		in := incoming{RaftCall: &wire.RaftCall{}, from: from, replies: replies}
		if s.read(in.RaftCall, maxCallBytes) != nil {
			if cancel(); led {
				n.suspect(from)
			}
			return
		}
		led = led || in.GetKind() == wire.RaftCall_APPEND
		in.from.Since = in.GetFromSince()
		if in.GetKind() != wire.RaftCall_SNAPSHOT {
			n.deliver(in)
			continue
		}
		// The connection is the snapshot's alone, and ends with its reply.
		snapshot.Store(true)
		in.body = io.LimitReader(s, in.GetSnapshot().GetSize())
		n.deliver(in)
		<-ctx.Done()
		return
	}
}

func (n *Network) deliver(in incoming) {
	found, _ := n.groups.Load(in.GetGroup())
	g, hosted := found.(*Group)
	if !hosted || g.self.Since != in.GetToSince() {
		in.reply(nil, errors.New("the replica is not running"))
		return
	}
	select {
	case g.inbox <- in:
	default:
		in.reply(nil, ErrBusy)
	}
}

// stream is a connection, which ends with its context.
type stream struct {
	conn net.Conn
	in   *bufio.Reader
	out  *bufio.Writer
}

func newStream(ctx context.Context, conn net.Conn) *stream {
	context.AfterFunc(ctx, func() { _ = conn.Close() }) // whoever uses it finds out
	return &stream{conn, bufio.NewReaderSize(conn, bufferBytes), bufio.NewWriterSize(conn, bufferBytes)}
}

func (s *stream) read(message proto.Message, limit int64) error {
	return protodelim.UnmarshalOptions{MaxSize: limit}.UnmarshalFrom(s.in, message)
}

func writeAll[T proto.Message](s *stream, messages []T) error {
	for _, message := range messages {
		if _, err := protodelim.MarshalTo(s.out, message); err != nil {
			return err
		}
	}
	return s.out.Flush()
}

// Read and Write carry a snapshot, which may take as long as it keeps moving.
func (s *stream) Read(p []byte) (int, error) {
	if err := s.conn.SetReadDeadline(time.Now().Add(callTimeout)); err != nil {
		return 0, err
	}
	return s.in.Read(p)
}

func (s *stream) Write(p []byte) (int, error) {
	if err := s.conn.SetWriteDeadline(time.Now().Add(callTimeout)); err != nil {
		return 0, err
	}
	return s.conn.Write(p)
}
