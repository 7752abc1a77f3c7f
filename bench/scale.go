package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/observe/load"
	"github.com/decree/decree/internal/pace"
	"golang.org/x/sync/errgroup"
)

var busiest = metric{"%.0f", " µs", func(s sample) float64 { return 1000 * ms(s.Processor) }, true}

// nodes measures the processor time that a transfer takes on the busiest node. Two cores cannot show the rate growing with the nodes.
func (l *lab) nodes(ctx context.Context) error {
	three := l.onNodes(3)
	return l.compare(ctx, l.rounds, "On 3 nodes",
		row{"The busiest of 9 nodes, for a named transfer", busiest, l.onNodes(9), three, 0.5},
		row{label: "The busiest of 5", metric: busiest, own: l.onNodes(5), other: three})
}

// onNodes has a shard, an application and its clients for each node.
func (l *lab) onNodes(nodes int) arm {
	clients := 256 * nodes
	return arm{fmt.Sprintf("%d nodes, %d clients", nodes, clients), func(ctx context.Context) (_ sample, err error) {
		d, err := l.startDecree(ctx, shape{nodes: nodes, shards: nodes, accounts: manyAccounts})
		if err != nil {
			return sample{}, err
		}
		defer func() { err = errors.Join(err, d.Close()) }()
		applications := make([]*client.Client, nodes)
		for i := range applications {
			endpoints := d.Endpoints()
			if applications[i], err = client.New(client.Config{Endpoints: slices.Concat(endpoints[i:], endpoints[:i])}); err != nil {
				return sample{}, err
			}
			defer applications[i].Close()
		}
		if err := d.leadersSettled(ctx); err != nil {
			return sample{}, err
		}
		running := load.Start(ctx, clients, func(ctx context.Context, random *rand.Rand) error {
			_, err := applications[random.IntN(nodes)].DoNamed(ctx, strconv.FormatUint(random.Uint64(), 36), load.Payment(d.bank.Pick(random, 2, 2), load.Amount(random))...)
			return err
		})
		pace.Pause(ctx, 2*warmUp)
		times := func() (each []time.Duration) {
			for _, pid := range d.pids() {
				each = append(each, processorTime(pid))
			}
			return each
		}
		meter, before := running.Reset(), times()
		pace.Pause(ctx, l.duration)
		after, reading := times(), meter.Read()
		running.Stop()
		for i := range after {
			after[i] = ((after[i] - before[i]) / time.Duration(max(1, reading.Done))).Round(time.Microsecond)
		}
		fmt.Fprintf(os.Stderr, "processor time for each, by node: %v; ", after)
		return sample{Reading: reading, Processor: slices.Max(after)}, errors.Join(reading.Failure, ctx.Err(), d.bank.Audit(ctx))
	}}
}

// leadersSettled waits until no group's leader has changed for a while.
func (d *decree) leadersSettled(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	last, since := []string{}, time.Now()
	return localcluster.Until(ctx, func() error {
		status, err := d.client.Status(ctx)
		var leaders []string
		for _, group := range status.GetGroups() {
			leaders = append(leaders, group.GetLeader())
		}
		if !slices.Equal(leaders, last) {
			last, since = leaders, time.Now()
		}
		if time.Since(since) < warmUp {
			return errors.New("the leaders are moving")
		}
		return errors.Join(err, localcluster.Whole(status))
	})
}

var longestPause = metric{"%.2f", " s", func(s sample) float64 { return s.Pause.Seconds() }, true}

// resize has writers move money between a million accounts while 4 shards become 8.
func (l *lab) resize(ctx context.Context) error {
	var before, during []sample
	for range l.rounds {
		calm, moving, err := l.resizeOnce(ctx, l.keyCount/10)
		if err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "before: %v; in a resize of %v: %v\n", calm, moving.Time.Round(time.Millisecond), moving)
		before, during = append(before, calm), append(during, moving)
	}
	own := l.record("in a resize", during...)
	l.table("Before", row{"Named transfers during a resize, 64 clients", rate, own, l.record("before a resize", before...), 0.5},
		row{label: "The longest that one of them took", metric: longestPause, own: own, goal: 1}, row{label: "The resize", metric: seconds, own: own})
	return nil
}

// resizeOnce fails if any transfer does. A sample's Pause is its slowest transfer, since others go on while some slots are frozen.
func (l *lab) resizeOnce(ctx context.Context, accounts int) (before, during sample, err error) {
	const clients, shards = 64, 8
	d, err := l.startGathered(ctx, shape{accounts: 1})
	if err != nil {
		return before, during, err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	if err := d.openUntagged(ctx, accounts); err != nil {
		return before, during, err
	}
	var slowest atomic.Int64
	running := load.Start(ctx, clients, func(ctx context.Context, random *rand.Rand) error {
		from, start := random.IntN(accounts), time.Now()
		keys := []string{dataKey(from), dataKey((from + 1 + random.IntN(accounts-1)) % accounts)}
		_, err := d.client.DoNamed(ctx, strconv.FormatUint(random.Uint64(), 36), load.Payment(keys, load.Amount(random))...)
		for took, most := int64(time.Since(start)), slowest.Load(); took > most && !slowest.CompareAndSwap(most, took); {
			most = slowest.Load()
		}
		return err
	})
	defer running.Stop()
	pace.Pause(ctx, warmUp)
	meter := running.Reset()
	pace.Pause(ctx, l.duration)
	before.Reading, meter = meter.Read(), running.Reset()
	slowest.Store(0)
	list, err := d.client.Resize(ctx, shards)
	for err == nil && (list.GetMoving() != "" || list.GetStale()) && pace.Pause(ctx, 100*time.Millisecond) {
		list, err = d.client.Shards(ctx)
	}
	during.Reading = meter.Read()
	running.Stop()
	during.Time, during.Pause = during.Elapsed, time.Duration(slowest.Load())
	if err := errors.Join(err, before.Failure, meter.Read().Failure, ctx.Err()); err != nil {
		return before, during, err
	}
	var balances []string
	for page, err := range d.client.Scan(ctx, dataPrefix(0, accounts)) {
		if err != nil {
			return before, during, err
		}
		for _, read := range page.Reads {
			balances = append(balances, read.Value)
		}
	}
	return before, during, load.AddsUp(balances, accounts)
}

// openUntagged opens accounts that lie in all slots. The bank's own have one slot on each shard.
func (d *decree) openUntagged(ctx context.Context, accounts int) error {
	const batch, parallel = 5000, 4
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(parallel)
	for first := 0; first < accounts; first += batch {
		requests.Go(func() error {
			var ops []client.Op
			for i := first; i < min(first+batch, accounts); i++ {
				ops = append(ops, client.Put(dataKey(i), strconv.Itoa(load.OpeningBalance)))
			}
			_, err := d.client.Do(ctx, ops...)
			return err
		})
	}
	return requests.Wait()
}
