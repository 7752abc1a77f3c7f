// Package monitor finds out how the cluster stands, for the metrics and the dashboard.
//
// It asks the groups' leaders. For a group that has none it falls back on this
// node's own replica, which may be behind, and says that it has.
package monitor

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/tcc"
)

const (
	// surveyTimeout keeps a scrape of a broken cluster well within Prometheus's 10 s.
	surveyTimeout = 4 * time.Second
	// leaderTimeout is how long one question waits for a leader: about an election.
	leaderTimeout = 1500 * time.Millisecond
)

// Node is the node that a Monitor looks from, as it is at one moment.
type Node struct {
	Service  *service.Service
	Replicas map[string]*replica.Group
	// Coordinator is nil unless that group has a replica here.
	Coordinator *replica.State[coordinator.Machine]
}

// Monitor is safe for concurrent use.
type Monitor struct {
	node    func() (Node, error)
	healthy func() bool
	surveys singleflight.Group
}

// New returns a monitor. It asks for the node at every look, since replicas come and go.
func New(node func() (Node, error), healthy func() bool) *Monitor {
	return &Monitor{node: node, healthy: healthy}
}

// Survey is the cluster at about one moment. Its readers share it, and must not change it.
type Survey struct {
	Status *api.Status
	// Transactions has the part of a group in Recalled from this node's replica.
	Transactions *api.ListTransactionsResponse
	Recalled     []string
	// Sagas counts them by state. It is nil if neither a leader nor a replica here could tell.
	Sagas map[string]uint64
	// Workflows is nil unless every shard's leader answered.
	Workflows *api.WorkflowSummary
	// Relays is empty unless the coordinator's leader, which runs them, answered.
	Relays []*api.Relay
	// Unrelayed is nil unless the shards are known to hold events that no relay drains.
	Unrelayed *api.UnrelayedEvents
}

// Survey shares its work with callers that arrive meanwhile, so many viewers cost little more than one.
func (m *Monitor) Survey() (*Survey, error) {
	shared, err, _ := m.surveys.Do("", func() (any, error) { return m.survey() })
	survey, _ := shared.(*Survey)
	return survey, err
}

func (m *Monitor) survey() (*Survey, error) {
	node, err := m.node()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), surveyTimeout)
	defer cancel()
	var s Survey
	var statusErr, listErr error
	var calls sync.WaitGroup
	calls.Go(func() { s.Status, statusErr = node.Service.GetStatus(ctx, &api.GetStatusRequest{}) })
	calls.Go(func() {
		list, _, _ := m.Sagas(ctx, &api.ListSagasRequest{Limit: 1})
		s.Sagas = list.GetCounts()
	})
	calls.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
		defer cancel()
		s.Workflows, _ = node.Service.SummarizeWorkflows(ctx, &api.SummarizeWorkflowsRequest{})
	})
	calls.Go(func() {
		if m.healthy() {
			list, _ := node.Service.ListRelays(ctx, &api.ListRelaysRequest{})
			s.Relays, s.Unrelayed = list.GetRelays(), list.GetUnrelayed()
		}
	})
	if s.Transactions, listErr = node.Service.ListTransactions(ctx, &api.ListTransactionsRequest{}); len(s.Transactions.GetUnreachable()) > 0 {
		s.Recalled = node.recall(ctx, s.Transactions)
	}
	calls.Wait()
	return &s, cmp.Or(statusErr, listErr)
}

// recall returns the groups that it stood in for.
func (n Node) recall(ctx context.Context, list *api.ListTransactionsResponse) (groups []string) {
	prepared := map[string][]rm.Branch{}
	for _, name := range list.GetUnreachable() {
		if n.Replicas[name] == nil {
			continue
		}
		groups = append(groups, name)
		if state, isShard := n.Replicas[name].Machine().(*replica.State[*shard.State]); isShard {
			state.View(func(s *shard.State) { prepared[name] = rm.BranchesOf(s.Survey().GetPrepared()) })
		}
	}
	if len(groups) == 0 {
		return nil
	}
	listed := func(t *api.Transaction) bool { return slices.Contains(t.GetInDoubt(), tcc.Name) }
	if slices.Contains(groups, route.Coordinator) && !slices.ContainsFunc(list.GetTransactions(), listed) {
		n.view(func(s coordinator.Machine) { prepared[tcc.Name] = tcc.Branches(s.Reservations().Reservations()) })
	}
	n.Service.Recall(ctx, list, prepared, func(lookup *wire.Lookup) (reply *wire.CoordinatorAnswer) {
		n.view(func(s coordinator.Machine) { reply = s.Lookup(lookup) })
		return reply
	})
	return groups
}

// view reads this node's replica of the coordinator, if it has one.
func (n Node) view(read func(coordinator.Machine)) {
	if n.Coordinator != nil {
		n.Coordinator.View(read)
	}
}

// Nodes tells for each node that has a replica whether this one reaches it.
func (s *Survey) Nodes() map[string]bool {
	nodes := map[string]bool{}
	for _, group := range s.Status.GetGroups() {
		for _, each := range group.GetReplicas() {
			nodes[each.GetNode()] = nodes[each.GetNode()] || each.GetReachable()
		}
	}
	return nodes
}

// Traffic asks each node that a survey has reached what it has answered so far.
func (m *Monitor) Traffic(ctx context.Context, survey *Survey) map[string]*wire.Traffic {
	node, err := m.node()
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	byNode := map[string]*wire.Traffic{}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for name, reachable := range survey.Nodes() {
		if !reachable {
			continue
		}
		calls.Go(func() {
			if description, _ := node.Service.Describe(ctx, name); description.GetTraffic() != nil {
				mu.Lock()
				defer mu.Unlock()
				byNode[name] = description.GetTraffic()
			}
		})
	}
	calls.Wait()
	return byNode
}
