package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"time"

	"github.com/decree/decree/internal/pace"
)

const (
	// garbageRoom is the least that a heap may grow between two collections. By default
	// it may only double, so a busy node with little state would collect all the time.
	garbageRoom = 192 << 20
	lookPause   = 250 * time.Millisecond
	// settleLooks is for how long a heap must stay large before that counts as state, and not as callers' messages.
	settleLooks = 20
)

// paceCollector runs until the context ends, unless the operator has set GOGC.
func paceCollector(ctx context.Context) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	var p pacer
	for lastPercent := 0; os.Getenv("GOGC") == "" && pace.Pause(ctx, lookPause); {
		metrics.Read(live)
		percent, limit := p.look(int64(live[0].Value.Uint64()))
		if os.Getenv("GOMEMLIMIT") == "" && limit != debug.SetMemoryLimit(-1) { // each change stops the world
			debug.SetMemoryLimit(limit)
		}
		if percent != lastPercent {
			debug.SetGCPercent(percent)
			lastPercent = percent
		}
	}
}

// pacer remembers the latest sizes of the live heap.
type pacer struct {
	sizes [settleLooks]int64
	looks int
}

// look returns the collector's settings. The limit holds a burst, to which the percentage alone would allow as much garbage again, or more.
func (p *pacer) look(live int64) (percent int, limit int64) {
	const smallestHeap = 4 << 20 // the runtime's own floor, which grows with the percentage
	p.sizes[p.looks%settleLooks] = live
	p.looks++
	settled := slices.Min(p.sizes[:min(p.looks, settleLooks)])
	return max(100, int(100*garbageRoom/max(live, 4*smallestHeap))), 2*max(settled, garbageRoom) + garbageRoom
}
