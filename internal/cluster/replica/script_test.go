package replica

import (
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/transport/batch"
	"github.com/decree/decree/internal/wire"
)

// scripted is one real replica of three, for a test under synctest that plays the other two.
type scripted struct {
	*Group
	trio
	script atomic.Pointer[script]
}

// script answers a call to a peer, or never does if it returns nil. It may block.
type script func(to string, call *wire.RaftCall) *wire.RaftReply

// agree is the script of a healthy follower.
func agree(_ string, call *wire.RaftCall) *wire.RaftReply {
	return &wire.RaftReply{Term: call.GetTerm(), Yes: true, LastIndex: call.GetLastIndex() + uint64(len(call.GetEntries()))}
}

func refuse(string, *wire.RaftCall) *wire.RaftReply { return &wire.RaftReply{Failure: "it is down"} }

func isHeartbeat(call *wire.RaftCall) bool {
	return call.GetKind() == wire.RaftCall_APPEND && call.GetLastIndex() == 0 && len(call.GetEntries()) == 0
}

func newScripted(t *testing.T, first script) *scripted {
	t.Helper()
	s := &scripted{trio: trio{t: t, members: []Member{{Node: "n1", Directory: "d"}, {Node: "n2", Directory: "d"}, {Node: "n3", Directory: "d"}}}}
	s.play(first)
	dir := t.TempDir()
	s.must(CreateDisk(DiskConfig{Dir: dir}, map[string][]Member{"g": s.members}, &wire.ClusterConfig{Plan: &wire.Plan{Quota: 1 << 30}}, nil))
	var err error
	s.Group, err = s.open(dir, s.connect)
	s.must(err)
	t.Cleanup(func() { s.must(s.Close()); s.unplug(s.Group) })
	return s
}

// open starts the first member's replica from a directory.
func (c *trio) open(dir string, dial Dial) (*Group, error) {
	fail := func(err error) { c.t.Error(err) }
	disk, err := OpenDisk(DiskConfig{Dir: dir, Groups: map[string]uint64{"g": 0}, Fail: fail})
	if err != nil {
		return nil, err
	}
	group, err := Open(Config{Group: "g", Machine: NewState(shard.New()), Network: NewNetwork("c", c.members[0], dial, disk),
		ElectionTimeout: time.Second, SnapshotEntries: trioSnapshotEntries, Logger: slog.New(slog.DiscardHandler), Fail: fail})
	if err != nil {
		c.must(disk.Close())
	}
	return group, err
}

func (s *scripted) play(next script) { s.script.Store(&next) }

func (s *scripted) connect(_ context.Context, node string) (net.Conn, error) {
	near, far := net.Pipe()
	go func() {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		peer, replies := newStream(ctx, far), batch.NewQueue[*wire.RaftReply]()
		go func() { _ = replies.Drain(ctx, func(all []*wire.RaftReply) error { return writeAll(peer, all) }) }()
		if _, err := peer.in.ReadByte(); err != nil || peer.read(&wire.RaftGreeting{}, maxGreetingBytes) != nil {
			return
		}
		for call := new(wire.RaftCall); peer.read(call, maxCallBytes) == nil; call = new(wire.RaftCall) {
			go func() {
				if reply := (*s.script.Load())(node, call); reply != nil {
					incoming{RaftCall: call, replies: replies}.reply(reply, nil)
				}
			}()
		}
	}()
	return near, nil
}

// lead returns once an entry of the replica's own is applied.
func (s *scripted) lead() {
	s.until("it leads", s.barrier)
	synctest.Wait()
}
