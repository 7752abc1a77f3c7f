package workload

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/internal/local/network"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/jepsen-like/internal/fault"
	"github.com/decree/decree/jepsen-like/internal/testbed"
)

// Failover is the family of faults that replace a database's primary by its standby.
const Failover = "failover"

const (
	// failoverWindow is short, so that it hides no commit that is forgotten too early.
	failoverWindow = time.Second
	// forgetting is long enough for the coordinator to forget a commit that it takes for finished:
	// the longest time-out, the margin by which an id outlives it, the window, and a second for the sweep.
	forgetting = 3*time.Second + api.IDMargin + failoverWindow + time.Second
	// shortTurns is how many turns a short fail-over has for each of one that waits for forgetting.
	shortTurns = 4
	// strandingKills are enough for one to fall between a decision and its XA COMMIT.
	strandingKills = 6
	// steadyWorkers go on while a standby is made. All of them would starve the copy on a small machine.
	steadyWorkers = 2
)

// failover is one strike on a pair.
type failover struct {
	*localdb.Pair
	scene   *fault.Scene
	backend *backend
	target  string
}

type failoverStep func(*failover, context.Context) error

func (b *backend) failoverFaults() (faults []fault.Fault) {
	planned := []failoverStep{(*failover).Demote, (*failover).CatchUp, (*failover).takeOver}
	unplanned := []failoverStep{(*failover).kill, (*failover).takeOver}
	after := func(first failoverStep, rest []failoverStep) []failoverStep {
		return append([]failoverStep{first}, rest...)
	}
	for _, s := range b.servers {
		of := func(name string, steps []failoverStep) fault.Fault {
			return fault.Fault{Family: Failover, Name: fmt.Sprint(name, "-", s.kind), Lane: databaseLane,
				Strike: func(ctx context.Context, scene *fault.Scene) (fault.Effect, error) {
					if err := s.alive(); err != nil {
						return fault.Effect{}, err
					}
					return (&failover{s.pair, scene, b, s.kind.String()}).run(ctx, steps)
				}}
		}
		faults = append(faults, slices.Repeat([]fault.Fault{
			of("switchover", planned),
			of("switchover-cut", after((*failover).cutAndHeal, planned)),
			of("failover", unplanned),
			of("failover-cut", after((*failover).cut, unplanned)),
		}, shortTurns)...)
		faults = append(faults, of("failover-long-cut", after((*failover).cutForLong, unplanned)))
		if b.onlyBranches {
			faults = append(faults, slices.Repeat([]fault.Fault{of("failover-cancelled", after((*failover).cutAndCancel, unplanned))}, shortTurns)...)
		}
		if s.kind == api.Database_mysql { // a demoted PostgreSQL has stopped
			faults = append(faults, of("switchover-lingering", slices.Concat(planned, linger())))
		}
	}
	return faults
}

func (f *failover) run(ctx context.Context, steps []failoverStep) (fault.Effect, error) {
	for _, step := range append(slices.Clip(steps), (*failover).rejoin) {
		ctx, cancel := context.WithTimeout(ctx, testbed.Patience)
		err := step(f, ctx)
		if cancel(); err != nil {
			return fault.Effect{Target: f.target}, err
		}
	}
	return fault.Effect{Target: f.target, Hit: true}, nil
}

func (f *failover) rejoin(ctx context.Context) error {
	f.backend.rejoining.Lock()
	defer f.backend.rejoining.Unlock()
	return f.Rejoin(ctx)
}

// easing has most workers wait out a rejoin before they take a step.
func (b *backend) easing(step func(context.Context, *Worker)) func(context.Context, *Worker) {
	return func(ctx context.Context, w *Worker) {
		if w.Process >= steadyWorkers {
			b.rejoining.RLock()
			b.rejoining.RUnlock() //nolint:staticcheck // it only waits; a step that held the lock would keep the rejoin waiting
		}
		step(ctx, w)
	}
}

func (f *failover) kill(context.Context) error { return f.Kill() }

func (f *failover) takeOver(ctx context.Context) error {
	defer f.MoveAddress()
	return f.Promote(ctx)
}

func (f *failover) silence(ctx context.Context, length time.Duration, choices ...[]network.Path) error {
	directions := choices[f.scene.Random.IntN(len(choices))]
	f.target += fmt.Sprintf(", with %v cut for %v", directions, length.Round(time.Millisecond))
	f.Silence(directions...)
	pace.Pause(ctx, length)
	return ctx.Err()
}

var (
	changes          = []network.Path{localdb.Changes}
	acknowledgements = []network.Path{localdb.Acknowledgements}
	bothWays         = slices.Concat(changes, acknowledgements)
)

func (f *failover) cut(ctx context.Context) error {
	return f.silence(ctx, f.scene.Length, changes, acknowledgements, bothWays)
}

func (f *failover) cutAndHeal(ctx context.Context) error {
	defer f.Heal()
	return f.cut(ctx)
}

// cutAndCancel has prepares and heartbeats succeed that the standby never gets.
func (f *failover) cutAndCancel(ctx context.Context) error {
	f.target += fmt.Sprintf(", with waits for the standby cancelled for %v", f.scene.Length.Round(time.Millisecond))
	f.Silence()
	ctx, cancel := context.WithTimeout(ctx, f.scene.Length)
	defer cancel()
	return f.CancelWaits(ctx)
}

// cutForLong has commits time out on the primary while their branches are still prepared on the standby.
func (f *failover) cutForLong(ctx context.Context) error {
	return f.silence(ctx, forgetting, changes, bothWays)
}

// linger leaves the demoted server up for nodes that stay connected to it, while applications
// reach the new primary and die there, leaving branches that the old one does not list.
// Each kill is a step with its own time-out, since a JVM can take a quarter of a minute to start on busy cores.
func linger() (steps []failoverStep) {
	const life = 150 * time.Millisecond // some dozen transactions
	for i := range strandingKills {
		steps = append(steps, func(f *failover, ctx context.Context) error {
			err := f.backend.applications[i%applications].kill()
			pace.Pause(ctx, life)
			return err
		})
	}
	return append(steps, func(_ *failover, ctx context.Context) error {
		pace.Pause(ctx, forgetting)
		return ctx.Err()
	})
}
