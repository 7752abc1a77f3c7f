package sagas_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

func (p *player) start(name string, plan *wire.SagaPlan) *wire.SagaAnswer {
	command := &wire.SagaCommand{Kind: &wire.SagaCommand_Start{Start: &wire.SagaStart{Name: name, Plan: plan}}}
	return p.apply(&wire.Command{Kind: &wire.Command_RunSaga{RunSaga: opOf(name, command)}}).GetSaga()
}

func (p *player) list(request *api.ListSagasRequest) (names []string, completed uint64) {
	for {
		page := sagas.Merge(request, p.runs().ListSagas(request, p.now))
		for _, saga := range page.GetSagas() {
			names = append(names, saga.GetName())
		}
		if request.After = page.GetNext(); request.GetAfter() == "" {
			return names, page.GetCounts()[api.SagaCompleted]
		}
	}
}

func (p *player) expectEmpty(t *testing.T) {
	t.Helper()
	for key := range fsm.RowsOf(p.shard.Machine.Snapshot()) {
		t.Fatalf("the row %q is left", key)
	}
	if busy, _, _ := p.runs().SagaTotals(); busy || p.runs().Bytes() != 0 {
		t.Errorf("%d bytes are left after all have ended and expired; busy: %v", p.runs().Bytes(), busy)
	}
}

func TestSleepingSagasCostATickNothing(t *testing.T) {
	const sleepers = 10_000
	p := newPlayer(t)
	p.shard.Alone = true
	p.playAll("restore 1000000000")
	for i := range sleepers {
		plan := planOf([]string{"sleep=3600"})
		plan.Labels = []string{"all=yes", fmt.Sprint("tenth=", i%10)}
		p.start(fmt.Sprint("s", i), plan)
	}
	if tick := (&wire.RunTick{Retention: retention}); p.runs().Due(tick, time.Hour) || !p.runs().Due(tick, time.Hour+time.Second) {
		t.Error("a tick is due before their time, or not then")
	}
	for want, request := range map[int]*api.ListSagasRequest{sleepers: {State: api.SagaRunning}, sleepers / 10: {Label: []string{"all=yes", "tenth=3"}},
		111: {Prefix: "s2", Label: []string{"tenth=3"}}, 0: {Label: []string{"tenth="}}} {
		if names, _ := p.list(request); len(names) != want {
			t.Errorf("%v lists %d sagas, want %d", request, len(names), want)
		}
	}
	for _, p.now = range []time.Duration{2 * time.Hour, 3 * time.Hour} {
		p.tick()
	}
	p.expectEmpty(t)
}

func TestAFullShardRefusesOnlyNewSagas(t *testing.T) {
	p := newPlayer(t)
	p.playAll("restore 100")
	plan := planOf([]string{"call"})
	if first, second, again := p.start("old", plan), p.start("new", plan), p.start("old", plan); first != nil || again != nil || second.GetObjection() != wire.SagaAnswer_FULL {
		t.Errorf("the answers are %v, %v and %v", first, second, again)
	}
}

func TestSagasAreListedByNameUntilTheyExpire(t *testing.T) {
	p := newPlayer(t)
	for name, sleep := range map[string]string{"a": "sleep=99", "ab": "sleep=1", "ac": "sleep=8", "ad": "sleep=1", "b": "sleep=1", "c": "sleep=99"} {
		p.start(name, planOf([]string{sleep}))
	}
	p.playAll("wait 10")
	p.shard.Alone, p.coordinator.Alone = true, true
	expect := func(want string, request *api.ListSagasRequest) {
		request.Limit = 2
		if names, completed := p.list(request); fmt.Sprint(names, completed) != want {
			t.Errorf("%v lists %v of %d, want %s", request, names, completed, want)
		}
	}
	for want, request := range map[string]*api.ListSagasRequest{"[a ab ac ad b c] 4": {}, "[a ab ac ad] 4": {Prefix: "a"},
		"[ab ac ad b] 4": {State: api.SagaCompleted}, "[a c] 4": {State: api.SagaRunning}, "[] 4": {Prefix: "a", After: "b"}} {
		expect(want, request)
	}
	if page := p.runs().List(&api.ListWorkflowsRequest{}); len(page.GetWorkflows()) > 0 || len(p.runs().Types()) > 0 {
		t.Errorf("they show among the workflows of users' own types: %v", page)
	}
	p.playAll("wait 55")
	expect("[a ac c] 1", &api.ListSagasRequest{})
	// One whose callback is never delivered expires too.
	p.playAll("start callback call; done; failed; wait 100")
	p.expectEmpty(t)
}

