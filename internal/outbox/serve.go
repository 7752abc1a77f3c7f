package outbox

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

// Call wraps a call for the runner on a replica of the coordinator.
func Call(call *wire.OutboxCall) *wire.Call {
	return &wire.Call{Group: route.Coordinator, Kind: &wire.Call_Outbox{Outbox: call}}
}

// Takes implements route.Handler.
func (*Runner) Takes(call *wire.Call) bool { return call.GetOutbox() != nil }

// Serve implements route.Server.
func (r *Runner) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	select {
	case <-r.started:
	default:
		return nil, replica.ErrNotLeader
	}
	answer, err := r.serve(ctx, call.GetOutbox())
	if err != nil {
		return nil, fmt.Errorf("relays: %w", err)
	}
	return &wire.Result{Outbox: answer}, nil
}

func (r *Runner) serve(ctx context.Context, call *wire.OutboxCall) (*wire.OutboxAnswer, error) {
	if call.GetDiagnose() {
		plans := r.plans()
		findings := inParallel(plans, func(plan *wire.RelayPlan) []*api.Finding { return r.with.diagnose(ctx, plan, plans) })
		return &wire.OutboxAnswer{Findings: slices.Concat(findings...)}, nil
	}
	if err := r.log.ReadBarrier(ctx); err != nil {
		return nil, err
	}
	relays, leading := r.reconcile()
	if !leading {
		return nil, replica.ErrNotLeader
	}
	switch kind := call.GetKind().(type) {
	case *wire.OutboxCall_Add_:
		return r.add(ctx, kind.Add.GetPlan(), kind.Add.GetForce())
	case *wire.OutboxCall_Remove:
		return r.change(ctx, &wire.Command{Kind: &wire.Command_RemoveRelay{RemoveRelay: kind.Remove}})
	case *wire.OutboxCall_List:
		return &wire.OutboxAnswer{Relays: inParallel(relays, func(each *relay) *api.Relay { return each.describe(ctx, r.with.Node) })}, nil
	case *wire.OutboxCall_Retry:
		return steer(relays, kind.Retry.GetRelay(), func(each *relay) *wire.OutboxAnswer { return each.retry(kind.Retry.GetEvent()) }), nil
	case *wire.OutboxCall_DeadLetter:
		return steer(relays, kind.DeadLetter.GetRelay(), func(each *relay) *wire.OutboxAnswer { return each.deadLetter(ctx, kind.DeadLetter.GetEvent()) }), nil
	default:
		return nil, fmt.Errorf("the runner does not serve %T", kind)
	}
}

func steer(relays []*relay, name string, do func(*relay) *wire.OutboxAnswer) *wire.OutboxAnswer {
	if at := slices.IndexFunc(relays, func(each *relay) bool { return each.plan.GetName() == name }); at >= 0 {
		return do(relays[at])
	}
	return &wire.OutboxAnswer{Objection: coordinator.NoSuchRelay(name)}
}

func (r *Runner) add(ctx context.Context, plan *wire.RelayPlan, force bool) (*wire.OutboxAnswer, error) {
	r.adding.Lock()
	defer r.adding.Unlock()
	var objection string
	r.state.View(func(s coordinator.Machine) { objection = s.RelayObjection(plan) })
	switch {
	case objection != "":
	case force: // what else is wrong only stops the relay until it is fixed
		objection = failures(r.with.diagnoseRivals(ctx, plan, r.plans()))
	default:
		objection = failures(r.with.admit(ctx, plan, r.plans()))
	}
	if objection != "" {
		return &wire.OutboxAnswer{Objection: objection}, nil
	}
	return r.change(ctx, &wire.Command{Kind: &wire.Command_AddRelay{AddRelay: plan}})
}

// failures has a line for each check that failed, and then the fixes alone, so that they can be pasted together.
func failures(findings []*api.Finding) string {
	var lines, fixes []string
	for _, finding := range findings {
		if !finding.GetOk() {
			lines = append(lines, strings.Join(strings.Fields(finding.GetDetail()), " "))
		}
		if !finding.GetOk() && finding.GetMend() != "" {
			fixes = append(fixes, finding.GetMend())
		}
	}
	if len(fixes) > 0 {
		lines = append(append(lines, "to fix that:"), fixes...)
	}
	return strings.Join(lines, "\n")
}

func (r *Runner) change(ctx context.Context, command *wire.Command) (*wire.OutboxAnswer, error) {
	result, err := r.log.Propose(ctx, command)
	r.reconcile()
	return &wire.OutboxAnswer{Objection: result.GetCoordinator().GetObjection()}, err
}

func inParallel[In, Out any](items []In, do func(In) Out) []Out {
	results := make([]Out, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { results[i] = do(item) })
	}
	all.Wait()
	return results
}
