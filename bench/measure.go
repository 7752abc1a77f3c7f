package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/decree/decree/internal/observe/load"
	"github.com/decree/decree/internal/pace"
)

// warmUp fills pools and caches, and is not measured.
const warmUp = time.Second

// sample is what one run measured.
type sample struct {
	load.Reading
	// Processor is the servers' time for one request.
	Processor time.Duration
	// Time and Bytes are set by the runs that measure just that.
	Time  time.Duration
	Bytes int
}

// arm is one system under one load. Most start the system afresh for each run.
type arm struct {
	name string
	run  func(context.Context) (sample, error)
}

// subject is a running system with accounts in it.
type subject struct {
	step load.Step
	// audit is nil if each step checks its own result.
	audit func(context.Context) error
	// pids are its processes, as far as they are known.
	pids []int
	// killLeader sends SIGKILL to the node that orders the commits.
	killLeader func(context.Context) error
	close      func() error
}

type opener func(context.Context) (*subject, error)

// with starts a system, uses it, and checks that the money adds up.
func with(ctx context.Context, open opener, use func(*subject) (sample, error)) (_ sample, err error) {
	s, err := open(ctx)
	if err != nil {
		return sample{}, err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	result, err := use(s)
	if err = errors.Join(err, ctx.Err()); err == nil && s.audit != nil {
		err = s.audit(ctx)
	}
	return result, err
}

func (l *lab) steady(name string, clients int, open opener) arm {
	return steadyFor(l.duration, name, clients, open)
}

func steadyFor(duration time.Duration, name string, clients int, open opener) arm {
	return arm{fmt.Sprintf("%s, %d clients", name, clients), func(ctx context.Context) (sample, error) {
		return with(ctx, open, func(s *subject) (sample, error) { return s.measure(ctx, clients, duration) })
	}}
}

// measure runs a closed loop of clients, none of whose requests may fail.
func (s *subject) measure(ctx context.Context, clients int, duration time.Duration) (sample, error) {
	running := load.Start(ctx, clients, s.step)
	defer running.Stop()
	pace.Pause(ctx, warmUp)
	meter, servers, own := running.Reset(), processorTime(s.pids...), processorTime(os.Getpid())
	pace.Pause(ctx, duration)
	r := meter.Read()
	each := func(total time.Duration) time.Duration {
		return (total / time.Duration(max(1, r.Done))).Round(time.Microsecond)
	}
	result := sample{Reading: r, Processor: each(processorTime(s.pids...) - servers)}
	fmt.Fprintf(os.Stderr, "processor time for each: %v in servers, %v in clients; ", result.Processor, each(processorTime(os.Getpid())-own))
	return result, errors.Join(r.Failure, ctx.Err())
}

// record makes an arm of what has been measured already.
func (l *lab) record(name string, samples ...sample) arm {
	l.samples[name] = samples
	return arm{name: name}
}

func (s sample) String() string {
	if s.Done == 0 {
		return max(s.Time, s.Processor).Round(time.Millisecond).String()
	}
	return fmt.Sprintf("%d done, p50 %v, p99 %v, longest pause %v",
		s.Done, s.P50.Round(time.Microsecond), s.P99.Round(time.Microsecond), s.Pause.Round(time.Millisecond))
}

// interleave runs the arms in turn, round after round, so that the machine's moods strike all alike.
func (l *lab) interleave(ctx context.Context, rounds int, arms ...arm) error {
	for round := range rounds {
		for _, a := range arms {
			if len(l.samples[a.name]) > round {
				continue
			}
			fmt.Fprintf(os.Stderr, "%s: ", a.name)
			s, err := a.run(ctx)
			if err != nil {
				return fmt.Errorf("%s: %w", a.name, err)
			}
			l.samples[a.name] = append(l.samples[a.name], s)
			fmt.Fprintln(os.Stderr, s)
		}
	}
	return nil
}
