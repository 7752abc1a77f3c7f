package replica

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/fsm/shard"
)

// outrun has two running replicas go on until the third needs a snapshot, and a few entries.
func (c *trio) outrun(behind *trioNode) (follower *trioNode) {
	var leader *trioNode
	running := c.others(behind)
	c.until("the logs are cut", func() bool {
		leader = c.put("filler")
		return min(running[0].firstIndex(), running[1].firstIndex()) > 10
	})
	if leader == running[0] {
		return running[1]
	}
	return running[0]
}

// caughtUp starts a replica that needs a snapshot, and returns what it was sent.
func (c *trio) caughtUp(behind *trioNode) *raft.SnapshotMeta {
	c.start(c.others(behind)...)
	c.outrun(behind)
	c.start(behind)
	c.put("behind the snapshot")
	c.until("the follower catches up", func() bool { return behind.has("behind the snapshot") })
	snapshots, err := behind.group.Load().store.snapshots.List()
	c.must(err)
	return snapshots[0]
}

func TestAnAppendBehindASnapshotMayComeAgain(t *testing.T) {
	c := newTrio(t)
	behind := c.nodes[2]
	meta := c.caughtUp(behind)
	var response raft.AppendEntriesResponse
	c.until("the follower answers in its term", func() bool {
		request := &raft.AppendEntriesRequest{Term: behind.group.Load().raft.CurrentTerm(), PrevLogEntry: meta.Index, PrevLogTerm: meta.Term}
		leader := c.put("to find the leader")
		return leader.group.Load().transport.AppendEntries(behind.id(), "", request, &response) == nil && response.Term == request.Term
	})
	if !response.Success {
		t.Error("it refused, and would be sent the snapshot again")
	}
}

func TestALateSnapshotKeepsAcknowledgedEntries(t *testing.T) {
	c := newTrio(t)
	away, keeper, behind := c.nodes[0], c.nodes[1], c.nodes[2]
	meta := c.caughtUp(behind)
	c.stop(away)
	c.put("acknowledged")

	// A first copy of the snapshot was held up in the network.
	_, body, err := behind.group.Load().store.snapshots.Open(meta.ID)
	c.must(err)
	defer body.Close()
	c.must(keeper.group.Load().transport.InstallSnapshot(behind.id(), "", &raft.InstallSnapshotRequest{
		Term: behind.group.Load().raft.CurrentTerm(), SnapshotVersion: meta.Version, LastLogIndex: meta.Index, LastLogTerm: meta.Term,
		Size: meta.Size, Configuration: raft.EncodeConfiguration(meta.Configuration), ConfigurationIndex: meta.ConfigurationIndex,
	}, &raft.InstallSnapshotResponse{}, body))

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
	c.stop(c.others(deposed)...)
	group := deposed.group.Swap(nil)
	c.must(group.Close())
	last, _ := group.store.LastIndex()
	var entry raft.Log
	c.must(group.store.GetLog(last, &entry))
	for index := last + 1; index < 16*trioSnapshotEntries; index++ {
		c.must(group.store.StoreLog(placeholder(index, entry.Term))) // as if it had gone on alone
	}
	c.must(group.store.disk.sync())
	c.unplug(group)

	c.start(c.others(deposed)...)
	follower := c.outrun(deposed)
	c.start(deposed)
	c.stop(follower)
	c.put("later")
	c.until("the deposed leader catches up", func() bool { return deposed.has("later") })
}

// unclosable ends a snapshot just before it would count.
type unclosable struct{ raft.DiscardSnapshotSink }

func (*unclosable) Close() error { return os.ErrClosed }

func TestASnapshotWaitsForTheLogAndAnUnfinishedOneIsRemoved(t *testing.T) {
	c := newTrio(t)
	n := c.nodes[0]
	leftover := filepath.Join(n.dir, "g", "snapshots", "1-2-3.tmp")
	c.must(os.MkdirAll(leftover, 0o700))
	c.start(n)
	if _, err := os.Stat(leftover); err == nil {
		t.Error("the unfinished snapshot is still there")
	}
	group := n.group.Load()
	c.must(group.store.StoreLog(placeholder(3, 1)))
	frozen, err := group.applier.Snapshot()
	if c.must(err); !errors.Is(frozen.Persist(&unclosable{}), os.ErrClosed) {
		t.Fatal("the snapshot is not written")
	}
	if !group.store.disk.journal.Synced(group.store.position(3)) {
		t.Error("the snapshot may be ahead of the log")
	}
}

func TestNoSnapshotIsInstalledWhileOneIsTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, refuse)
		s.snapshotting <- struct{}{}
		defer func() { <-s.snapshotting }()
		if _, err := s.install(&raft.InstallSnapshotRequest{Term: 2, LastLogIndex: 50, LastLogTerm: 2}, strings.NewReader("")); !strings.Contains(fmt.Sprint(err), "of its own") {
			t.Errorf("got %v", err)
		}
	})
}

func TestAStartFinishesAnInstallationAndNoticesAnUnreadableSnapshot(t *testing.T) {
	c := newTrio(t)
	n := c.nodes[0]
	own := DiskConfig{Dir: n.dir}.home("g")
	snapshots, err := openSnapshots(own, nil, slog.New(slog.DiscardHandler), func(err error) { t.Error(err) })
	c.must(err)
	sink, err := snapshots.Create(raft.SnapshotVersionMax, 50, 2, raft.Configuration{}, 1, transport{})
	c.must(err)
	_, err = WriteSnapshot(sink, shard.New().Snapshot())
	c.must(errors.Join(err, sink.Close()))
	log, err := openLog(own, false)
	c.must(err)
	c.must(errors.Join(log.setTerm(2), log.db.Close()))
	c.start(n)
	if n.firstIndex() != 50 || !n.group.Load().store.holds(50, 2) {
		t.Errorf("the log starts at %d", n.firstIndex())
	}
	c.stop(n)

	c.must(os.WriteFile(filepath.Join(own.dir, "snapshots", sink.ID(), "meta.json"), []byte("{"), 0o600))
	if _, err := c.open(n.dir, c.dial); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), sink.ID()) {
		t.Errorf("got %v", err)
	}
}

func TestADeposedLeadersLaterSnapshotLeavesNoDamage(t *testing.T) {
	c := newTrio(t)
	sender, behind := c.nodes[1], c.nodes[2]
	meta := c.caughtUp(behind)
	_, body, err := behind.group.Load().store.snapshots.Open(meta.ID)
	c.must(err)
	defer body.Close()
	const term = 1000
	var response raft.InstallSnapshotResponse
	err = sender.group.Load().transport.InstallSnapshot(behind.id(), "", &raft.InstallSnapshotRequest{
		Term: term, SnapshotVersion: meta.Version, LastLogIndex: meta.Index + 1000, LastLogTerm: 2 * term,
		Size: meta.Size, Configuration: raft.EncodeConfiguration(meta.Configuration), ConfigurationIndex: meta.ConfigurationIndex,
	}, &response, body)
	if err == nil && response.Success {
		t.Fatal("it has installed the snapshot, and would not start again")
	}
	c.stop(behind)
	c.start(behind)
}
