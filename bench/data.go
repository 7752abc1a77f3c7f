package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
)

const (
	// restarts is how many each median is taken from.
	restarts = 5
	// memoryGoal is in MiB.
	memoryGoal = 512
)

// data measures one cluster with a tenth of the keys, and then with all.
func (l *lab) data(ctx context.Context) (err error) {
	d, err := l.startDecree(ctx, shape{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	all, tenth := l.keyCount, l.keyCount/10
	if err := d.fill(ctx, 0, tenth); err != nil {
		return err
	}
	d.settle(ctx)
	early, restartEarly := l.record("memory with a tenth", sample{Bytes: resident(d.pids())}), d.restart(tenth)
	if err := l.interleave(ctx, restarts, restartEarly); err != nil {
		return err
	}
	if err := d.fill(ctx, tenth, all); err != nil {
		return err
	}
	d.settle(ctx)
	loaded := l.record("memory after the load", sample{Bytes: resident(d.pids())})
	if err := d.readAcross(ctx, all); err != nil {
		return err
	}
	read := l.record("memory after reading", sample{Bytes: resident(d.pids())})
	peak, err := peakResident(d.pids())
	if err != nil {
		return err
	}
	scans, restartLate := d.scanGrowth("over all shards", tenth), d.restart(all)
	if err := l.interleave(ctx, l.rounds, scans.own, scans.other); err != nil {
		return err
	}
	if err := l.interleave(ctx, restarts, restartLate); err != nil {
		return err
	}
	l.table("Baseline",
		row{label: fmt.Sprintf("A node's memory with %s keys of %d bytes, once written", number(all), valueBytes), metric: memory, own: loaded, goal: memoryGoal},
		row{label: "After reading across them", metric: memory, own: read, goal: memoryGoal},
		row{label: "Its peak until then", metric: memory, own: l.record("peak memory", sample{Bytes: peak})},
		row{label: fmt.Sprintf("With %s keys", number(tenth)), metric: memory, own: early},
		row{label: fmt.Sprintf("Its disk with %s keys", number(all)), metric: memory, own: l.record("disk with all keys", sample{Bytes: d.disk("")})},
		row{fmt.Sprintf("A follower's restart after SIGKILL, with %s keys, not %s", number(all), number(tenth)), seconds, restartLate, restartEarly, 1.5},
		scans)
	return nil
}

// readAcross fills every cache: it scans all keys, and gets one in fifty at random.
func (d *decree) readAcross(ctx context.Context, keys int) error {
	defer progress("reading across %s keys", number(keys))()
	const batch, share = 1000, 50
	for got := 0; got < keys/share; got += batch {
		ops := make([]client.Op, batch)
		for i := range ops {
			ops[i] = client.Get(dataKey(rand.IntN(keys)))
		}
		result, err := d.client.Do(ctx, ops...)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(result.Reads, func(r client.Read) bool { return len(r.Value) != valueBytes }); i >= 0 {
			return fmt.Errorf("%s has %d bytes", result.Reads[i].Key, len(result.Reads[i].Value))
		}
	}
	return d.scan(ctx, 0, keys)
}

// restart times a node from its start until it serves and has applied its logs. It is a follower, or an election would hide that.
func (d *decree) restart(keys int) arm {
	return arm{fmt.Sprintf("restart with %s keys", number(keys)), func(ctx context.Context) (sample, error) {
		leader, err := d.Leader(ctx, d.client, route.Coordinator)
		if err != nil {
			return sample{}, err
		}
		node := d.Nodes[(slices.Index(d.Nodes, leader)+1)%len(d.Nodes)]
		localcluster.Kill(node)
		began := time.Now()
		if err := node.Start(); err != nil {
			return sample{}, err
		}
		ctx, cancel := context.WithTimeout(ctx, recoveryTime)
		defer cancel()
		err = localcluster.Until(ctx, func() error {
			// A client that has been refused would back off, and that wait would count.
			if err := listening(ctx, node.Listen); err != nil {
				return err
			}
			own, err := client.New(d.Config(node.Listen))
			if err != nil {
				return localcluster.Permanent{Err: err}
			}
			defer own.Close()
			return caughtUp(ctx, own)
		})
		return sample{Time: time.Since(began)}, err
	}}
}

func listening(ctx context.Context, address string) error {
	connection, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return connection.Close()
}
