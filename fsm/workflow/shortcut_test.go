package workflow_test

import (
	"slices"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

func TestRecordsThatShareACommandAreEachCheckedAndLoggedOnce(t *testing.T) {
	r := newRig(t, 0)
	fences := map[string]uint64{}
	for _, name := range []string{"a", "locked", "lapsed"} {
		r.expect("ok", start(name))
		fences[name] = r.claim(name, "v1")
	}
	r.lapse("lapsed", fences["lapsed"])
	_, finish := r.prepare(cancel("locked"))
	first := func(name string, kinds ...kind) *wire.RunOp {
		return log(name, &record{Fence: fences[name], Position: 1}, kinds...)
	}
	// The last has the place and the length of the first, and is no copy of it.
	if unlogged := r.recordAll(first("a", step, done), first("locked", completed), first("lapsed", step), first("none", step), first("a", step, done), first("a", step, step)); !slices.Equal(unlogged, []uint32{1, 2, 3, 5}) {
		t.Errorf("the unlogged are %v", unlogged)
	}
	finish(false)
	r.stands("a", "running held step done")
	r.stands("locked", "running held")
	r.stands("lapsed", "running queued")
}

func TestALateCopyOfARecordDoesNotFitAFreshHistory(t *testing.T) {
	r := newRig(t, 0)
	r.expect("ok", start("a"))
	fence := r.claim("a", "v1")
	first := log("a", &record{Fence: fence, Position: 1}, step, done)
	if unlogged := r.recordAll(first, log("a", &record{Fence: fence, Position: 3}, api.WorkflowEvent_started), first); !slices.Equal(unlogged, []uint32{2}) {
		t.Errorf("the unlogged are %v", unlogged)
	}
	r.stands("a", "running queued")
}

func TestAStartsClaimGetsOnlyARunThatItHasJustMade(t *testing.T) {
	r := newRig(t, 0)
	claiming := func(request *wire.Id, op *wire.RunOp) []*wire.RunLease {
		op.Claim = &wire.RunClaim{Worker: "w", Build: "v1"}
		return r.apply(&wire.Command{Kind: &wire.Command_Execute{Execute: &wire.Execute{Request: request, Ops: opsOf([]*wire.RunOp{op})}}}).GetRun().GetClaimed()
	}
	request := r.id()
	leases := claiming(request, start("a"))
	if len(leases) != 1 || len(claiming(request, start("a"))) > 0 || len(claiming(r.id(), startAt("a", "order", 2, nil))) > 0 || r.claim("a", "v1") != 0 {
		t.Fatalf("the first start has got %v, and another may have too", leases)
	}
	r.expect("ok", log("a", &record{Fence: leases[0].GetFence(), Position: 1}, step))
	r.stands("a", "running held step")

	r.expect("ok", start("queued"))
	if leases := claiming(r.id(), startAt("queued", "order", 2, nil)); len(leases) > 0 {
		t.Errorf("a second start has got %v", leases)
	}
	r.stands("queued", "running queued")
}
