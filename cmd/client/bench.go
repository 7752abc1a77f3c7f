package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/spf13/cobra"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/observe/load"
)

const (
	maxBenchClients  = 100_000
	maxBenchAccounts = 10_000_000
)

type benchFlags struct {
	clients, accounts int
	duration          time.Duration
	named             bool
}

func (a *app) bench() *cobra.Command {
	var flags benchFlags
	command := &cobra.Command{
		Use:   "bench",
		Short: "Measure transfers between accounts on different shards",
		Long: `Measure transfers between accounts on different shards. Each client sends one at a
time. The accounts are keys of this run's own, which it removes, after Ctrl-C too.`,
		Example: "  decree bench --named --clients 64 --accounts 100000 --duration 10s",
		Args: func(command *cobra.Command, args []string) error {
			switch {
			case flags.clients < 1 || flags.clients > maxBenchClients:
				return fmt.Errorf("--clients must be from 1 to %d", maxBenchClients)
			case flags.accounts < 2 || flags.accounts > maxBenchAccounts:
				return fmt.Errorf("--accounts must be from 2 to %d", maxBenchAccounts)
			case flags.duration <= 0:
				return errors.New("--duration must be above 0")
			}
			return arguments(0, 0)(command, args)
		},
		RunE: a.run(func(ctx context.Context, c *client.Client, _ []string) error {
			if err := a.runBench(ctx, c, flags); err != nil {
				return errors.New(err.Error()) // one request's outcome is not this command's
			}
			return nil
		}),
	}
	command.Flags().IntVar(&flags.clients, "clients", 64, "how many transfers are under way at once")
	command.Flags().IntVar(&flags.accounts, "accounts", 100_000, "how many accounts they choose from")
	command.Flags().DurationVar(&flags.duration, "duration", 10*time.Second, "how long to measure")
	command.Flags().BoolVar(&flags.named, "named", false, "give each transfer an idempotency key, which stays for the cluster's retention")
	return command
}

func (a *app) runBench(ctx context.Context, c *client.Client, flags benchFlags) (err error) {
	bank, err := load.NewBank(ctx, c, flags.accounts)
	if err != nil {
		return err
	}
	bank.Named = flags.named
	// A request that is cut short might land after the clean-up, so Ctrl-C lets those under way end.
	steady := context.WithoutCancel(ctx)
	defer func() {
		if left := bank.ForAll(steady, client.Delete); left != nil && !errors.Is(err, client.ErrDenied) {
			err = errors.Join(err, fmt.Errorf("(keys under %s are left: %w)", bank.Prefix, left))
		}
	}()
	fmt.Fprintf(a.errs, "opening %d accounts under %s\n", flags.accounts, bank.Prefix)
	if err := bank.Open(steady); err != nil {
		return err
	}
	running := load.Start(ctx, flags.clients, func(_ context.Context, random *rand.Rand) error { return bank.Transfer(steady, random) })
	r := a.watch(ctx, running.Reset(), flags.duration)
	running.Stop()
	if err := bank.Audit(steady); err != nil {
		return err
	}
	if a.json {
		a.encode(map[string]float64{"per_second": r.PerSecond(), "p50_ms": milliseconds(r.P50), "p99_ms": milliseconds(r.P99),
			"committed": float64(r.Done), "failed": float64(r.Failed), "seconds": r.Elapsed.Seconds()})
	} else {
		a.printf("%.0f transfers a second, p50 %.2f ms, p99 %.2f ms; %d committed, %d failed, and the money adds up\n",
			r.PerSecond(), milliseconds(r.P50), milliseconds(r.P99), r.Done, r.Failed)
	}
	if ctx.Err() != nil {
		return fmt.Errorf("interrupted after %v", r.Elapsed.Round(time.Millisecond))
	}
	if r.Failed > 0 {
		return fmt.Errorf("%d transfers failed; the first: %w", r.Failed, r.Failure)
	}
	return nil
}

func (a *app) watch(ctx context.Context, meter *load.Meter, duration time.Duration) load.Reading {
	ctx, cancel := context.WithTimeout(ctx, duration)
	defer cancel()
	for progress := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return meter.Read()
		case <-progress:
			r := meter.Read()
			fmt.Fprintf(a.errs, "%v of %v: %.0f a second\n", r.Elapsed.Round(time.Second), duration, r.PerSecond())
		}
	}
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
