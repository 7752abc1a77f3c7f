package service

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

const waitingSaga = "steps: [{name: a, signal: go}]"

func TestWhatTheStartOfASagaIsTold(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		c.runChores()
		start := func(request *api.StartSagaRequest) string {
			request.Definition = cmp.Or(request.GetDefinition(), waitingSaga)
			started, err := c.node.StartSaga(c.t.Context(), request)
			if err != nil {
				return told(nil, err)
			}
			return fmt.Sprint("unknown ", started.GetState() == api.SagaUnknown, ", replayed ", started.GetReplayed())
		}
		c.expect(start(&api.StartSagaRequest{Name: "a"}), "unknown false, replayed false")
		c.expect(start(&api.StartSagaRequest{Name: "a"}), "unknown false, replayed true")
		c.expect(start(&api.StartSagaRequest{Name: "a", Definition: "steps: [{name: b, signal: go}]"}), "AlreadyExists")
		c.expect(start(&api.StartSagaRequest{Name: api.ReservationPrefix + "a"}), "InvalidArgument")
		c.expect(start(&api.StartSagaRequest{Name: "expired", ExpiresNs: 1}), "unknown true, replayed false")
		c.intercept(func(_ *wire.Call, serve delivery) (*wire.Result, error) {
			c.heal()
			c.pass(time.Minute) // a copy this late might come after its saga has ended and is forgotten
			return serve()
		})
		c.expect(start(&api.StartSagaRequest{Name: "late"}), "unknown true, replayed false")
		c.intercept(func(*wire.Call, delivery) (*wire.Result, error) {
			return &wire.Result{Saga: &wire.SagaAnswer{Objection: wire.SagaAnswer_NO_SUCH_SAGA}}, nil
		})
		c.expect(start(&api.StartSagaRequest{Name: "ended and forgotten"}), "unknown true, replayed false")
		c.cut(c.node.Store.LocateRun(api.SagaPrefix + "unheard"))
		c.expect(start(&api.StartSagaRequest{Name: "unheard"}), "unknown true, replayed false")
	})
}

func TestASteerIsLoggedWholeAndWithANonce(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		var sent *api.SteerSagaRequest
		c.intercept(func(call *wire.Call, _ delivery) (*wire.Result, error) {
			sent = call.GetSaga().GetCommand().GetSteer()
			return nil, errCut
		})
		for _, request := range []*api.SteerSagaRequest{
			{Name: "a", Action: api.SteerSagaRequest_resolve, Step: "b", Compensation: true, Nonce: 7},
			{Name: "a", Action: api.SteerSagaRequest_resolve, Step: "b", Failed: true, Nonce: 7},
			{Name: "a", Action: api.SteerSagaRequest_signal, SignalName: "go", Result: "1", Nonce: 7},
		} {
			_, err := c.node.SteerSaga(c.t.Context(), request)
			if c.expect(told(nil, err), "DeadlineExceeded"); !proto.Equal(sent, request) {
				c.t.Errorf("%v was sent as %v", request, sent)
			}
		}
		request := &api.SteerSagaRequest{Name: "a", Action: api.SteerSagaRequest_resolve_failed}
		request.ProtoReflect().SetUnknown([]byte{0xf8, 0x07, 1})
		_, _ = c.node.SteerSaga(c.t.Context(), request)
		if sent.GetNonce() == 0 || !sent.GetFailed() || sent.GetAction() != api.SteerSagaRequest_resolve || len(sent.ProtoReflect().GetUnknown()) > 0 {
			c.t.Errorf("a newer client's steer with no nonce was sent as %v", sent)
		}
	})
}

// A replica of the first release would stop at it, or run it otherwise.
func TestLevel1TakesNothingOfLevel2(t *testing.T) {
	inCluster(t, "", fsm.Level1, func(c *cluster) {
		c.cut(route.Coordinator)
		const step = "steps: [{name: a, action: http://shop.test, "
		for _, definition := range []string{
			step + "payload: '${a}'}]", step + "method: PUT}]", step + "compensate: http://shop.test, compensate_method: PUT}]",
			step + "headers: {X-A: b}}]", step + "refuse_on: [404]}]", step + "final_on: [404]}]",
			waitingSaga + "\nlabels: {a: b}", waitingSaga + "\nretention: 2h", waitingSaga + "\ntemplate: true\ninput: 1",
		} {
			if _, err := c.node.StartSaga(c.t.Context(), &api.StartSagaRequest{Name: "a", Definition: definition}); told(nil, err) != "FailedPrecondition" {
				c.t.Errorf("%q: %v", definition, err)
			}
		}
		_, err := c.node.SteerSaga(c.t.Context(), &api.SteerSagaRequest{Name: "a", Action: api.SteerSagaRequest_resolve_failed})
		c.expect(told(nil, err), "FailedPrecondition")
		_, err = c.node.ListSagas(c.t.Context(), &api.ListSagasRequest{Label: []string{"a=b"}})
		c.expect(told(nil, err), "FailedPrecondition")
	})
}

