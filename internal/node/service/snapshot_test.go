package service

import (
	"context"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

// readAt takes a snapshot of its own, unless it is given one.
func (c *cluster) readAt(at string, operations ...*api.Operation) (*api.Answer, error) {
	request := &api.ExecuteRequest{Operations: operations, Snapshot: at == "", TimeoutMs: 100}
	if at != "" {
		request.At = &at
	}
	return c.node.Execute(c.t.Context(), request)
}

func TestAReadTakesItsSnapshotFromItsOwnShards(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		own := c.do(put("{alice}1", "1")).GetShards()[0]
		c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
			if call.GetGroup() != own {
				t.Errorf("it calls %s", call.GetGroup())
			}
			return serve()
		})
		first, err := c.readAt("", scan("{alice}"))
		c.must(err)
		c.do(put("{alice}2", "2"))
		again, err := c.readAt(first.GetAt(), scan("{alice}"))
		if c.must(err); len(again.GetReads()) != 1 || first.GetOutdated() || !again.GetOutdated() {
			t.Errorf("it reads %v, and then %v", first, again)
		}
		c.expect(c.send(c.request("", unchanged("{alice}1", first.GetAt()), put("{alice}1", "3"))), "committed")
	})
}

// A cut has put the commit above its proposals, and only the coordinator knows.
func TestASnapshotHasACommitThatNoShardHasHeardOf(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		cut := uint64(c.now() + time.Second)
		c.log(&wire.Command{Kind: &wire.Command_Release{Release: &wire.Hold{Timestamp: cut}}})
		c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
			if call.GetOutcomes() != nil || call.GetCommand().GetStage() != nil { // in one round, it would commit at its proposals
				return nil, errCut
			}
			return serve()
		})
		commit, err := c.node.Execute(c.t.Context(), c.request("", add("alice"), add("bob")))
		c.must(err)
		if answer, err := c.readAt("", get("alice")); err != nil || answer.GetCause() != api.Cause_conflict {
			t.Errorf("a read that picks its snapshot gets %v, %v", answer, err)
		}
		snapshot, err := c.other.TakeSnapshot(c.t.Context(), &api.TakeSnapshotRequest{})
		if c.must(err); snapshot.GetAt() < commit.GetAt() {
			t.Errorf("the snapshot is at %s, and the commit at %s", snapshot.GetAt(), commit.GetAt())
		}
		c.recoverFor(time.Second)
		if answer, err := c.readAt(commit.GetAt(), get("alice"), get("bob")); err != nil || !answer.GetReads()[0].GetFound() || !answer.GetReads()[1].GetFound() {
			t.Errorf("after recovery it reads %v, %v", answer, err)
		}
		if answer, err := c.readAt(c.node.timestamps.FormatAt(cut), get("alice")); err != nil || answer.GetReads()[0].GetFound() {
			t.Errorf("at the cut it reads %v, %v", answer, err)
		}
	})
}

func TestAReadThatPicksItsSnapshotWaitsForACommitsTimestamp(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		c.log(&wire.Command{Kind: &wire.Command_Release{Release: &wire.Hold{Timestamp: uint64(c.now() + time.Second)}}})
		c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
			if call.GetCommand().GetStage() != nil {
				return nil, errCut
			}
			if call.GetOutcomes() != nil {
				time.Sleep(10 * time.Millisecond) // of the bubble's time
			}
			return serve()
		})
		c.expect(c.send(c.request("", add("alice"), add("bob"))), "committed")
		if answer, err := c.readAt("", get("alice")); err != nil || len(answer.GetReads()) != 1 || !answer.GetReads()[0].GetFound() {
			t.Errorf("it reads %v, %v", answer, err)
		}
	})
}

func TestASnapshotLacksTheCommitsAfterIt(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		c.log(&wire.Command{Kind: &wire.Command_Release{Release: &wire.Hold{Timestamp: uint64(c.now() + time.Second)}}})
		snapshot, err := c.node.TakeSnapshot(c.t.Context(), &api.TakeSnapshotRequest{})
		c.must(err)
		c.do(put("alice", "1"))
		if answer, err := c.readAt(snapshot.GetAt(), get("alice")); err != nil || answer.GetReads()[0].GetFound() {
			t.Errorf("it reads %v, %v", answer, err)
		}
	})
}

func TestATimestampFromTheFutureRaisesNoClock(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		future := c.node.timestamps.FormatAt(uint64(time.Hour))
		_, readErr := c.readAt(future, get("alice"))
		_, checkErr := c.node.Execute(c.t.Context(), c.request("", unchanged("alice", future), put("alice", "1")))
		_, keepErr := c.node.KeepSnapshot(c.t.Context(), &api.KeepSnapshotRequest{At: future})
		for _, err := range []error{readErr, checkErr, keepErr} {
			if status.Code(err) != codes.Unavailable {
				t.Errorf("it gives %v", err)
			}
		}
		if answer, err := c.node.Execute(c.t.Context(), c.request("", put("alice", "1"))); err != nil || answer.GetAt() >= future {
			t.Errorf("the next commit is %v, %v", answer, err)
		}
	})
}

