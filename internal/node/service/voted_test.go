package service

import (
	"fmt"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

// "Aborted" is final, so a name that is still free gets "unknown". The verdict is the attempt's alone.
func TestWhatARequestWithABranchIsTold(t *testing.T) {
	type request = *api.ExecuteRequest
	for name, each := range map[string]struct {
		before         func(*cluster, request)
		unnamed, named string
	}{
		"it is the first": {func(*cluster, request) {}, "committed, commit", "committed, commit"},
		"it has committed": {func(c *cluster, r request) { c.send(r) },
			"committed replayed, commit", "committed replayed, commit"},
		"it has committed and expired": {func(c *cluster, r request) { c.send(r); c.pass(time.Minute) },
			"committed replayed, commit", "committed replayed, commit"},
		"its commit is forgotten": {func(c *cluster, r request) { c.send(r); c.recoverFor(time.Second); c.pass(time.Minute) },
			"unknown no_record, wait", "committed replayed, wait"},
		"it has committed with another branch": {func(c *cluster, r request) { c.send(r); r.Branches[0].Number++ },
			"committed replayed, roll_back", "committed replayed, roll_back"},
		"a rival has committed": {func(c *cluster, r request) { c.send(c.withBranch(c.request(r.GetName()))) },
			"committed, commit", "committed replayed, roll_back"},
		"it has expired": {func(c *cluster, _ request) { c.pass(time.Minute) }, "unknown no_record, wait", "unknown no_record, wait"},
		"recovery came first": {func(c *cluster, _ request) { c.recoverFor(time.Second) },
			"aborted abandoned, roll_back", "unknown abandoned, roll_back"},
		"its lease has kept recovery off": {func(c *cluster, r request) {
			_, err := c.node.Renew(c.t.Context(), &api.RenewRequest{RequestId: r.GetRequestId()})
			c.must(err)
			c.recoverFor(2 * time.Second)
		}, "committed, commit", "committed, commit"},
		"its lease has run out": {func(c *cluster, r request) {
			_, err := c.node.Renew(c.t.Context(), &api.RenewRequest{RequestId: r.GetRequestId()})
			c.must(err)
			c.recoverFor(5 * time.Second)
		}, "aborted abandoned, roll_back", "unknown abandoned, roll_back"},
		"a key is locked": {func(c *cluster, _ request) { c.lock("alice") }, "aborted conflict, roll_back", "unknown conflict, roll_back"},
		"a shard is cut off": {func(c *cluster, _ request) { c.cut(firstShard) },
			"aborted unavailable, roll_back", "unknown unavailable, roll_back"},
		"the coordinator is cut off": {func(c *cluster, _ request) { c.cut(route.Coordinator) },
			"unknown unavailable, wait", "unknown unavailable, wait"},
		"an operation fails": {func(c *cluster, _ request) { c.do(put("alice", "text")) },
			"aborted not_a_number, roll_back", "aborted not_a_number, roll_back"},
		"an operation has failed": {func(c *cluster, r request) { c.do(put("alice", "text")); c.send(r) },
			"aborted not_a_number replayed, roll_back", "aborted not_a_number replayed, roll_back"},
		"it is in the wrong database": {func(_ *cluster, r request) { r.Branches[0].Identity = "west" },
			"aborted wrong_resource, roll_back", "unknown wrong_resource, roll_back"},
		"it is on a former primary": {func(_ *cluster, r request) { r.Branches[0].Server = "s0"; r.TimeoutMs = 20_000 },
			"aborted unavailable, roll_back", "unknown unavailable, roll_back"},
		"its primary is logged a little later": {func(c *cluster, r request) {
			r.Branches[0].Server = "s2"
			time.AfterFunc(100*time.Millisecond, func() { c.failOver("s2") })
		}, "committed, commit", "committed, commit"},
		"the first of two is not prepared": {func(_ *cluster, r request) {
			r.Branches = []*api.Branch{{Resource: orders, Identity: "east", Number: 2}, {Resource: orders, Identity: "east", Number: 1}}
		}, "aborted abandoned, roll_back", "unknown abandoned, roll_back"},
		"only another attempt's is prepared": {func(c *cluster, r request) {
			r.RequestId, r.Branches[0].Certain = c.request("").GetRequestId(), false
		}, "aborted abandoned, roll_back", "unknown abandoned, roll_back"},
		"another role has prepared it": {func(c *cluster, r request) {
			c.db.prepare(fsm.BranchID{Attempt: c.idOf(r), Number: 1}, "stranger")
			r.Branches[0].Certain = false
		}, "aborted wrong_resource, roll_back", "unknown unavailable, roll_back"},
		"its prepare has not reached the standby": {func(c *cluster, r request) {
			c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
				if call.GetResourceTask().GetHeartbeat() {
					return &wire.Result{Report: &wire.ResourceTask_Report{Refusal: "no standby answers"}}, nil
				}
				return serve()
			})
			r.Branches[0].Certain = false
		}, "aborted unavailable, roll_back", "unknown unavailable, roll_back"},
		"its standby answers late": {func(c *cluster, r request) {
			r.Branches[0].Certain, r.TimeoutMs = false, 20_000
			answers := time.Now().Add(5 * time.Second) // long after recovery would take the branch for an orphan
			c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
				if task := call.GetResourceTask(); task.GetList() && task.GetHeartbeat() && time.Now().Before(answers) {
					return &wire.Result{Report: &wire.ResourceTask_Report{Refusal: "no standby answers", Unacknowledged: true}}, nil
				}
				return serve()
			})
		}, "committed, commit", "committed, commit"},
		"it has no id":       {func(_ *cluster, r request) { r.RequestId = nil }, "InvalidArgument", "InvalidArgument"},
		"it has no identity": {func(_ *cluster, r request) { r.Branches[0].Identity = "" }, "InvalidArgument", "InvalidArgument"},
	} {
		for key, want := range map[string]string{"": each.unnamed, "named": each.named} {
			inCluster(t, name+"/"+key, fsm.Level2, func(c *cluster) {
				r := c.withBranch(c.request(key, add("alice")))
				r.TimeoutMs = 1000
				each.before(c, r)
				c.expect(c.send(r), want)
			})
		}
	}
}