func TestAResourceIsForgottenOnlyWhereNoBranchIsLeft(t *testing.T) {
	for name, each := range map[string]struct {
		before         func(*cluster)
		gently, forced string
	}{
		"it is vacant":      {func(*cluster) {}, "OK", "OK"},
		"it has a branch":   {func(c *cluster) { c.branch(fsm.ID{}) }, "FailedPrecondition", "FailedPrecondition"},
		"it is unreachable": {func(c *cluster) { c.cut(orders) }, "FailedPrecondition", "OK"},
		"it was bound unbeknown to the node": {func(c *cluster) {
			c.log(&wire.Command{Kind: &wire.Command_Unbind{Unbind: &wire.Unbind{Resource: orders}}})
			_, err := c.node.Catalog.Refresh(c.t.Context())
			c.must(err)
			c.log(&wire.Command{Kind: &wire.Command_Bind{Bind: &wire.Binding{Resource: orders, Identity: "west"}}})
			c.branch(fsm.ID{})
		}, "FailedPrecondition", "FailedPrecondition"},
	} {
		for force, want := range map[bool]string{false: each.gently, true: each.forced} {
			inCluster(t, fmt.Sprint(name, "/force ", force), fsm.Level2, func(c *cluster) {
				each.before(c)
				_, err := c.node.ForgetResource(c.t.Context(), &api.ForgetResourceRequest{Resource: orders, Force: force})
				c.expect(told(nil, err), want)
			})
		}
	}
}

func TestAnOperatorFinishesOnlyWhatIsHeld(t *testing.T) {
	// Behind the answer are the counts of prepared and of committed branches.
	for verdict, want := range map[api.Verdict]string{api.Verdict_commit: "OK 3 2", api.Verdict_roll_back: "OK 3 1"} {
		inCluster(t, verdict.String(), fsm.Level2, func(c *cluster) {
			finish := func(id fsm.ID, verdict api.Verdict) string {
				_, err := c.node.FinishHeld(c.t.Context(), &api.FinishHeldRequest{Transaction: id.String(), Verdict: verdict})
				prepared, committed := c.db.count()
				return fmt.Sprintf("%s %d %d", told(nil, err), prepared, committed)
			}
			// A commit is forgotten before a fail-over, so no older branch is known to have aborted, unless its attempt is on record.
			older := c.request("", add("bob"))
			older.RequestId.ExpiresNs -= int64(time.Second)
			older.Branches = []*api.Branch{{Resource: orders, Identity: "east", ReadOnly: true}}
			c.expect(c.send(older), "committed, commit")
			c.logs[secondShard].deposed.Store(true) // which keeps that commit on record
			c.expect(c.send(c.withBranch(c.request(""))), "committed, commit")
			c.recoverFor(2 * time.Minute)
			c.failOver("s2")
			held := fsm.ID{Expires: 1}
			for _, id := range []fsm.ID{held, {Expires: 2}, c.idOf(older), {Expires: c.now()}} {
				c.branch(id)
			}
			c.expect(finish(c.idOf(older), verdict), "FailedPrecondition 4 1")
			c.expect(finish(fsm.ID{Expires: c.now()}, verdict), "FailedPrecondition 4 1")
			c.expect(finish(held, api.Verdict_wait), "InvalidArgument 4 1")
			c.cut(orders)
			c.expect(finish(held, verdict), "Unavailable 4 1")
			c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
				if call.GetResourceTask().GetFinish() != nil {
					return nil, errCut
				}
				return serve()
			})
			c.expect(finish(held, verdict), "DeadlineExceeded 4 1")
			c.heal()
			c.expect(finish(held, verdict), want)
		})
	}
}

