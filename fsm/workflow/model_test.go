package workflow_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

// Workers of any age, operators and transactions act at random. Whatever is refused, a history is exactly the records
// that committed, each under the latest lease, and in the end nothing is left.
func TestRandomLogsKeepTheInvariants(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(30) {
		m := &model{rig: newRig(t, 0), Rand: rand.New(rand.NewPCG(seed, 0)), fences: map[string][]uint64{}, seen: seen}
		m.Alone = seed >= 3
		for range 400 {
			m.act()
			m.checkIndexes()
		}
		m.endAll()
	}
	for _, want := range []string{"ok", "fenced", "blocked", "check_failed", "no_run", "record", "stuck", "diverged", "completed"} {
		if seen[want] == 0 {
			t.Errorf("no seed brought this about: %s", want)
		}
	}
}

type model struct {
	*rig
	*rand.Rand
	fences   map[string][]uint64
	prepared []func(commit bool)
	seen     map[string]int
}

var names = []string{"a", "b", "c"}

func pick[T any](m *model, all ...T) T { return all[m.IntN(len(all))] }

func (m *model) act() {
	name := pick(m, names...)
	m.now += time.Millisecond
	fence := pick(m, append([]uint64{0}, m.fences[name][max(0, len(m.fences[name])-2):]...)...)
	switch m.IntN(12) {
	case 0, 1:
		if fence := m.claim(name, pick(m, "v1", "v2")); fence != 0 {
			if all := m.fences[name]; len(all) > 0 && fence <= all[len(all)-1] {
				m.t.Fatalf("the fence %d follows %v", fence, all)
			}
			m.fences[name] = append(m.fences[name], fence)
		}
	case 2:
		m.lapse(name, fence)
	case 3:
		m.tick(&wire.RunTick{NowMs: m.Int64N(10), ForgetBefore: int64(m.now) - m.Int64N(int64(50*time.Millisecond))})
	case 4, 5:
		if len(m.prepared) > 0 {
			m.prepared[0](m.IntN(2) == 0)
			m.prepared = m.prepared[1:]
		}
	case 6, 7:
		m.send(pick(m, startAt(name, pick(m, "order", "refund"), m.Int64N(5), map[string]string{"k": pick(m, "x", "y")}), signal(name, "1"), cancel(name),
			steer(name, pick(m, api.SteerWorkflowRequest_retry, api.SteerWorkflowRequest_resolve, api.SteerWorkflowRequest_end_compensated))))
	default:
		m.record(name, fence)
	}
}

func (m *model) send(op *wire.RunOp) (got string, prepared bool) {
	if prepared = m.IntN(3) == 0; !prepared {
		got = m.try(op)
	} else {
		var finish func(bool)
		if got, finish = m.prepare(op); got == "ok" {
			m.prepared = append(m.prepared, finish)
		}
	}
	m.seen[got]++
	return got, prepared
}

func (m *model) record(name string, fence uint64) {
	before := m.get(name)
	with := &record{Fence: fence, Position: before.GetEvents() - pick(m, uint32(0), 0, 0, 1), WakeMs: m.Int64N(10),
		Then: pick(m, api.WorkflowOperation_Record_keep, api.WorkflowOperation_Record_keep, release, suspend, stuck, diverged)}
	if task := m.runs().Task(&wire.RunLease{Name: name, Fence: fence}, new(0)); task != nil {
		with.Accepted = pick(m, task.GetAccepted(), task.GetReceived())
	}
	kinds := pick(m, []kind{step}, []kind{step, done}, []kind{api.WorkflowEvent_cancel}, []kind{api.WorkflowEvent_started}, []kind{completed}, []kind{compensated})
	got, prepared := m.send(log(name, with, kinds...))
	want := before.GetEvents()
	if got == "ok" {
		if all := m.fences[name]; fence != all[len(all)-1] || before.GetWorker() == "" || with.GetPosition() != before.GetEvents() ||
			before.GetCancel() != "" && kinds[0] == completed {
			m.t.Fatalf("%v is taken for %v, whose fences are %v", with, before, all)
		}
		if m.seen["record"]++; !prepared && kinds[0] == api.WorkflowEvent_started {
			want = 1
		} else if !prepared {
			want += uint32(len(kinds))
		}
	}
	if has := m.runs().History(&api.GetWorkflowHistoryRequest{Name: name}).GetEvents(); len(has) != int(want) {
		m.t.Fatalf("after %v (%s) the history is %v, and should have %d events", with, got, has, want)
	}
}

