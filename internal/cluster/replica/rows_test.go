package replica

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/storage"
	"github.com/decree/decree/internal/wire"
)

// newStoring returns replicas that keep their rows on disk.
func newStoring(t *testing.T, count int) *trio {
	t.Helper()
	c := newReplicasOf(t, count, &wire.Plan{Features: fsm.Level2})
	c.snapshotEntries = 16
	return c
}

func (n *trioNode) rowsDir() string { return filepath.Join(n.dir, "g", rowsDir) }

func (n *trioNode) storedIndex() uint64 { return n.group.Load().store.rows.Index() }

// putUntilStored writes new keys until a node's store has taken so many more snapshots, and returns those keys.
func (c *trio) putUntilStored(n *trioNode, snapshots int) (keys []string) {
	c.t.Helper()
	for range snapshots {
		before := n.storedIndex()
		c.until("a snapshot is stored", func() bool {
			keys = append(keys, fmt.Sprint("key", c.writes))
			c.put(keys[len(keys)-1])
			return n.storedIndex() > before
		})
	}
	return keys
}

func (c *trio) agree() {
	c.t.Helper()
	c.until("the replicas agree", func() bool {
		want := c.nodes[0].group.Load().Digest()
		return want != "" && !slices.ContainsFunc(c.nodes, func(n *trioNode) bool { return n.group.Load().Digest() != want })
	})
}

func TestAFollowerIsSentAllRowsInPlaceOfItsOwn(t *testing.T) {
	c := newStoring(t, 3)
	c.start(c.nodes...)
	behind := c.others(c.put("doomed"))[0]
	keys := c.putUntilStored(behind, 1)
	c.stop(behind)
	leader, deletion := c.put("kept"), c.write("doomed")
	deletion.GetExecute().Ops[0].Kind = wire.Op_DELETE
	_, err := leader.group.Load().Propose(t.Context(), deletion)
	c.must(err)
	keys = append(keys, c.putUntilStored(leader, 4)...)
	for range 2 { // the second start finds what the first has installed
		c.stop(behind)
		c.start(behind)
		c.agree()
		if behind.has("doomed") || slices.ContainsFunc(keys, func(key string) bool { return !behind.has(key) }) {
			t.Fatal("it has other keys than its leader")
		}
	}
}

func TestChangesThatFillTheirMemoryAreStored(t *testing.T) {
	c := newStoring(t, 1)
	c.snapshotEntries, c.cacheBytes = 1<<20, storage.MinCacheBytes
	c.start(c.nodes...)
	n := c.put("first")
	for i := range 100 {
		command := c.write(fmt.Sprint("large", i))
		command.GetExecute().Ops[0].Value = make([]byte, 8<<10)
		_, err := n.group.Load().Propose(t.Context(), command)
		c.must(err)
	}
	if n.storedIndex() == 0 || !n.has("large0") {
		t.Error("nothing has reached the disk")
	}
}

// A crash comes between a snapshot's file and its rows. Any other store is not this snapshot's.
func TestAStartFitsTheStoreToItsSnapshot(t *testing.T) {
	c := newStoring(t, 1)
	n, copies := c.nodes[0], []string{}
	var keys []string
	for range 3 {
		c.start(n)
		keys = append(keys, c.putUntilStored(n, 1)...)
		c.stop(n)
		copies = append(copies, t.TempDir())
		c.must(os.CopyFS(copies[len(copies)-1], os.DirFS(n.dir)))
	}
	for _, each := range []struct {
		logs, rows int
		sound      bool
	}{{2, 2, true}, {2, 1, true}, {0, -1, true}, {2, 0, false}, {2, -1, false}, {1, 2, false}} {
		c.must(errors.Join(os.RemoveAll(n.dir), os.CopyFS(n.dir, os.DirFS(copies[each.logs])), os.RemoveAll(n.rowsDir())))
		if each.rows >= 0 {
			c.must(os.CopyFS(n.rowsDir(), os.DirFS(filepath.Join(copies[each.rows], "g", rowsDir))))
		}
		config := DiskConfig{Dir: n.dir, Groups: map[string]uint64{"g": 0}, Fail: func(error) {}}
		replicas, err := Verify(config)
		if c.must(err); errors.Is(replicas[0].Err, ErrDamaged) == each.sound {
			t.Errorf("%+v: Verify says %v", each, replicas[0].Err)
		}
		if each.sound {
			c.start(n)
			if c.put("last"); !n.has(keys[0]) || each.logs == 2 && !n.has(keys[len(keys)-1]) {
				t.Errorf("%+v: a key is missing", each)
			}
			c.stop(n)
			continue
		}
		disk, err := OpenDisk(config)
		if err == nil {
			_, err = Open(Config{Group: "g", Machine: NewState(shard.On(disk.Rows("g"))), Rows: disk.Rows("g"), Network: NewNetwork("c", n.Member, nil, disk),
				ElectionTimeout: time.Second, SnapshotEntries: 16, Logger: slog.New(slog.DiscardHandler), Fail: config.Fail})
			c.must(disk.Close())
		}
		if !errors.Is(err, ErrDamaged) || errors.Is(err, fsm.ErrUnreadable) {
			t.Errorf("%+v: a start says %v", each, err)
		}
	}
}

