package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/client"
	"github.com/decree/decree/client/pgxbranch"
	"github.com/decree/decree/internal/observe/load"
	"github.com/decree/decree/internal/pace"
)

// unversioned is the last commit whose shards kept no versions.
const unversioned = "acfc979"

func (l *lab) snapshots(ctx context.Context) error {
	return errors.Join(l.versions(ctx), l.readers(ctx), l.hotKey(ctx))
}

// versions measures what keeping them costs the writers.
func (l *lab) versions(ctx context.Context) error {
	source := filepath.Join(l.dir, unversioned)
	if output, err := exec.CommandContext(ctx, "sh", "-ec", `mkdir "$2"; git -C "$(git rev-parse --show-toplevel)" archive "$1" | tar -xC "$2"`, "sh", unversioned, source).CombinedOutput(); err != nil {
		return fmt.Errorf("reading the commit %s: %w: %s", unversioned, err, output)
	}
	before, err := build(ctx, l.dir, "unversioned-node", "./cmd/node", "-C", source)
	if err != nil {
		return err
	}
	against := func(label string, clients, accounts int, w work, goal float64) row {
		return row{label, rate, l.steady(label, clients, l.openDecree(shape{accounts: accounts}, w)),
			l.steady(label+", no versions", clients, l.openDecree(shape{accounts: accounts, program: before}, w)), goal}
	}
	return l.compare(ctx, l.rounds, "Without versions",
		against("Transfers, 256 clients", 256, manyAccounts, payments(2, 2), 0.9),
		against("With idempotency keys", 256, manyAccounts, namedPayments, 0.9),
		against("10 hot accounts, 64 clients", 64, hotAccounts, payments(2, 2), 0.9),
		against("`Transact`, 256 clients", 256, manyAccounts, readThenWrite, 0))
}

func namedPayments(d *decree) load.Step {
	d.bank.Named = true
	return d.bank.Transfer
}

// readers measures what they cost the writers. Each checks that the money adds up.
func (l *lab) readers(ctx context.Context) error {
	const writers = 64
	accounts := l.keyCount / 10
	d, err := l.startDecree(ctx, shape{accounts: accounts})
	if err != nil {
		return err
	}
	d.settle(ctx)
	transfers := func(ctx context.Context) (sample, error) {
		return d.subject(payments(2, 2)(d)).measure(ctx, writers, 2*l.duration)
	}
	alone := arm{"writers alone", transfers}
	scanned := arm{"writers beside scans", func(ctx context.Context) (sample, error) { return beside(ctx, 0, d.bank.Audit, transfers) }}
	if err := errors.Join(l.interleave(ctx, l.rounds, scanned, alone), d.Close()); err != nil {
		return err
	}
	cut := arm{"Atomic beside snapshots", func(ctx context.Context) (sample, error) {
		d, p, s, err := l.startAtomic(ctx, withoutStandby)
		return with(ctx, func(context.Context) (*subject, error) { return s, err }, func(s *subject) (sample, error) {
			return beside(ctx, time.Second, p.sum(d.client), func(ctx context.Context) (sample, error) { return s.measure(ctx, 32, l.duration) })
		})
	}}
	return l.compare(ctx, l.rounds, "Alone",
		row{fmt.Sprintf("p99 of %d writers, beside a scan of their %s accounts again and again", writers, number(accounts)), p99, scanned, alone, 2},
		row{"Their rate", rate, scanned, alone, 0},
		row{"Transfers between two PostgreSQL servers, beside a sum over both each second", rate, cut, l.steady("Atomic", 32, l.openAtomic(withoutStandby)), 0.9})
}

// beside starts a read at most once in each interval, for as long as a run lasts.
func beside(ctx context.Context, interval time.Duration, read func(context.Context) error, run func(context.Context) (sample, error)) (sample, error) {
	running, stop := context.WithCancel(ctx)
	var reader errgroup.Group
	reader.Go(func() error {
		reads := 0
		for next := time.Now(); running.Err() == nil; pace.Pause(running, time.Until(next)) {
			if err := read(ctx); err != nil {
				return err
			}
			reads, next = reads+1, next.Add(interval)
		}
		fmt.Fprintf(os.Stderr, "%d reads beside them; ", reads)
		return nil
	})
	result, err := run(ctx)
	stop()
	return result, errors.Join(err, reader.Wait())
}

// sum takes connections from the writers' pools, as an application would.
func (p *pair) sum(c *client.Client) func(context.Context) error {
	left, right := pgxbranch.NewSource(sideNames[0], p.pools[0]), pgxbranch.NewSource(sideNames[1], p.pools[1])
	return func(ctx context.Context) error {
		return c.Snapshot(ctx, []client.Source{left, right}, func(ctx context.Context, v *client.View) error {
			const query = "SELECT sum(balance)::int8 FROM accounts"
			var one, other int64
			err := errors.Join(left.In(v).QueryRow(ctx, query).Scan(&one), right.In(v).QueryRow(ctx, query).Scan(&other))
			if want := int64(manyAccounts * load.OpeningBalance); err == nil && one+other != want {
				err = fmt.Errorf("a snapshot has %d in all, not %d", one+other, want)
			}
			return err
		})
	}
}

// hotKey reads a key with many versions, and one with a single version on the same shard.
func (l *lab) hotKey(ctx context.Context) (err error) {
	const hot, cold, writers = "{k}hot", "{k}cold", 256
	d, err := l.startDecree(ctx, shape{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	versions := l.keyCount / 10
	_, err = d.client.Do(ctx, client.Put(cold, "1"))
	done, stamps := progress("writing %s versions", number(versions)), make([]string, versions)
	var writing errgroup.Group
	var written atomic.Int64
	for range writers {
		writing.Go(func() error {
			for i := written.Add(1); int(i) <= versions; i = written.Add(1) {
				result, err := d.client.Do(ctx, client.Add(hot, 1))
				if stamps[i-1] = result.At; err != nil {
					return err
				}
			}
			return nil
		})
	}
	err = errors.Join(err, writing.Wait())
	if done(); err != nil {
		return err
	}
	slices.Sort(stamps)
	d.settle(ctx)
	reading := func(key string, past bool) arm {
		return arm{fmt.Sprintf("reads of %s, in the past: %v", key, past), func(ctx context.Context) (sample, error) {
			return d.subject(func(ctx context.Context, random *rand.Rand) error {
				if !past {
					_, err := d.client.Get(ctx, key)
					return err
				}
				i := random.IntN(versions)
				result, err := d.client.DoAt(ctx, stamps[i], client.Get(key))
				if err == nil && key == hot && result.Reads[0].Value != strconv.Itoa(i+1) {
					err = fmt.Errorf("after %d adds it reads %s", i+1, result.Reads[0].Value)
				}
				return err
			}).measure(ctx, 1, l.duration/2)
		}}
	}
	// Within the noise of the machine.
	const alike = 1.2
	return l.compare(ctx, l.rounds, "One version",
		row{fmt.Sprintf("A get of a key with %s versions, p50", number(versions)), microseconds, reading(hot, false), reading(cold, false), alike},
		row{"At the timestamp of any of them", microseconds, reading(hot, true), reading(cold, true), alike})
}
