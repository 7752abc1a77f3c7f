package replica

import (
	"errors"
	"testing"

	"github.com/hashicorp/raft"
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

func TestAReplicaThatNoLongerLeadsSendsNoAppend(t *testing.T) {
	c := newTrio(t)
	c.start(c.nodes...)
	others := c.others(c.put("key"))
	sender := others[0].group.Load()
	request := &raft.AppendEntriesRequest{Term: sender.raft.CurrentTerm() - 1, PrevLogEntry: 1, PrevLogTerm: 1}
	if err := sender.transport.AppendEntries(others[1].id(), "", request, &raft.AppendEntriesResponse{}); !errors.Is(err, ErrNotLeader) {
		t.Errorf("got %v", err)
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
