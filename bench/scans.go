package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/decree/decree/internal/storage"
	"github.com/decree/decree/test/rig/release"
)

const manyShards = 16

// scans measures a short scan against the first release's, and long ones over more shards than usual.
func (l *lab) scans(ctx context.Context) error {
	first, err := release.Build(ctx)
	if err != nil {
		return err
	}
	keys := l.keyCount / 10
	var now, then arm
	err = l.withKeys(ctx, shape{}, keys, func(present *decree) error {
		return l.withKeys(ctx, shape{program: first.Node}, keys, func(past *decree) error {
			now, then = l.shortScans("this build", present, keys), l.shortScans("the first release", past, keys)
			return l.interleave(ctx, l.rounds, now, then)
		})
	})
	if err != nil {
		return err
	}
	return l.withKeys(ctx, shape{shards: manyShards}, keys, func(wide *decree) error {
		return l.compare(ctx, l.rounds, "Baseline",
			row{fmt.Sprintf("A scan of ten keys among %s on disk, p50; the first release", number(keys)), p50, now, then, 3},
			row{"Its processor time in the nodes; the same", processor, now, then, 3},
			wide.scanGrowth(fmt.Sprintf("over %d shards", manyShards), keys))
	})
}

func (l *lab) withKeys(ctx context.Context, s shape, keys int, use func(*decree) error) error {
	d, err := l.startDecree(ctx, s)
	if err != nil {
		return err
	}
	if err = errors.Join(d.fill(ctx, 0, keys), d.pushToDisk(ctx)); err == nil {
		d.settle(ctx)
		err = use(d)
	}
	return errors.Join(err, d.Close())
}

// pushToDisk writes more to each shard than it lets gather in memory, so that what came before is read from the disk.
func (d *decree) pushToDisk(ctx context.Context) error {
	const size = 16 << 10
	return d.write(ctx, 0, storage.DefaultCacheBytes/2/size, func(i int) string { return "later/" + strconv.Itoa(i) }, size)
}

func (l *lab) shortScans(name string, d *decree, keys int) arm {
	const count = 10
	return arm{"scans of ten keys, " + name, func(ctx context.Context) (sample, error) {
		return d.subject(func(ctx context.Context, random *rand.Rand) error {
			return d.scan(ctx, random.IntN(keys/count)*count, count)
		}).measure(ctx, 1, l.duration)
	}}
}

// scanGrowth compares one scan of some keys with the mean of ten that share them out. Both read the same blocks, and last long enough for the kernel's clock.
func (d *decree) scanGrowth(where string, keys int) row {
	scansOf := func(count int) arm {
		return arm{fmt.Sprintf("scan of %s keys %s", number(count), where), func(ctx context.Context) (sample, error) {
			before := processorTime(d.pids()...)
			for first := 0; first < keys; first += count {
				if err := d.scan(ctx, first, count); err != nil {
					return sample{}, err
				}
			}
			return sample{Processor: (processorTime(d.pids()...) - before) / time.Duration(keys/count)}, nil
		}}
	}
	return row{fmt.Sprintf("The nodes' processor time for a scan of %s keys %s, not %s", number(keys), where, number(keys/10)),
		processor, scansOf(keys), scansOf(keys / 10), 12}
}
