package workload

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/decree/decree/internal/localdb"
	"github.com/decree/decree/jepsen-like/internal/fault"
	"github.com/decree/decree/jepsen-like/internal/remote"
	"github.com/decree/decree/jepsen-like/internal/testbed"
)

type strike = func(context.Context, *fault.Scene) (fault.Effect, error)

func databaseFaults(servers []*localdb.Server) (faults []fault.Fault) {
	for _, server := range servers {
		harm := func(signal syscall.Signal) strike {
			return func(ctx context.Context, scene *fault.Scene) (fault.Effect, error) {
				if !server.Running() {
					return fault.Effect{}, fmt.Errorf("%s exited by itself: %s", server.Kind, server.Log())
				}
				err := server.Signal(signal)
				scene.Hold(ctx)
				ctx, cancel := context.WithTimeout(ctx, testbed.Patience)
				defer cancel()
				return fault.Effect{Target: server.Kind.String(), Hit: true}, errors.Join(err, server.Signal(syscall.SIGCONT), server.Restart(ctx))
			}
		}
		faults = append(faults,
			fault.Fault{Family: "database", Name: "kill-" + server.Kind.String(), Lane: "databases", Strike: harm(syscall.SIGKILL)},
			fault.Fault{Family: "database", Name: "pause-" + server.Kind.String(), Lane: "databases", Strike: harm(syscall.SIGSTOP)})
	}
	return faults
}

// application is a client process that is replaced when it is killed.
type application struct {
	process atomic.Pointer[remote.Process]
	busy    atomic.Int32 // transactions under way
}

func applicationFaults(all []application) []fault.Fault {
	on := func(harm func(context.Context, *fault.Scene, *application) error) strike {
		return func(ctx context.Context, scene *fault.Scene) (fault.Effect, error) {
			i := scene.Random.IntN(len(all))
			effect := fault.Effect{Target: fmt.Sprint("application ", i+1), Hit: all[i].busy.Load() > 0}
			return effect, harm(ctx, scene, &all[i])
		}
	}
	kill := func(_ context.Context, _ *fault.Scene, app *application) error {
		successor, err := app.process.Load().Sibling()
		if err == nil {
			app.process.Swap(successor).Kill()
		}
		return err
	}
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
