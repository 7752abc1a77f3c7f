package monitor

import (
	"cmp"
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/internal/wire"
)

// consult asks the groups' leaders, or else this node's replicas, and tells whether it was the replicas.
func consult[T any](ctx context.Context, m *Monitor, ask func(context.Context, Node) (T, error), recall func(Node, coordinator.Machine) T) (answer T, recalled bool, _ error) {
	node, err := m.node()
	if err != nil {
		return answer, false, err
	}
	if m.healthy() || node.Coordinator == nil {
		ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
		defer cancel()
		answer, err = ask(ctx, node)
		if code := status.Code(err); node.Coordinator == nil || code != codes.Unavailable && code != codes.ResourceExhausted {
			return answer, false, err
		}
	}
	node.view(func(s coordinator.Machine) { answer = recall(node, s) })
	return answer, true, nil
}

// Sagas returns one page of the sagas.
func (m *Monitor) Sagas(ctx context.Context, request *api.ListSagasRequest) (_ *api.ListSagasResponse, recalled bool, _ error) {
	return consult(ctx, m,
		func(ctx context.Context, n Node) (*api.ListSagasResponse, error) {
			return n.Service.ListSagas(ctx, request)
		},
		func(n Node, s coordinator.Machine) *api.ListSagasResponse {
			pages := []*api.ListSagasResponse{s.Sagas().List(request, s.Now())}
			n.viewShards(func(each *shard.State) { pages = append(pages, each.Runs().ListSagas(request, s.Now())) })
			return sagas.Merge(request, pages...)
		})
}

// viewShards reads each of this node's replicas of a shard.
func (n Node) viewShards(read func(*shard.State)) {
	for _, group := range n.Replicas {
		if state, isShard := group.Machine().(*replica.State[*shard.State]); isShard {
			state.View(read)
		}
	}
}

// Named is what goes by one name, or by a transaction's id. A transaction, a saga and a run may share a name; each is nil if there is none.
type Named struct {
	Transaction *api.Answer
	Saga        *api.Saga
	// Run has the first page of its history. RunUnknown means that its shard has not answered.
	Run        *api.WorkflowHistory
	RunUnknown bool
}

// Found reports whether anything is on record.
func (n Named) Found() bool { return n.Transaction != nil || n.Saga != nil || n.Run != nil }

// Lookup finds what is on record under a name, or else under that text as a transaction's id.
func (m *Monitor) Lookup(ctx context.Context, name string) (named Named, recalled bool, err error) {
	var calls sync.WaitGroup
	calls.Go(func() {
		named, recalled, err = consult(ctx, m,
			func(ctx context.Context, n Node) (Named, error) { return n.askName(ctx, name) },
			func(n Node, s coordinator.Machine) Named { return n.recallName(s, name) })
	})
	run, runErr := m.run(ctx, name)
	calls.Wait()
	named.Run, named.RunUnknown = run, runErr != nil
	return named, recalled, err
}

// onRecord is nil for an answer that tells nothing. It drops the stored reads and response, which may be megabytes that no viewer shows.
func onRecord(answer *api.Answer) *api.Answer {
	if answer.GetCause() == api.Cause_no_record && answer.GetOutcome() == api.Outcome_unknown && answer.GetLatestAttempt() == nil {
		return nil
	}
	answer.Reads, answer.Pages, answer.Reply = nil, nil, nil
	return answer
}

func (n Node) askName(ctx context.Context, name string) (named Named, _ error) {
	answer, err := n.Service.GetOutcome(ctx, &api.GetOutcomeRequest{Subject: &api.GetOutcomeRequest_Name{Name: name}})
	if _, notID := service.ParseListed(name); err == nil && notID == nil && onRecord(answer) == nil {
		answer, err = n.Service.GetOutcome(ctx, &api.GetOutcomeRequest{Subject: &api.GetOutcomeRequest_Transaction{Transaction: name}})
	}
	if err != nil {
		return named, err
	}
	named.Transaction = onRecord(answer)
	if named.Saga, err = n.Service.GetSaga(ctx, &api.GetSagaRequest{Name: name}); status.Code(err) == codes.NotFound {
		err = nil
	}
	return named, err
}

func (n Node) recallName(s coordinator.Machine, name string) (named Named) {
	reply := s.Lookup(&wire.Lookup{Name: name})
	named.Transaction = onRecord(n.Service.OutcomeOfName(name, reply.GetDecision(), reply.GetLatest()))
	if id, notID := service.ParseListed(name); notID == nil && named.Transaction == nil {
		named.Transaction = onRecord(n.Service.OutcomeOfAttempt(s.Attempt(id)))
	}
	saga := s.Sagas().Get(name)
	n.viewShards(func(each *shard.State) { saga = cmp.Or(each.Runs().Saga(name), saga) })
	if saga != nil {
		named.Saga = sagas.Describe(saga, s.Now())
	}
	return named
}
