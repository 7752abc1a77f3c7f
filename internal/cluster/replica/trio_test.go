package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
)

// trio is one shard's real replicas, on loopback: three, but for a change of members.
type trio struct {
	t               *testing.T
	members         []Member
	addresses       map[string]string
	nodes           []*trioNode
	writes          uint64
	snapshotEntries int // if not trioSnapshotEntries
	cacheBytes      int64
	preferred       atomic.Pointer[trioNode] // who should lead
}

type trioNode struct {
	Member
	dir     string
	state   *State[*shard.State]
	group   atomic.Pointer[Group]
	mayFail atomic.Bool
	failure atomic.Pointer[error]
}

const (
	trioSnapshotEntries = 64
	patience            = time.Minute
)

func newTrio(t *testing.T) *trio {
	t.Helper()
	return newReplicas(t, 3)
}

func newReplicas(t *testing.T, count int) *trio {
	t.Helper()
	return newReplicasOf(t, count, &wire.Plan{Quota: 1 << 30})
}

func newReplicasOf(t *testing.T, count int, plan *wire.Plan) *trio {
	t.Helper()
	c := &trio{t: t, addresses: map[string]string{}}
	for i := range count {
		c.members = append(c.members, Member{Node: fmt.Sprint("n", i+1), Directory: "d"})
	}
	for _, member := range c.members {
		n := &trioNode{Member: member, dir: t.TempDir()}
		c.must(CreateDisk(DiskConfig{Dir: n.dir}, map[string][]Member{"g": c.members}, &wire.ClusterConfig{Plan: plan}, nil))
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		c.must(err)
		t.Cleanup(func() { c.stop(n); c.must(listener.Close()) })
		c.addresses[n.Node], c.nodes = listener.Addr().String(), append(c.nodes, n)
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go n.accept(conn)
			}
		}()
	}
	return c
}

func (c *trio) dial(ctx context.Context, node string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", c.addresses[node])
}

func (n *trioNode) accept(conn net.Conn) {
	group := n.group.Load()
	if _, err := conn.Read(make([]byte, 1)); err != nil || group == nil {
		_ = conn.Close()
		return
	}
	group.config.Network.Accept(conn)
}

func (c *trio) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *trio) start(nodes ...*trioNode) {
	c.t.Helper()
	for _, n := range nodes {
		fail := func(err error) {
			if n.mayFail.Load() {
				n.failure.CompareAndSwap(nil, &err)
			} else {
				c.t.Error(err)
			}
		}
		disk, err := OpenDisk(DiskConfig{Dir: n.dir, Groups: map[string]uint64{"g": n.Since}, CacheBytes: c.cacheBytes, Fail: fail})
		c.must(err)
		n.state = NewState(shard.On(disk.Rows("g")))
		group, err := Open(Config{Group: "g", PreferredLeader: c.wanted, Since: n.Since, Machine: n.state, Rows: disk.Rows("g"), Network: NewNetwork("c", n.Member, c.dial, disk),
			ElectionTimeout: 300 * time.Millisecond, SnapshotEntries: cmp.Or(c.snapshotEntries, trioSnapshotEntries), Logger: slog.New(slog.DiscardHandler), Fail: fail})
		c.must(err)
		n.group.Store(group)
	}
}

// stop is a loss of power: closing syncs nothing.
func (c *trio) stop(nodes ...*trioNode) {
	for _, n := range nodes {
		if group := n.group.Swap(nil); group != nil {
			group.config.Network.Close()
			c.must(group.Close())
			c.unplug(group)
		}
	}
}

func (c *trio) unplug(group *Group) {
	group.config.Network.Close()
	c.must(group.store.disk.Close())
}

// replace gives a node an empty log, as a member of its own.
func (c *trio) replace(n *trioNode, since uint64) {
	c.stop(n)
	n.Since = since
	c.must(CreateDisk(DiskConfig{Dir: n.dir}, nil, nil, nil))
	disk, err := OpenDisk(DiskConfig{Dir: n.dir, Fail: func(err error) { c.t.Error(err) }})
	c.must(err)
	c.must(errors.Join(disk.Add("g", since), disk.Close()))
	c.start(n)
}

// reconfigure returns once the group's voters are the nodes.
func (c *trio) reconfigure(nodes ...*trioNode) {
	var wanted []Member
	for _, n := range nodes {
		wanted = append(wanted, n.Member)
	}
	c.until("the group is where it belongs", func() bool {
		return slices.ContainsFunc(c.nodes, func(n *trioNode) bool {
			group := n.group.Load()
			if group == nil {
				return false
			}
			settled, _ := group.Reconfigure(c.t.Context(), wanted)
			return settled
		})
	})
}

func (c *trio) wanted() string {
	if n := c.preferred.Load(); n != nil {
		return n.Node
	}
	return ""
}

func (c *trio) until(what string, done func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !done(); <-time.After(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (c *trio) write(key string) *wire.Command {
	c.writes++
	return &wire.Command{Kind: &wire.Command_Execute{Execute: &wire.Execute{
		Request: fsm.ID{Expires: time.Hour, High: c.writes}.Wire(), Ops: []*wire.Op{{Kind: wire.Op_PUT, Key: key}}}}}
}

// put commits a key at whichever replica leads, and returns that one.
func (c *trio) put(key string) (leader *trioNode) {
	c.t.Helper()
	command := c.write(key)
	c.until("the group commits "+key, func() bool {
		for _, leader = range c.nodes {
			if group := leader.group.Load(); group != nil {
				ctx, cancel := context.WithTimeout(c.t.Context(), time.Second)
				_, err := group.Propose(ctx, command)
				if cancel(); err == nil {
					return true
				}
			}
		}
		return false
	})
	return leader
}

func (c *trio) others(n *trioNode) (others []*trioNode) {
	for _, other := range c.nodes {
		if other != n {
			others = append(others, other)
		}
	}
	return others
}

func (n *trioNode) has(key string) (found bool) {
	n.state.View(func(s *shard.State) {
		found = s.Read(&wire.Read{Ops: []*wire.Op{{Kind: wire.Op_EXISTS, Key: key}}}).GetRefusal() == nil
	})
	return found
}

func (n *trioNode) firstIndex() (first uint64) {
	if group := n.group.Load(); group != nil {
		first, _ = group.store.FirstIndex()
	}
	return first
}

// failure waits for why a node that may fail has to stop.
func (c *trio) failure(n *trioNode) error {
	c.t.Helper()
	c.until(n.Node+" fails", func() bool { return n.failure.Load() != nil })
	return *n.failure.Load()
}