// The database lists branch 1 with the xid 9, and the caller always claims the xid 7.
func TestWhatAVoteSaysOfItsBranch(t *testing.T) {
	for _, each := range []struct {
		level  uint32
		branch *api.Branch
		want   string
	}{
		{fsm.Level1, &api.Branch{Identity: "east", Number: 1, Certain: true, Server: "s1"}, "PREPARED 7 /"},
		{fsm.Level1, &api.Branch{Identity: "west", Number: 1, Certain: true}, "PREPARED 0 /"},
		{fsm.Level1, &api.Branch{Identity: "east", Number: 1, Server: "s1"}, "PREPARED 9 /"},
		{fsm.Level1, &api.Branch{Identity: "east", Number: 2}, "REFUSED 0 /"},
		{fsm.Level2, &api.Branch{Identity: "east", Number: 1, Certain: true, Server: "s1"}, "PREPARED 7 s1/claimed"},
		{fsm.Level2, &api.Branch{Identity: "east", Number: 1, Certain: true}, "PREPARED 9 s1/listed"},
		{fsm.Level2, &api.Branch{Identity: "east", Number: 1, Server: "s1"}, "PREPARED 9 s1/claimed"},
		{fsm.Level2, &api.Branch{Identity: "east", Number: 1, Server: "s0"}, "PREPARED 9 s1/listed"},
		{fsm.Level2, &api.Branch{Identity: "east", Number: 2, Server: "s1"}, "REFUSED 0 /"},
		{fsm.Level2, &api.Branch{Identity: "east", Number: 2, Certain: true}, "REFUSED 0 /"},
		{fsm.Level2, &api.Branch{Identity: "east", Number: 2, ReadOnly: true}, "READ_ONLY 0 /"},
	} {
		for _, method := range []string{"Execute", "Prepare"} {
			inCluster(t, method, each.level, func(c *cluster) {
				var vote *wire.BranchVote
				c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
					if votes := call.GetCommand().GetVote().GetVotes(); len(votes) > 0 {
						vote = votes[0]
					}
					return serve()
				})
				each.branch.Resource, each.branch.Xid, each.branch.Position = orders, 7, "claimed"
				if branches := []*api.Branch{each.branch}; method == "Execute" {
					request := c.withBranch(c.request(""))
					request.Branches = branches
					c.send(request)
				} else {
					id := c.begin("")
					c.branch(c.attemptOf(id))
					c.prepare(&api.PrepareRequest{Transaction: id, Branches: branches})
				}
				c.expect(fmt.Sprintf("%v %d %s/%s", vote.GetValue(), vote.GetXid(), vote.GetServer(), vote.GetPosition()), each.want)
				c.expect(vote.GetIdentity(), each.branch.GetIdentity())
			})
		}
	}
}

// In the right database that xid is another transaction's, whose commit would be reported as a heuristic outcome.
func TestAWrongDatabasesXidIsNotAuditedUnderAUsedName(t *testing.T) {
	for _, level := range []uint32{fsm.Level1, fsm.Level2} {
		inCluster(t, fmt.Sprint("level ", level), level, func(c *cluster) {
			c.expect(c.send(c.request("named", add("alice"))), "committed")
			request := c.withBranch(c.request("named"))
			request.Branches[0].Identity, request.Branches[0].Xid = "west", 7
			c.expect(c.send(request), "committed replayed, roll_back")
			c.state.View(func(m coordinator.Machine) {
				if audits := m.Audits(orders); len(audits) > 0 {
					c.t.Errorf("the log has the audits %v", audits)
				}
			})
		})
	}
}
