package replica

import (
	"bytes"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// outrun has two running replicas go on until the third needs a snapshot, and a few entries.
func (c *trio) outrun(behind *trioNode) (leader, follower *trioNode) {
	for range 2*trioSnapshotEntries + 10 {
		leader = c.put("filler")
	}
	for _, n := range c.others(behind) {
		c.until("the log is cut", func() bool { return n.firstIndex() > 10 })
		if n != leader {
			follower = n
		}
	}
	return leader, follower
}

// loseAnswerBehindSnapshot starts a replica, and loses its answer to the first append behind its snapshot.
func (c *trio) loseAnswerBehindSnapshot(n *trioNode) {
	var answers atomic.Int32
	n.tap.Store(new(func(conn net.Conn) net.Conn {
		var entries atomic.Bool
		return tappedConn{conn, func(conn net.Conn, p []byte) (int, error) {
			size, err := conn.Read(p)
			entries.Store(bytes.Contains(p[:size], []byte("AppendedAt")))
			return size, err
		}, func(conn net.Conn, p []byte) (int, error) {
			if entries.Load() && n.firstIndex() > 10 && answers.Add(1) == 1 {
				return 0, errors.Join(net.ErrClosed, conn.Close())
			}
			return conn.Write(p)
		}}
	}))
	c.start(n)
	c.until("the append comes again", func() bool { return answers.Load() > 1 })
}

func TestAFollowerGoesOnAfterLosingAnAnswerBehindASnapshot(t *testing.T) {
	c := newTrio(t)
	behind := c.nodes[2]
	c.start(c.others(behind)...)
	leader, _ := c.outrun(behind)
	c.loseAnswerBehindSnapshot(behind)
	c.stop(leader)
	c.put("later")
	c.until("the follower catches up", func() bool { return behind.has("later") })
}

func TestALateSnapshotKeepsAcknowledgedEntries(t *testing.T) {
	c := newTrio(t)
	behind := c.nodes[2]
	c.start(c.others(behind)...)
	c.outrun(behind)

	// The first snapshot is held up in the network. The leader gives up on it, and sends another.
	var held atomic.Bool
	arrive, answered := make(chan struct{}), make(chan struct{})
	behind.tap.Store(new(func(conn net.Conn) net.Conn {
		var late atomic.Bool
		answer := sync.OnceFunc(func() { close(answered) })
		return tappedConn{conn, func(conn net.Conn, p []byte) (int, error) {
			size, err := conn.Read(p)
			if bytes.Contains(p[:size], []byte("SnapshotVersion")) && !held.Swap(true) {
				_ = conn.SetReadDeadline(time.Now().Add(200 * time.Millisecond))
				for more := 1; more > 0; size += more {
					more, _ = conn.Read(p[size:])
				}
				late.Store(true)
				_ = conn.Close()
				<-arrive
			}
			return size, err
		}, func(conn net.Conn, p []byte) (int, error) {
			if late.Load() {
				answer()
			}
			return conn.Write(p)
		}}
	}))
	c.start(behind)
	c.until("the follower catches up", func() bool { return behind.has("filler") })

	away, keeper := c.nodes[0], c.nodes[1]
	c.stop(away)
	c.put("acknowledged")
	close(arrive)
	<-answered

	// Every process crashes, and one of three is lost for good.
	c.stop(keeper, behind)
	c.start(away, behind)
	if !c.put("later").has("acknowledged") {
		t.Error("a write that was acknowledged is gone")
	}
}

func TestADeposedLeaderWhoseLogReachesPastTheSnapshotGoesOn(t *testing.T) {
	c := newTrio(t)
	c.start(c.nodes...)
	deposed := c.put("first")
	group := deposed.group.Load()
	term := group.raft.CurrentTerm()
	c.stop(c.others(deposed)...)
	c.must(errors.Join(group.transport.Close(), group.raft.Shutdown().Error()))
	last, _ := group.store.LastIndex()
	for index := last + 1; index < 4*trioSnapshotEntries; index++ {
		c.must(group.store.StoreLog(placeholder(index, term))) // as if it had gone on alone
	}
	c.must(group.store.sync())
	c.stop(deposed)

	c.start(c.others(deposed)...)
	_, follower := c.outrun(deposed)
	c.start(deposed)
	c.stop(follower)
	c.put("later")
	c.until("the deposed leader catches up", func() bool { return deposed.has("later") })
}
