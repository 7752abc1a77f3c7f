package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow"
	"github.com/decree/decree/internal/observe/load"
)

const (
	shortRun = 3
	// holdCommand makes this program a worker that is to be killed.
	holdCommand = "hold-a-run"
)

// counting makes so many steps, each of which adds one to the result of the last.
var counting = workflow.Define("counting", func(w *workflow.Context, steps int) (count int, err error) {
	for i := 0; i < steps && err == nil; i++ {
		count, err = workflow.Step(w, "count", func(context.Context) (int, error) { return count + 1, nil })
	}
	return count, err
})

// quickRuns is Decree alone, for tuning.
func (l *lab) quickRuns(ctx context.Context) error {
	return l.compare(ctx, l.rounds, "Peer", row{label: "One client, p50", metric: p50, own: l.steady("Decree's runs", 1, l.openWorkflows)},
		row{label: "64 clients", metric: rate, own: l.steady("Decree's runs", 64, l.openWorkflows)})
}

func (l *lab) workflows(ctx context.Context) error {
	busy, alone := l.steady("Decree's runs", 64, l.openWorkflows), l.steady("Decree's runs", 1, l.openWorkflows)
	return l.compare(ctx, l.rounds, "Peer",
		row{"Three steps, 64 clients; DBOS", rate, busy, l.steady("DBOS", 64, openDBOS), 4},
		row{"The same; Restate", rate, busy, l.steady("Restate", 64, l.openRestate), 4},
		row{"One client, p50; DBOS", p50, alone, l.steady("DBOS", 1, openDBOS), 1},
		row{"The same; Restate", p50, alone, l.steady("Restate", 1, l.openRestate), 1},
		row{"A run of 10,000 steps; one of 1,000", seconds, l.longRun(10_000), l.longRun(1000), 12},
		row{label: "From a worker's SIGKILL until its run goes on", metric: seconds, own: l.takeOver(), goal: 3})
}

// runsOf has each client start a run under a new name, and check its result.
func runsOf(run func(ctx context.Context, name string) (int, error)) load.Step {
	var started atomic.Int64
	return func(ctx context.Context, _ *rand.Rand) error {
		count, err := run(ctx, fmt.Sprint("run-", started.Add(1)))
		if err == nil && count != shortRun {
			err = fmt.Errorf("a run has counted %d steps", count)
		}
		return err
	}
}

// serve runs a worker in this process, on a client of its own, until stop is called.
func (d *decree) serve(ctx context.Context, definition workflow.Definition) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	served := make(chan error, 1)
	go func() { served <- serveAt(ctx, d.Endpoints(), definition) }()
	return func() error { cancel(); return <-served }
}

func serveAt(ctx context.Context, endpoints []string, definition workflow.Definition) error {
	c, err := client.New(client.Config{Endpoints: endpoints})
	if err != nil {
		return err
	}
	return errors.Join(workflow.Serve(ctx, c, definition), c.Close())
}

func (l *lab) openWorkflows(ctx context.Context) (*subject, error) {
	d, err := l.startDecree(ctx, shape{})
	if err != nil {
		return nil, err
	}
	stop, profiled := d.serve(ctx, counting), l.profile(ctx, d)
	return &subject{pids: d.pids(), close: func() error { return errors.Join(profiled(), stop(), d.Close()) },
		step: runsOf(func(ctx context.Context, name string) (int, error) {
			return counting.Run(ctx, d.client, name, shortRun)
		})}, nil
}

// timed gives a function a cluster of its own.
func (l *lab) timed(name string, measure func(context.Context, *decree) (time.Duration, error)) arm {
	return arm{name, func(ctx context.Context) (sample, error) {
		d, err := l.startDecree(ctx, shape{})
		if err != nil {
			return sample{}, err
		}
		ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
		defer cancel()
		took, err := measure(ctx, d)
		return sample{Time: took}, errors.Join(err, d.Close())
	}}
}

func (l *lab) longRun(steps int) arm {
	return l.timed(fmt.Sprint(steps, " steps"), func(ctx context.Context, d *decree) (time.Duration, error) {
		stop := d.serve(ctx, counting)
		_, warmUpErr := counting.Run(ctx, d.client, "warm-up", shortRun)
		began := time.Now()
		count, err := counting.Run(ctx, d.client, "long", steps)
		took := time.Since(began)
		if err == nil && count != steps {
			err = fmt.Errorf("the run has counted %d steps", count)
		}
		return took, errors.Join(warmUpErr, err, stop())
	})
}

func oneStep(step func(context.Context) (time.Time, error)) *workflow.Workflow[any, time.Time] {
	return workflow.Define("held", func(w *workflow.Context, _ any) (time.Time, error) { return workflow.Step(w, "work", step) })
}

// holdARun says when it is inside a step, and stays there.
func holdARun(endpoints []string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return serveAt(ctx, endpoints, oneStep(func(ctx context.Context) (time.Time, error) {
		fmt.Println("held")
		<-ctx.Done()
		return time.Time{}, ctx.Err()
	}))
}

func (l *lab) takeOver() arm {
	return l.timed("a take-over", func(ctx context.Context, d *decree) (time.Duration, error) {
		quick := oneStep(func(context.Context) (time.Time, error) { return time.Now(), nil })
		run, err := quick.Start(ctx, d.client, "held", nil)
		if err != nil {
			return 0, err
		}
		holder := exec.CommandContext(ctx, os.Args[0], append([]string{holdCommand}, d.Endpoints()...)...)
		says, err := holder.StdoutPipe()
		if err = errors.Join(err, holder.Start()); err != nil {
			return 0, err
		}
		_, heldErr := bufio.NewReader(says).ReadString('\n')
		stop := d.serve(ctx, quick)
		killed := time.Now()
		killErr := holder.Process.Kill()
		_ = holder.Wait() // it was killed
		wentOn, err := run.Result(ctx)
		return wentOn.Sub(killed), errors.Join(heldErr, killErr, err, stop())
	})
}
