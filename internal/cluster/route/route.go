// Package route gets a call to its group's leader, here or on another node.
//
// Every command is safe to apply twice, so a call that fails is simply sent
// again, to whoever seems to lead, until its deadline. An error from Call says
// nothing about whether the command was applied.
package route

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// Coordinator is the name of the coordinator group.
const Coordinator = layout.Coordinator

// retryPause is short against an election, and long against a round trip.
const retryPause = 10 * time.Millisecond

// Node is a way to reach the replicas on one node.
type Node interface {
	// Call makes one try. If it fails, it may return a Redirect.
	Call(context.Context, *wire.Call) (*wire.Result, error)
}

// Redirect is a replica's failure to serve a call.
type Redirect struct {
	// Leader is who it thinks leads, or is empty.
	Leader string
	Reason string
}

func (r *Redirect) Error() string { return r.Reason }

// Router finds leaders.
type Router struct {
	table atomic.Pointer[table]
	clock *Clock
	stale chan struct{}
}

// table is the cluster's shape at one time.
type table struct {
	roster    *wire.Roster
	layout    *wire.Layout
	replaced  chan struct{}
	nodes     map[string]Node
	groups    map[string]*group
	everyone  []string
	resources sync.Map // name to *group
}

type group struct {
	nodes []string
	// voters is the same for groups that have the same ones, and empty while they change.
	voters string
	guess  atomic.Int32 // an index into nodes
}

// New returns a router over a cluster's nodes, this one among them.
func New(plan *wire.Plan, nodes map[string]Node, clock *Clock) *Router {
	r := &Router{clock: clock, stale: make(chan struct{}, 1)}
	r.table.Store(&table{replaced: make(chan struct{})})
	r.Reroute(roster.Initial(&wire.ClusterConfig{Plan: plan}), nodes)
	return r
}

// Reroute says where the groups run now. Calls that are under way follow.
func (r *Router) Reroute(latest *wire.Roster, nodes map[string]Node) {
	old := r.table.Load()
	t := &table{roster: latest, layout: roster.Layout(latest), replaced: make(chan struct{}), nodes: nodes, groups: map[string]*group{}, everyone: slices.Sorted(maps.Keys(nodes))}
	for _, configuration := range latest.GetGroups() {
		g := &group{nodes: roster.Nodes(roster.Assignments(configuration))}
		if configuration.GetChanging() == 0 {
			g.voters = strings.Join(g.nodes, ",")
		}
		if before := old.groups[configuration.GetGroup()]; before != nil {
			g.guess.Store(int32(max(0, slices.Index(g.nodes, before.nodes[before.guess.Load()]))))
		}
		t.groups[configuration.GetGroup()] = g
	}
	close(r.table.Swap(t).replaced)
}

// Roster is the latest that this node has heard of.
func (r *Router) Roster() *wire.Roster { return r.table.Load().roster }

// Level is a feature level that every member can apply. Nothing of a higher one may be sent.
func (r *Router) Level() uint32 { return roster.Level(r.Roster()) }

// Nodes names the cluster's nodes.
func (r *Router) Nodes() []string { return r.table.Load().everyone }

// Clock returns this node's view of cluster time.
func (r *Router) Clock() *Clock { return r.clock }

// Guess names the node that last led the coordinator, as far as this one has found.
func (r *Router) Guess() string {
	g := r.table.Load().groups[Coordinator]
	return g.nodes[g.guess.Load()]
}

// Command has a group log a command.
func (r *Router) Command(ctx context.Context, group string, command *wire.Command) (*wire.Result, error) {
	return r.Call(ctx, &wire.Call{Group: group, Kind: &wire.Call_Command{Command: command}})
}

// Survey asks a group's leader how the group stands, and names that leader.
func (r *Router) Survey(ctx context.Context, group string) (_ *wire.Survey, leader string, _ error) {
	result, leader, err := r.CallLeader(ctx, &wire.Call{Group: group, Kind: &wire.Call_Survey{Survey: &wire.Call_Empty{}}})
	return result.GetSurvey(), leader, err
}

// CallNode makes one try at one node.
func (r *Router) CallNode(ctx context.Context, node string, call *wire.Call) (*wire.Result, error) {
	to := r.table.Load().nodes[node]
	if to == nil {
		return nil, errPeerDown
	}
	return to.Call(ctx, call)
}

// Call has a group's leader serve a call.
func (r *Router) Call(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	result, _, err := r.CallLeader(ctx, call)
	return result, err
}

func (t *table) groupFor(call *wire.Call) *group {
	if call.GetResourceTask() == nil {
		return t.groups[call.GetGroup()]
	}
	// Any node that reaches the database will do, so it takes the place of a leader.
	known, _ := t.resources.LoadOrStore(call.GetGroup(), &group{nodes: t.everyone})
	g, _ := known.(*group)
	return g
}

// CallLeader is Call, and names the node that served it.
func (r *Router) CallLeader(ctx context.Context, call *wire.Call) (_ *wire.Result, leader string, _ error) {
	return r.callLeader(ctx, call, func(error) {})
}

func (r *Router) callLeader(ctx context.Context, call *wire.Call, failed func(error)) (_ *wire.Result, leader string, _ error) {
	for try := 1; ctx.Err() == nil; try++ {
		t := r.table.Load()
		g := t.groupFor(call)
		if g == nil {
			return nil, "", fmt.Errorf("%w %q", ErrNoGroup, call.GetGroup())
		}
		guess := g.guess.Load()
		result, err := t.nodes[g.nodes[guess]].Call(ctx, call)
		if err == nil {
			if reply := result.GetCoordinator(); reply != nil && call.GetGroup() == Coordinator {
				r.clock.observe(time.Duration(reply.GetNow()))
			}
			if err := count(ctx, call, result); err != nil {
				return nil, "", err
			}
			return result, g.nodes[guess], nil
		}
		if err := passOnRefusal(ctx, err); err != nil {
			return nil, "", err
		}
		if failed(err); ctx.Err() != nil {
			break
		}
		next := (int(guess) + 1) % len(g.nodes)
		roundOver := try%len(g.nodes) == 0
		if roundOver { // stale hints can form a circle, so each node begins a round in turn
			next = try / len(g.nodes) % len(g.nodes)
		} else if redirect, ok := errors.AsType[*Redirect](err); ok && slices.Contains(g.nodes, redirect.Leader) {
			next = slices.Index(g.nodes, redirect.Leader)
		}
		g.guess.CompareAndSwap(guess, int32(next))
		if roundOver {
			pace.Pause(ctx, retryPause)
		}
	}
	if call.GetResourceTask() != nil {
		return nil, "", fmt.Errorf("no node reaches the database of %s; see decree doctor", call.GetGroup())
	}
	return nil, "", fmt.Errorf("%s did not answer in time; it may have no majority", call.GetGroup())
}