func TestNoSnapshotIsGivenWhileABranchFromLevel1IsPrepared(t *testing.T) {
	inCluster(t, "", fsm.Level1, func(c *cluster) {
		c.do(put("bob", "1"))
		release := c.lock("alice")
		for group, log := range c.logs {
			_, err := log.machine.Apply([]*wire.Command{{Kind: &wire.Command_Raise{Raise: &wire.Raise{Level: fsm.Level2, RosterVersion: c.roster().GetVersion()}}}})
			if c.must(err); group != route.Coordinator {
				go c.commits[group].Run(c.t.Context(), c.other.Store)
			}
		}
		c.node.Router.Reroute(c.roster(), map[string]route.Node{"n1": c, "n2": c, "n3": c})
		ctx, cancel := context.WithTimeout(c.t.Context(), 5*time.Second)
		defer cancel()
		if _, err := c.node.TakeSnapshot(ctx, &api.TakeSnapshotRequest{}); status.Code(err) != codes.Unavailable {
			t.Errorf("a snapshot gives %v", err)
		}
		if answer, err := c.readAt("", get("bob")); err != nil || answer.GetAt() != "" || !answer.GetReads()[0].GetFound() {
			t.Errorf("a read on the other shard gives %v, %v", answer, err)
		}
		release()
		snapshot, err := c.node.TakeSnapshot(c.t.Context(), &api.TakeSnapshotRequest{})
		c.must(err)
		if answer, err := c.readAt(snapshot.GetAt(), get("bob"), get("alice")); err != nil || !answer.GetReads()[0].GetFound() {
			t.Errorf("afterwards it reads %v, %v", answer, err)
		}
	})
}

func TestAHoldCoversEveryNameOfItsDatabase(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		c.log(&wire.Command{Kind: &wire.Command_Bind{Bind: &wire.Binding{Resource: "alias", Identity: "east", Database: api.Database_postgres}}})
		c.local["alias"] = route.Replica{Server: &fakeDatabase{}, Leader: func() string { return "" }}
		hold := func() *api.ReleaseCommitsRequest {
			held, err := c.other.HoldCommits(c.t.Context(), &api.HoldCommitsRequest{Resources: []string{"alias"}})
			if c.must(err); len(held.GetSources()) != 1 {
				t.Errorf("the hold is %v", held)
			}
			return &api.ReleaseCommitsRequest{Hold: held.GetHold(), Proofs: []string{"east on "}}
		}
		first, start := hold(), time.Now()
		request := c.withBranch(c.request("", add("alice")))
		request.TimeoutMs = 0
		if c.expect(c.send(request), "committed, commit"); time.Since(start) != api.MaxHold {
			t.Errorf("the commit has waited for %v", time.Since(start))
		}
		if _, err := c.other.ReleaseCommits(c.t.Context(), first); status.Code(err) != codes.Aborted {
			t.Errorf("the release gives %v", err)
		}
		second := hold()
		if prepared, committed := c.db.count(); prepared != 0 || committed != 1 {
			t.Errorf("the next hold leaves %d branches prepared", prepared)
		}
		_, err := c.other.ReleaseCommits(c.t.Context(), second)
		c.must(err)
		if _, err := c.other.ReleaseCommits(c.t.Context(), &api.ReleaseCommitsRequest{Hold: hold().GetHold()}); status.Code(err) != codes.InvalidArgument {
			t.Errorf("a release with no proof gives %v", err)
		}
		if _, err := c.other.Execute(c.t.Context(), &api.ExecuteRequest{At: new(""), Operations: []*api.Operation{get("alice")}}); status.Code(err) != codes.InvalidArgument {
			t.Errorf("a read at no timestamp gives %v", err)
		}
	})
}

func TestASnapshotHasACommitThatOnlyItsDriverKnowsOf(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
			if call.GetCommand().GetConclude() != nil {
				return nil, errCut
			}
			return serve()
		})
		commit, err := c.node.Execute(c.t.Context(), c.request("", add("alice"), add("bob")))
		c.expect(told(commit, err), "committed")
		if answer, err := c.readAt("", get("alice")); err != nil || answer.GetCause() != api.Cause_conflict {
			t.Errorf("a read that picks its snapshot gets %v, %v", answer, err)
		}
		snapshot, err := c.other.TakeSnapshot(c.t.Context(), &api.TakeSnapshotRequest{})
		if c.must(err); snapshot.GetAt() < commit.GetAt() {
			t.Errorf("the snapshot is at %s, and the commit at %s", snapshot.GetAt(), commit.GetAt())
		}
		c.heal()
		c.recoverFor(2 * time.Second)
		if answer, err := c.readAt(commit.GetAt(), get("alice"), get("bob")); err != nil || !answer.GetReads()[0].GetFound() || !answer.GetReads()[1].GetFound() {
			t.Errorf("after recovery it reads %v, %v", answer, err)
		}
	})
}