func TestEnlistRefusesAnotherDatabase(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		id, numbers := c.begin(""), map[uint64]bool{}
		for _, step := range [][2]string{{"east", "OK"}, {"east", "OK"}, {"west", "FailedPrecondition"}} {
			enlistment, err := c.node.Enlist(c.t.Context(), &api.EnlistRequest{Transaction: id, Resource: orders, Identity: step[0]})
			c.expect(told(nil, err), step[1])
			if numbers[enlistment.GetBranch().GetNumber()] || enlistment.GetBranch().GetCertain() {
				c.t.Errorf("%v has another's number, or would not be looked for", enlistment)
			}
			numbers[enlistment.GetBranch().GetNumber()] = true
		}
	})
}

func (c *cluster) changeMembers(change *wire.MemberChange) {
	change.Version = c.roster().GetVersion()
	c.log(&wire.Command{Kind: &wire.Command_MemberChange{MemberChange: change}})
}

func TestNoChangeOfMembersCostsAGroupItsMajority(t *testing.T) {
	for _, each := range []struct{ earlier, down, leaderless, change, want string }{
		{"", "n3", "", "replace n3", "OK"},
		{"", "", "", "replace n3", "FailedPrecondition"},
		{"", "n2 n3", "", "replace n3", "FailedPrecondition"},
		{"", "n3", secondShard, "replace n3", "FailedPrecondition"},
		{"n2 is replaced", "n3", "", "replace n3", "FailedPrecondition"}, // the new n2 may hold nothing yet
		{"n2 is leaving", "n3", "", "replace n3", "FailedPrecondition"},
		{"", "", "", "remove n3", "OK"},
		{"", "n3", "", "remove n3", "OK"},
		{"", "n2", "", "remove n3", "FailedPrecondition"},
		{"", "", secondShard, "remove n3", "FailedPrecondition"},
	} {
		inCluster(t, fmt.Sprint(each), fsm.Level2, func(c *cluster) {
			switch each.earlier {
			case "n2 is replaced":
				c.changeMembers(&wire.MemberChange{Kind: &wire.MemberChange_Replace{Replace: &wire.Member{Node: "n2"}}})
				c.changeMembers(&wire.MemberChange{Kind: &wire.MemberChange_Claim{Claim: &wire.Member{Node: "n2", Directory: "new"}}})
			case "n2 is leaving":
				c.changeMembers(&wire.MemberChange{Kind: &wire.MemberChange_Remove{Remove: "n2"}})
			}
			for node := range strings.FieldsSeq(each.down) {
				c.down[node] = true
			}
			c.cut(each.leaderless)
			var err error
			version := c.roster().GetVersion()
			if each.change == "replace n3" {
				_, err = c.node.Cluster().ReplaceMember(c.t.Context(), &api.ReplaceMemberRequest{Name: "n3"})
			} else {
				_, err = c.node.Cluster().RemoveMember(c.t.Context(), &api.RemoveMemberRequest{Name: "n3"})
			}
			if c.expect(told(nil, err), each.want); (c.roster().GetVersion() != version) != (err == nil) {
				c.t.Errorf("the roster is %v after %v", c.roster(), err)
			}
		})
	}
}

func TestADamagedNodeGivesUpOnlyItsOwnPlace(t *testing.T) {
	own := []string{"d3 here:1", "d3 there:1", " here:1"}
	for _, damaged := range slices.Concat(own, []string{"old here:1", " there:1"}) {
		inCluster(t, damaged, fsm.Level2, func(c *cluster) {
			c.changeMembers(&wire.MemberChange{Kind: &wire.MemberChange_Announce{Announce: &wire.Member{Node: "n3", Directory: "d3", Address: "here:1"}}})
			c.down["n3"] = true
			directory, address, _ := strings.Cut(damaged, " ")
			ctx, done, err := c.node.admit(c.t.Context(), 0, 0)
			c.must(err)
			defer done()
			answer, err := c.node.Cluster().Abandon(ctx, &wire.Member{Node: "n3", Directory: directory, Address: address})
			replaced := roster.Member(c.roster(), "n3").GetDirectory() == ""
			if err != nil || replaced != slices.Contains(own, damaged) || replaced != (answer.GetObjection() == "") {
				c.t.Errorf("that n3 is replaced is %t: %q, %v", replaced, answer.GetObjection(), err)
			}
		})
	}
}