func (p *player) history() (lines []string) {
	for i, event := range p.runs().History(&api.GetWorkflowHistoryRequest{Name: api.SagaPrefix + "s"}).GetEvents() {
		line := strings.Join(strings.Fields(fmt.Sprintln(i, event.GetKind(), event.GetName(), event.GetValue(), event.GetError())), " ")
		if event.GetKind() == api.WorkflowEvent_done || event.GetKind() == api.WorkflowEvent_failed {
			line += fmt.Sprint(" of ", event.GetOp())
		}
		lines = append(lines, line)
	}
	return lines
}

func TestASagaHasAHistoryThatDoesNotGrowWithItsTries(t *testing.T) {
	p := newPlayer(t)
	p.playAll("start call+undo signal=go sleep=1 txn; signal go bytes=2; failed; retry; failed; retry; done bytes=3; wait 2; refused; failed; retry; failed; back resolve")
	const want = "0 started; 1 step A; 2 signal go 11; 3 done A 111 of 1; 4 await B; 5 done B of 4; 6 timer C; 7 done C of 6; 8 atomic D; " +
		"9 failed D refused of 8; 10 compensating; 11 undo A; 12 resolved A; 13 done A of 11; 14 compensated"
	if got := strings.Join(p.history(), "; "); got != want {
		t.Errorf("the history is\n%s, want\n%s", got, want)
	}
	if steps := sagas.Describe(p.saga(), p.now).GetSteps(); steps[0].GetResult() != "111" || steps[1].GetResult() != "11" || steps[2].GetResult() != "" {
		t.Errorf("the steps are %v", steps)
	}
}

func TestAMoveStoresNeitherTheDefinitionNorEarlierResultsAgain(t *testing.T) {
	p, plan := newPlayer(t), planOf([]string{"call", "call", "call"})
	plan.Steps[2].Action.Body = strings.Repeat("x", 100_000) + "${A}"
	p.start("s", plan)
	p.playAll("done bytes=50000; done bytes=40000")
	for key, row := range fsm.RowsOf(p.shard.Machine.Snapshot()) {
		if key[:1] == fsm.RunTable && len(row) > 400 {
			t.Errorf("the run's own row has %d bytes", len(row))
		}
	}
	if saga := p.runs().Defined("s"); !proto.Equal(saga.GetStart().GetPlan(), plan) || len(saga.GetProgress().GetSteps()[0].GetResult()) != 50000 {
		t.Errorf("a try gets %.300v", saga)
	}
	if p.playAll("done"); p.runs().Bytes() > 92_000 {
		t.Errorf("it has ended, and still takes %d bytes", p.runs().Bytes())
	}
}

func TestNoOperationOfAWorkersOrAnOperatorsReachesASaga(t *testing.T) {
	p := newPlayer(t)
	p.playAll("start call+undo")
	for _, op := range []*wire.RunOp{
		{Operation: &api.WorkflowOperation{Kind: &api.WorkflowOperation_Cancel_{Cancel: &api.WorkflowOperation_Cancel{}}}},
		{Operation: &api.WorkflowOperation{Kind: &api.WorkflowOperation_Record_{Record: &api.WorkflowOperation_Record{
			Fence: p.saga().GetProgress().GetTurn(), Then: api.WorkflowOperation_Record_release}}}},
		{Operation: &api.WorkflowOperation{}, Steer: &api.SteerWorkflowRequest{Action: api.SteerWorkflowRequest_retry}},
	} {
		op.Operation.Name = api.SagaPrefix + "s"
		if p.runs().Draft(sagas.Env{}).Run(op) == nil {
			t.Errorf("%v is taken", op)
		}
	}
	lease := &wire.RunLease{Name: api.SagaPrefix + "s", Fence: p.saga().GetProgress().GetTurn()}
	p.apply(&wire.Command{Kind: &wire.Command_RunTick{RunTick: &wire.RunTick{Lapsed: []*wire.RunLease{lease}}}})
	if names, _, _ := p.runs().Waiting(workflow.Queue{Type: api.SagaType}, 0, 1); len(names) > 0 || !p.runs().Awaits(lease.GetFence()) {
		t.Errorf("its lease has lapsed, and a worker is offered %v", names)
	}
}