func TestARowThatCannotBeReadStopsItsReplica(t *testing.T) {
	c := newStoring(t, 1)
	n := c.nodes[0]
	c.start(n)
	c.put("precious")
	c.putUntilStored(n, 1)
	c.stop(n)
	n.mayFail.Store(true)
	c.start(n)
	c.until("it leads", func() bool { return n.group.Load().ReadBarrier(t.Context()) == nil })
	tables, _ := filepath.Glob(filepath.Join(n.rowsDir(), "*.sst"))
	for _, table := range tables {
		file, err := os.OpenFile(table, os.O_WRONLY, 0)
		c.must(err)
		_, err = file.WriteAt([]byte("rot"), 20)
		c.must(errors.Join(err, file.Close()))
	}
	group, check := n.group.Load(), c.write("precious")
	check.GetExecute().Ops[0].Kind = wire.Op_MISSING
	if result, err := group.Propose(t.Context(), check); !errors.Is(err, ErrDamaged) {
		t.Errorf("a check of the key gives %v, %v", result, err)
	}
	if n.has("key1") || Local(n.state, (*shard.State).Survey).GetUsed() != 0 {
		t.Error("a reader sees the state that the failed read has led to")
	}
	image := imageOf(n.state, group.config.Rows)
	defer image.Discard()
	_, imageErr := image.WriteTo(io.Discard)
	for what, err := range map[string]error{"the node": c.failure(n), "Err": group.Err(), "a scrub": group.Scrub(t.Context())} {
		if !errors.Is(err, ErrDamaged) || imageErr == nil {
			t.Errorf("%s hears %v, and a backup %v", what, err, imageErr)
		}
	}
}

func TestTheLogIsKeptForAFollowerWhileItGains(t *testing.T) {
	c := newStoring(t, 1)
	n, follower := c.nodes[0], Member{Node: "n2", Directory: "d"}
	c.start(n)
	c.putUntilStored(n, 3)
	group, sent := n.group.Load(), n.storedIndex()
	done := group.keepLogFor(follower, sent)
	if c.putUntilStored(n, 4); n.firstIndex() > sent {
		t.Fatalf("the snapshot at %d is on its way, and the log starts at %d", sent, n.firstIndex())
	}
	_ = group.raft.Snapshot().Error() // waits for the last one's cut, which would count as a look at the follower
	done(true)
	last := group.raft.LastIndex()
	for _, has := range []uint64{sent, sent + 20} {
		c.must(group.see(follower, &wire.Progress{Term: 1, Index: has}))
		if through := group.mayCutThrough(last); through >= has {
			t.Errorf("the follower has %d, and the log may go through %d", has, through)
		}
	}
	if through := group.mayCutThrough(last + 1); through != last+1 {
		t.Errorf("the follower falls behind, and the log is kept from %d", through)
	}
}

// failing is a machine that cannot apply a deletion.
type failing struct{ *shard.State }

func (f failing) Apply(command *wire.Command) (*wire.Result, error) {
	if ops := command.GetExecute().GetOps(); len(ops) > 0 && ops[0].GetKind() == wire.Op_DELETE {
		return nil, fsm.ErrUnreadable
	}
	return f.State.Apply(command)
}

// Recovery would otherwise report, from the empty state, that every commit is finished.
func TestNothingIsProposedOnceTheStateIsEmptied(t *testing.T) {
	c := newStoring(t, 1)
	n := c.nodes[0]
	c.start(n)
	group := c.put("kept").group.Load()
	state, deletion := NewState(failing{shard.New()}), c.write("kept")
	state.guard(group.applier.judge)
	deletion.GetExecute().Ops[0].Kind = wire.Op_DELETE
	// As between a failed entry and the halt that follows it.
	if _, err := state.Apply([]*wire.Command{deletion}); err == nil {
		t.Fatal("the entry applies")
	}
	last := group.raft.LastIndex()
	if _, err := group.Propose(t.Context(), c.write("late")); !errors.Is(err, ErrDamaged) || !errors.Is(group.Err(), ErrDamaged) || group.raft.LastIndex() != last {
		t.Errorf("a proposal gives %v, and the group %v", err, group.Err())
	}
}