func (m *model) checkIndexes() {
	for _, name := range names {
		run, busy := m.runs().Get(name)
		if run == nil {
			continue
		}
		m.seen[run.GetState()]++
		queued, _, _ := m.runs().Waiting(workflow.Queue{Type: run.GetType()}, 0, len(names))
		parked, _, _ := m.runs().Waiting(workflow.Queue{Type: run.GetType(), Build: "v3"}, 0, len(names))
		leased := false
		for other := range m.runs().Leases() {
			leased = leased || other == name
		}
		listed := m.runs().List(&api.ListWorkflowsRequest{State: run.GetState(), Type: run.GetType(), Label: []string{"k=" + run.GetLabels()["k"]}})
		if slices.Contains(queued, name) != (run.GetQueued() && !busy) || slices.Contains(parked, name) != (run.GetState() == api.WorkflowDiverged && !busy) ||
			leased != (run.GetWorker() != "") || run.GetWakeMs() != 0 && !m.runs().Due(&wire.RunTick{NowMs: run.GetWakeMs()}, 0) ||
			!slices.ContainsFunc(listed.GetWorkflows(), func(w *api.Workflow) bool { return w.GetName() == name }) {
			m.t.Fatalf("%v: the queues are %v and %v, the list is %v, and it is leased: %t", run, queued, parked, listed, leased)
		}
	}
}

func (m *model) endAll() {
	for _, finish := range m.prepared {
		finish(true)
	}
	m.restart()
	m.tick(&wire.RunTick{})
	for _, name := range names {
		m.try(steer(name, api.SteerWorkflowRequest_end_compensated))
	}
	if m.tick(&wire.RunTick{ForgetBefore: 1 << 60}); m.rows() != 0 || m.runs().Bytes() != 0 {
		m.t.Fatalf("%d rows and %d bytes are left", m.rows(), m.runs().Bytes())
	}
}

func TestASearchAcrossShardsFindsEachMatchOnceAndInOrder(t *testing.T) {
	shards, random := []*rig{newRig(t, 0), newRig(t, 0)}, rand.New(rand.NewPCG(1, 2))
	var all []*api.Workflow
	for i := range 10_000 {
		r, name := shards[i%2], fmt.Sprint("run-", i)
		r.Alone = true
		r.expect("ok", startAt(name, fmt.Sprint("type-", random.IntN(3)), 1+random.Int64N(1000),
			map[string]string{"common": fmt.Sprint(random.IntN(2)), "rare": fmt.Sprint(random.IntN(500))}))
		if random.IntN(100) == 0 {
			r.expect("ok", log(name, &record{Fence: r.claim(name, "v1"), Then: stuck}))
		}
		all = append(all, r.get(name))
	}
	slices.SortFunc(all, func(a, b *api.Workflow) int {
		return slices.Compare([]byte(workflow.Position(a)), []byte(workflow.Position(b)))
	})
	for _, request := range []*api.ListWorkflowsRequest{{}, {Type: "type-1", Limit: 70}, {State: "stuck", Limit: 7}, {Label: []string{"common=1"}},
		{Label: []string{"common=1", "rare=7"}, Limit: 2}, {Label: []string{"common=0"}, State: "stuck"}, {Label: []string{"common=0"}, Type: "type-2", State: "running"},
		{StartedSinceMs: 100, StartedBeforeMs: 200}} {
		var got, want []string
		labels, _ := api.ParseLabels(request.GetLabel())
		for _, w := range all {
			if slices.Contains([]string{"", w.GetType()}, request.GetType()) && slices.Contains([]string{"", w.GetState()}, request.GetState()) &&
				slices.Contains([]string{"", w.GetLabels()["common"]}, labels["common"]) && slices.Contains([]string{"", w.GetLabels()["rare"]}, labels["rare"]) &&
				w.GetStartedMs() >= request.GetStartedSinceMs() && (request.GetStartedBeforeMs() == 0 || w.GetStartedMs() < request.GetStartedBeforeMs()) {
				want = append(want, w.GetName())
			}
		}
		for more := true; more; {
			page := workflow.MergeLists(request, []*api.ListWorkflowsResponse{shards[0].runs().List(request), shards[1].runs().List(request)})
			for _, w := range page.GetWorkflows() {
				got = append(got, w.GetName())
			}
			request.After, more = page.GetNext(), page.GetNext() != ""
		}
		if !slices.Equal(got, want) || len(want) == 0 {
			t.Errorf("%v finds %d runs, want %d", request, len(got), len(want))
		}
	}
}
