package run

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/storage"
)

// The ballast is keys that no workload touches, many times the size of a node's cache. So they are on
// disk alone, and have to come through every snapshot, compaction, repair and loss of power.
const (
	cacheBytes    = storage.MinCacheBytes
	ballastPrefix = "ballast/"
	ballastKeys   = 1024
	ballastBytes  = 16 * cacheBytes / ballastKeys
)

func ballast(i int) (key, value string) {
	data := make([]byte, ballastBytes)
	_, _ = rand.NewChaCha8([32]byte{byte(i), byte(i >> 8)}).Read(data) // it never fails
	return fmt.Sprintf("%s%04d", ballastPrefix, i), string(data)
}

func (r *runner) loadBallast(ctx context.Context) error {
	var puts []client.Op
	for i := range ballastKeys {
		puts = append(puts, client.Put(ballast(i)))
	}
	return patiently(ctx, func(ctx context.Context) error {
		_, err := r.bed.Observer.Do(ctx, puts...)
		return err
	})
}

func (r *runner) checkBallast(ctx context.Context) error {
	found := 0
	for page, err := range r.bed.Observer.Scan(ctx, ballastPrefix) {
		if err != nil {
			return fmt.Errorf("reading the ballast: %w", err)
		}
		for _, read := range page.Reads {
			if key, value := ballast(found); read.Key != key || read.Value != value {
				return fmt.Errorf("the key %s, which nobody has written since the start, is missing or has changed", key)
			}
			found++
		}
	}
	if found != ballastKeys {
		return fmt.Errorf("of %d keys that nobody has written since the start, %d are left", ballastKeys, found)
	}
	return nil
}
