package main

import (
	"context"
	"math"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/decree/decree/internal/pace"
)

// garbageRoom is the least that a heap may grow between two collections. By default
// it may only double, so a busy node with little state would collect all the time.
const garbageRoom = 192 << 20

// burstLimit holds a small heap that fills between two looks, to which the percentage would allow many times as much.
const burstLimit = 3 * garbageRoom

// paceCollector runs until the context ends, unless the operator has set GOGC.
func paceCollector(ctx context.Context) {
	const smallestHeap = 4 << 20 // the runtime's own floor, which grows with the percentage
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for last := 0; os.Getenv("GOGC") == "" && pace.Pause(ctx, 250*time.Millisecond); {
		metrics.Read(live)
		if percent := max(100, int(100*garbageRoom/max(live[0].Value.Uint64(), 4*smallestHeap))); percent != last {
			debug.SetGCPercent(percent)
			if os.Getenv("GOMEMLIMIT") == "" {
				debug.SetMemoryLimit(limitAt(percent))
			}
			last = percent
		}
	}
}

func limitAt(percent int) int64 {
	if percent > 100 {
		return burstLimit
	}
	return math.MaxInt64
}
