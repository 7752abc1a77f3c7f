package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/decree/decree/internal/transport/batch"
	"github.com/decree/decree/internal/wire"
)

const (
	// callTimeout is how long a connection may stand still. It covers a sync on a slow disk.
	callTimeout = 5 * time.Second
	// restoreRate, in bytes a second, is the least at which a follower reads a snapshot in.
	restoreRate = 1 << 20
)

var errNoReply = errors.New("no reply in time")

// lane is a way to a peer. Large appends have one of their own, so that they hold no heartbeat up.
type lane struct {
	to   Member
	bulk bool
}

// link is the life of one connection.
type link struct {
	life     context.Context
	end      context.CancelCauseFunc
	out      *batch.Queue[*wire.RaftCall]
	calls    batch.Calls[*wire.RaftReply]
	progress atomic.Uint64 // counts replies, and large pieces sent
}

func (n *Network) link(way lane) *link {
	n.mu.Lock()
	defer n.mu.Unlock()
	if l := n.links[way]; l != nil && l.life.Err() == nil {
		return l
	}
	l := &link{out: batch.NewQueue[*wire.RaftCall]()}
	l.life, l.end = context.WithCancelCause(n.life)
	n.links[way] = l
	go func() { l.end(n.run(l, way.to)) }()
	return l
}

func (n *Network) run(l *link, to Member) error {
	s, err := n.dial(l.life, to)
	if err != nil {
		return err
	}
	s.out.Reset(gauge{s.conn, &l.progress})
	go func() {
		l.end(l.out.Drain(l.life, func(calls []*wire.RaftCall) error {
			// This node syncs its entries while the peer does.
			return errors.Join(writeAll(s, calls), n.sync())
		}))
	}()
	for {
		reply := &wire.RaftReply{}
		if err := s.read(reply, maxGreetingBytes); err != nil {
			return fmt.Errorf("%s has hung up, or is not this cluster's member: %w", to.Node, err)
		}
		l.progress.Add(1)
		l.calls.Deliver(reply.GetId(), reply)
	}
}

// gauge shows that a large call is moving. Small ones would vanish into a dead connection's buffer.
type gauge struct {
	io.Writer
	pieces *atomic.Uint64
}

func (g gauge) Write(p []byte) (written int, err error) {
	for piece := range slices.Chunk(p, bufferBytes) {
		n, err := g.Writer.Write(piece)
		if written += n; err != nil {
			return written, err
		}
		if n == bufferBytes {
			g.pieces.Add(1)
		}
	}
	return written, nil
}

func (n *Network) dial(ctx context.Context, to Member) (*stream, error) {
	dialing, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	conn, err := n.connect(dialing, to.Node)
	if err != nil {
		return nil, err
	}
	s := newStream(ctx, conn)
	greeting := &wire.RaftGreeting{Cluster: n.cluster, From: string(n.self.id()), To: string(to.process().id())}
	return s, errors.Join(s.out.WriteByte(Marker), writeAll(s, []*wire.RaftGreeting{greeting}))
}

// call sends a call, and waits as long as its link moves: a second copy would only queue behind it.
func (n *Network) call(way lane, call *wire.RaftCall, closed <-chan struct{}) (*wire.RaftReply, error) {
	l := n.link(way)
	id, replies := l.calls.Expect()
	call.Id = id
	l.out.Put(call)
	check := time.NewTicker(callTimeout)
	defer check.Stop()
	for seen := l.progress.Load(); ; {
		select {
		case reply := <-replies:
			return reply, failureOf(reply)
		case <-l.life.Done():
			return nil, context.Cause(l.life)
		case <-closed:
			return nil, ErrClosed
		case <-check.C:
			if l.progress.Load() == seen {
				l.end(errNoReply)
			}
			seen = l.progress.Load()
		}
	}
}

func (n *Network) sendSnapshot(to Member, call *wire.RaftCall, body io.Reader) (*wire.RaftReply, error) {
	ctx, cancel := context.WithCancel(n.life)
	defer cancel()
	s, err := n.dial(ctx, to)
	if err == nil {
		err = writeAll(s, []*wire.RaftCall{call})
	}
	if err == nil {
		_, err = io.Copy(s, body)
	}
	if err == nil {
		err = s.conn.SetReadDeadline(time.Now().Add(callTimeout + time.Duration(call.GetSnapshot().GetSize()/restoreRate)*time.Second))
	}
	reply := &wire.RaftReply{}
	if err == nil {
		err = s.read(reply, maxGreetingBytes)
	}
	return reply, errors.Join(err, failureOf(reply))
}

func failureOf(reply *wire.RaftReply) error {
	if reply.GetFailure() != "" {
		return errors.New(reply.GetFailure())
	}
	return nil
}
