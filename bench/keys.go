package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/layout"
)

const valueBytes = 200

// dataKey has no tag, so neighbours lie on all shards.
func dataKey(i int) string { return fmt.Sprintf("data/%010d", i) }

// dataPrefix is that of the keys from the first on. Their count is a power of ten, and the first a multiple of it.
func dataPrefix(first, count int) string {
	key := dataKey(first)
	return key[:len(key)-len(strconv.Itoa(count))+1]
}

// randomText has no repeats for a store to compress.
func randomText(length int) string {
	data := make([]byte, base64.RawStdEncoding.DecodedLen(length)+1)
	_, _ = rand.Read(data) // it never fails
	return base64.RawStdEncoding.EncodeToString(data)[:length]
}

// fill writes the keys from one up to another, in ascending batches.
func (d *decree) fill(ctx context.Context, from, to int) error {
	defer progress("writing %s keys", number(to-from))()
	return d.write(ctx, from, to, dataKey, valueBytes)
}

// write sorts each stretch of keys into a request for each shard, since those commit in one round.
func (d *decree) write(ctx context.Context, from, to int, key func(int) string, size int) error {
	const batchBytes, parallel = 600_000, 4
	status, err := d.client.Status(ctx) // the first release cannot list its shards
	if err != nil {
		return err
	}
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(parallel)
	shards := len(slices.DeleteFunc(status.GetGroups(), func(g *api.Group) bool { return !layout.IsShard(g.GetName()) }))
	stretch := batchBytes / size * shards
	for first := from; first < to && ctx.Err() == nil; first += stretch {
		count, batches := min(stretch, to-first), map[int][]client.Op{}
		text := randomText(count * size)
		for i := range count {
			name := key(first + i)
			shard := int(fsm.Slot(name)) * shards / fsm.Slots
			batches[shard] = append(batches[shard], client.Put(name, text[i*size:][:size]))
		}
		for _, ops := range batches {
			requests.Go(func() error {
				_, err := d.client.Do(ctx, ops...)
				return err
			})
		}
	}
	return requests.Wait()
}

// scan pages through the keys of dataPrefix, and fails unless all are there.
func (d *decree) scan(ctx context.Context, first, count int) error {
	prefix, found := dataPrefix(first, count), 0
	for page, err := range d.client.Scan(ctx, prefix) {
		if err != nil {
			return err
		}
		found += len(page.Reads)
	}
	if found != count {
		return fmt.Errorf("a scan of %s found %d keys, not %d", prefix, found, count)
	}
	return nil
}
