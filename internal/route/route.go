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
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/api/wire"
)

// Coordinator is the name of the coordinator group.
const Coordinator = "coordinator"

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
	nodes  map[string]Node
	groups map[string]*group
	clock  *Clock

	everyone  []string
	resources sync.Map // name to *group
}

type group struct {
	nodes []string
	guess atomic.Int32 // an index into nodes
}

// Groups lists a plan's groups, the coordinator first.
func Groups(plan *wire.Plan) []*wire.Placement {
	return append([]*wire.Placement{plan.GetCoordinator()}, plan.GetShards()...)
}

// New returns a router over a cluster's nodes, this one among them.
func New(plan *wire.Plan, nodes map[string]Node, clock *Clock) *Router {
	r := &Router{nodes: nodes, groups: map[string]*group{}, clock: clock, everyone: plan.GetNodes()}
	for _, placement := range Groups(plan) {
		r.groups[placement.GetGroup()] = &group{nodes: placement.GetNodes()}
	}
	return r
}

// Clock returns this node's view of cluster time.
func (r *Router) Clock() *Clock { return r.clock }

// Guess names the node that last led the coordinator, as far as this one has found.
func (r *Router) Guess() string {
	g := r.groups[Coordinator]
	return g.nodes[g.guess.Load()]
}

// Command has a group log a command.
func (r *Router) Command(ctx context.Context, group string, command *wire.Command) (*wire.Result, error) {
	return r.Call(ctx, &wire.Call{Group: group, Kind: &wire.Call_Command{Command: command}})
}

// Survey asks a group's leader how the group stands, and names that leader.
func (r *Router) Survey(ctx context.Context, group string) (_ *wire.Survey, leader string, _ error) {
	result, leader, err := r.call(ctx, &wire.Call{Group: group, Kind: &wire.Call_Survey{Survey: &wire.Call_Empty{}}})
	return result.GetSurvey(), leader, err
}

// CallNode makes one try at one node.
func (r *Router) CallNode(ctx context.Context, node string, call *wire.Call) (*wire.Result, error) {
	return r.nodes[node].Call(ctx, call)
}

// Call has a group's leader serve a call.
func (r *Router) Call(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	result, _, err := r.call(ctx, call)
	return result, err
}

func (r *Router) call(ctx context.Context, call *wire.Call) (_ *wire.Result, leader string, _ error) {
	g := r.groups[call.GetGroup()]
	if call.GetErrand() != nil {
		// Any node that reaches the database will do, so it takes the place of a leader.
		known, _ := r.resources.LoadOrStore(call.GetGroup(), &group{nodes: r.everyone})
		g, _ = known.(*group)
	}
	if g == nil {
		return nil, "", fmt.Errorf("the cluster has no group %q", call.GetGroup())
	}
	for try := 1; ctx.Err() == nil; try++ {
		guess := g.guess.Load()
		result, err := r.nodes[g.nodes[guess]].Call(ctx, call)
		if err == nil {
			if ruling := result.GetRuling(); ruling != nil {
				r.clock.observe(time.Duration(ruling.GetNow()))
			}
			return result, g.nodes[guess], nil
		}
		if ctx.Err() != nil {
			break
		}
		next := (int(guess) + 1) % len(g.nodes)
		// Once in a round the hint is ignored, since stale hints can form a circle.
		roundOver := try%len(g.nodes) == 0
		if redirect, ok := errors.AsType[*Redirect](err); ok && !roundOver && slices.Contains(g.nodes, redirect.Leader) {
			next = slices.Index(g.nodes, redirect.Leader)
		}
		g.guess.CompareAndSwap(guess, int32(next))
		if roundOver {
			Pause(ctx, retryPause)
		}
	}
	if call.GetErrand() != nil {
		return nil, "", fmt.Errorf("no node reaches the database of %s; see decree doctor", call.GetGroup())
	}
	return nil, "", fmt.Errorf("%s did not answer in time; it may have no majority", call.GetGroup())
}

// Pause waits, and reports false if the context ended first.
func Pause(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
