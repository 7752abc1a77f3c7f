package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/transport/batch"
	"github.com/decree/decree/internal/wire"
)

const (
	// callTimeout is how long a connection may stand still. It covers a sync on a slow disk.
	callTimeout = 5 * time.Second
	// restoreRate, in bytes a second, is the least at which a follower reads a snapshot in.
	restoreRate = 1 << 20
)

// lane is a way to a peer. Large appends have one of their own, so that they hold no heartbeat up.
type lane struct {
	to   Member
	bulk bool
}

// link is the life of one connection.
type link struct {
	*batch.Caller[*wire.RaftCall, *wire.RaftReply]
	progress atomic.Uint64 // counts replies, and large pieces sent
	distance distance
}

func (n *Network) link(way lane) *link {
	n.mu.Lock()
	defer n.mu.Unlock()
	if l := n.links[way]; l != nil && l.Life.Err() == nil {
		return l
	}
	l := &link{Caller: batch.NewCaller[*wire.RaftCall, *wire.RaftReply](n.life, nil)}
	n.links[way] = l
	go n.run(l, way.to)
	go l.watch()
	return l
}

func (n *Network) run(l *link, to Member) {
	s, err := n.dial(l.Life, to)
	if err != nil {
		l.End(err)
		return
	}
	s.out.Reset(gauge{s.conn, &l.progress})
	// This node syncs its entries while the peer does.
	l.Run(func(calls []*wire.RaftCall) error { return errors.Join(writeAll(s, calls), n.sync()) },
		func() ([]*wire.RaftReply, error) {
			defer l.progress.Add(1)
			reply := &wire.RaftReply{}
			return []*wire.RaftReply{reply}, s.read(reply, maxGreetingBytes)
		})
}

// watch ends a link that stands still for callTimeout while a call waits.
func (l *link) watch() {
	const looks = 10
	for seen, still := uint64(0), 0; pace.Pause(l.Life, callTimeout/looks); {
		if now := l.progress.Load(); now != seen || l.Waiting() == 0 {
			seen, still = now, 0
		} else if still++; still == looks {
			l.End(errors.New("no reply in time"))
		}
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

// awaitReply waits as long as its call's link moves: a second copy would only queue behind it.
type awaitReply func(context.Context) (*wire.RaftReply, error)

// send puts a call behind the earlier ones of its lane.
func (n *Network) send(way lane, call *wire.RaftCall) awaitReply {
	l, sent := n.link(way), time.Now()
	pending := l.Send(func(id uint64) *wire.RaftCall { call.Id = id; return call })
	return func(ctx context.Context) (*wire.RaftReply, error) {
		reply, err := pending.Wait(ctx)
		if errors.Is(err, batch.ErrLost) {
			err = fmt.Errorf("%s is out of reach, or is not this cluster's member: %w", way.to.Node, context.Cause(l.Life))
		} else if err == nil {
			l.distance.note(sent)
		}
		return reply, errors.Join(err, failureOf(reply))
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
