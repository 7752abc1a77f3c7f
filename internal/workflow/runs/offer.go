package runs

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

// A poll that has found nothing makes an offer. A start that takes it up logs the claim with the run, which saves a round.

// promisePatience is how long a poll waits for the starts that have taken its offer up. The lease of a later one lapses.
const promisePatience = api.WorkflowLease / 2

type offer struct {
	request *api.PollWorkflowsRequest
	// handed gets a task or nil for each promise.
	handed   chan *api.WorkflowTask
	promised int
}

// offers is those that stand, by type and oldest first.
type offers struct {
	mu     sync.Mutex
	byType map[string][]*offer
}

func (all *offers) make(request *api.PollWorkflowsRequest) *offer {
	o := &offer{request: request, handed: make(chan *api.WorkflowTask, request.GetLimit())}
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, kind := range request.GetTypes() {
		if request.GetLimits()[kind] == 0 { // or else the run has to wait for its turn
			all.byType[kind] = append(all.byType[kind], o)
		}
	}
	return o
}

// withdraw returns how many starts have taken an offer up.
func (all *offers) withdraw(o *offer) (promised int) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, kind := range o.request.GetTypes() {
		if all.byType[kind] = slices.DeleteFunc(all.byType[kind], func(other *offer) bool { return other == o }); len(all.byType[kind]) == 0 {
			delete(all.byType, kind)
		}
	}
	return o.promised
}

// takeUp returns nil if no poll has room for a run of this type.
func (all *offers) takeUp(kind string) *offer {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, o := range all.byType[kind] {
		if o.promised < cap(o.handed) {
			o.promised++
			return o
		}
	}
	return nil
}

// offer waits for a nudge or a time, or until starts have handed a poll their runs.
func (t *term) offer(ctx context.Context, request *api.PollWorkflowsRequest, wake <-chan struct{}, until time.Time) (tasks []*api.WorkflowTask, _ error) {
	o, timer := t.offers.make(request), time.NewTimer(time.Until(until))
	defer timer.Stop()
	for kept, promised := 0, -1; kept != promised; {
		select {
		case task := <-o.handed:
			if kept++; task != nil {
				tasks = append(tasks, task)
			}
		case <-wake:
		case <-timer.C:
			if promised >= 0 {
				return tasks, nil
			}
		case <-t.over:
			t.offers.withdraw(o)
			return nil, replica.ErrNotLeader
		case <-ctx.Done():
			t.offers.withdraw(o)
			return nil, ctx.Err()
		}
		if promised < 0 {
			promised, wake = t.offers.withdraw(o), nil
			timer.Reset(promisePatience)
		}
	}
	return tasks, nil
}

// loneStart returns the operation of a call that only starts a run with no key, or else nil. A large input would make the poll's answer too long.
func loneStart(call *wire.Call) *wire.RunOp {
	if ops := call.GetCommand().GetExecute().GetOps(); len(ops) == 1 {
		if start := ops[0].GetRun().GetOperation().GetStart(); start != nil && start.GetKey() == "" && len(start.GetInput()) <= workflow.PageBytes/api.MaxPolledRuns {
			return ops[0].GetRun()
		}
	}
	return nil
}

// start commits a lone start, with a claim if a poll waits for its type.
func (l *Leader) start(ctx context.Context, call *wire.Call, op *wire.RunOp) (*wire.Result, error) {
	t, busy := l.term.Load(), false
	l.view(func(s *workflow.State) { busy = s.Busy(op.GetOperation().GetName()) })
	var o *offer
	if t != nil && !busy {
		o = t.offers.takeUp(op.GetOperation().GetStart().GetType())
	}
	if o == nil {
		return l.Commits.Serve(ctx, call)
	}
	// The caller may send its own again, to another leader.
	execute := call.GetCommand().GetExecute()
	claiming := &wire.Op{Kind: wire.Op_RUN, Key: execute.GetOps()[0].GetKey(), Position: execute.GetOps()[0].GetPosition(), Run: &wire.RunOp{
		Operation: op.GetOperation(), AtMs: op.GetAtMs(), Id: op.GetId(), Digest: op.GetDigest(), Claim: &wire.RunClaim{Worker: o.request.GetWorker(), Build: o.request.GetBuild()}}}
	result, err := l.Commits.Serve(ctx, &wire.Call{Patience: call.GetPatience(), Kind: &wire.Call_Command{Command: &wire.Command{Now: call.GetCommand().GetNow(), Clock: call.GetCommand().GetClock(),
		Kind: &wire.Command_Execute{Execute: &wire.Execute{Request: execute.GetRequest(), Age: execute.GetAge(), Ops: []*wire.Op{claiming}}}}}})
	var task *api.WorkflowTask
	room := workflow.PageBytes
	for _, lease := range result.GetRun().GetClaimed() {
		l.view(func(s *workflow.State) { task = s.Task(lease, &room) })
	}
	o.handed <- task
	return result, err
}
