package workload

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/decree/decree/jepsen-like/internal/fault"
	"github.com/decree/decree/jepsen-like/internal/remote"
	"github.com/decree/decree/jepsen-like/internal/testbed"
)

type strike = func(context.Context, *fault.Scene) (fault.Effect, error)

// databaseLane has every fault of the database servers, so that one at a time stops or starts them.
const databaseLane fault.Lane = "databases"

func databaseFaults(servers []*server) (faults []fault.Fault) {
	for _, s := range servers {
		harm := func(signal syscall.Signal, undo func(context.Context) error) strike {
			return func(ctx context.Context, scene *fault.Scene) (fault.Effect, error) {
				if err := s.alive(); err != nil {
					return fault.Effect{}, err
				}
				err := s.primary().Signal(signal)
				scene.Hold(ctx)
				ctx, cancel := context.WithTimeout(ctx, testbed.Patience)
				defer cancel()
				return fault.Effect{Target: s.kind.String(), Hit: true}, errors.Join(err, undo(ctx))
			}
		}
		resume := func(context.Context) error { return s.primary().Signal(syscall.SIGCONT) }
		faults = append(faults,
			fault.Fault{Family: "database", Name: "kill-" + s.kind.String(), Lane: databaseLane, Strike: harm(syscall.SIGKILL, s.restart)},
			fault.Fault{Family: "database", Name: "pause-" + s.kind.String(), Lane: databaseLane, Strike: harm(syscall.SIGSTOP, resume)})
	}
	return faults
}

// application is a client process that is replaced when it is killed.
type application struct {
	process atomic.Pointer[remote.Process]
	busy    atomic.Int32 // transactions under way
	// begin, unless nil, readies each new process.
	begin func(*remote.Process) error
	// java, unless nil, runs in place of the Go SDK.
	java *remote.Java
}

// start replaces the process, if there is one, with a sibling of another.
func (a *application) start(other *remote.Process) error {
	sibling := (*remote.Process).Sibling
	if a.java != nil {
		sibling = a.java.Beside
	}
	successor, err := sibling(other)
	if err != nil {
		return err
	}
	if old := a.process.Swap(successor); old != nil {
		old.Kill()
	}
	if a.begin == nil {
		return nil
	}
	return a.begin(successor)
}

func (a *application) kill() error { return a.start(a.process.Load()) }

func applicationFaults(all []application) []fault.Fault {
	on := func(harm func(context.Context, *fault.Scene, *application) error) strike {
		return func(ctx context.Context, scene *fault.Scene) (fault.Effect, error) {
			i := scene.Random.IntN(len(all))
			effect := fault.Effect{Target: fmt.Sprint("application ", i+1), Hit: all[i].busy.Load() > 0}
			return effect, harm(ctx, scene, &all[i])
		}
	}
	kill := func(_ context.Context, _ *fault.Scene, app *application) error { return app.kill() }
	pause := func(ctx context.Context, scene *fault.Scene, app *application) error {
		err := app.process.Load().Signal(syscall.SIGSTOP)
		scene.Hold(ctx)
		return errors.Join(err, app.process.Load().Signal(syscall.SIGCONT))
	}
	return []fault.Fault{
		{Family: "client", Name: "kill-application", Lane: "applications", Strike: on(kill)},
		{Family: "client", Name: "pause-application", Lane: "applications", Strike: on(pause)},
	}
}
