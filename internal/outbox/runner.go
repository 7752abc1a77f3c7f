// Package outbox runs the relays, on the coordinator's leader. A relay moves
// events from an outbox to a sink, and keeps nothing that its successor needs.
//
// Invariants:
//   - An event leaves its outbox only once the sink has acknowledged it, or an operator has moved it.
//   - An event is sent only once the one before it in its aggregate is acknowledged.
//     So first deliveries are in order, however many deposed relays are still at work.
//   - An event that fails or hangs holds back its own aggregate, and no other.
package outbox

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/kv"
)

// planPoll is how soon a runner finds a change of the relays that it did not wait for.
const planPoll = 50 * time.Millisecond

// Dependencies are what a node reaches outboxes and sinks with.
type Dependencies struct {
	Node    string
	Router  *route.Router
	Store   *kv.Store
	Catalog *database.Catalog
	Caller  *callout.Caller
}

// Runner serves the calls about relays, and runs them, while its replica leads.
type Runner struct {
	log    replica.Log
	state  *replica.State[coordinator.Machine]
	logger *slog.Logger

	started chan struct{} // closed once the dependencies are set
	with    Dependencies

	adding sync.Mutex // so that each new relay is checked against the one before

	mu      sync.Mutex
	term    context.Context // the latest in which the replica led, or nil
	running []*relay        // by name
	workers sync.WaitGroup
}

// NewRunner returns the runner for a replica.
func NewRunner(log replica.Log, state *replica.State[coordinator.Machine], logger *slog.Logger) *Runner {
	return &Runner{log: log, state: state, logger: logger, started: make(chan struct{})}
}

// Run takes the relays over whenever the replica leads, until the context ends.
func (r *Runner) Run(ctx context.Context, with Dependencies) {
	r.with = with
	close(r.started)
	replica.WhileLeading(ctx, r.log, func(term context.Context) {
		r.mu.Lock()
		r.term, r.running = term, nil // the last term's relays ended with it
		r.mu.Unlock()
		for _, leading := r.reconcile(); leading; _, leading = r.reconcile() {
			pace.Pause(term, planPoll)
		}
	})
	r.workers.Wait()
}

func (r *Runner) plans() (plans []*wire.RelayPlan) {
	r.state.View(func(s coordinator.Machine) { plans = s.Relays() })
	return plans
}

// reconcile starts and stops relays to match the log, and returns those that run.
func (r *Runner) reconcile() (wanted []*relay, leading bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if leading = r.term != nil && r.term.Err() == nil; leading {
		for _, plan := range r.plans() {
			if at := slices.IndexFunc(r.running, func(each *relay) bool { return proto.Equal(each.plan, plan) && r.current(each) }); at >= 0 {
				wanted = append(wanted, r.running[at])
			} else {
				wanted = append(wanted, r.start(plan))
			}
		}
	}
	for _, each := range r.running {
		if !slices.Contains(wanted, each) {
			each.stop()
		}
	}
	r.running = wanted
	return wanted, leading
}

// current reports whether a relay was started with the URL that its resource has now, or with the shards that there are.
func (r *Runner) current(each *relay) bool {
	return each.agent == r.with.Catalog.Agent(each.plan.GetResource()) && (each.shards == nil || slices.Equal(each.shards, r.with.Store.Participants()))
}

var (
	errRemoved = errors.New("the relay was removed")
	errMoved   = errors.New("the resource's URL, or the number of shards, has changed")
)

// confirm returns nil if this node ran the relay at some moment since the call.
// So an event that commits after a relay's removal never goes to that relay's sink.
func (r *Runner) confirm(ctx context.Context, plan *wire.RelayPlan) error {
	if err := r.log.ReadBarrier(ctx); err != nil {
		return err
	}
	if !slices.ContainsFunc(r.plans(), func(other *wire.RelayPlan) bool { return proto.Equal(other, plan) }) {
		return errRemoved
	}
	return nil
}
