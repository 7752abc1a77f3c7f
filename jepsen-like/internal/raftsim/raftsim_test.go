package raftsim

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"
)

var (
	oneSeed = flag.Int64("seed", -1, "run this seed alone, and print its events")
	first   = flag.Uint64("from", 0, "the first seed")
	seeds   = flag.Uint64("seeds", defaultSeeds, "how many seeds to run")
	span    = flag.Duration("for", 0, "run seeds for this long, however many they are")
	verbose = flag.Bool("raft", false, "put the Raft library's log among the events")
)

// enoughSeeds bring every event about.
const enoughSeeds = 40

func TestMain(m *testing.M) {
	debug.SetGCPercent(1000) // a run keeps a few megabytes, and makes much garbage
	// A panic on a node's goroutine cannot be recovered, but its trace can name the seed.
	if err := os.Setenv("GODEBUG", os.Getenv("GODEBUG")+",tracebacklabels=1"); err != nil {
		panic(err)
	}
	m.Run()
}

func judge(t *testing.T, what string, told *story) {
	t.Helper()
	if told.failed() {
		t.Logf("its events:\n%v", told)
		t.Fatalf("%s: %s", what, told.anomaly)
	}
}

// Without clients and storms a pattern all but always gets where it wants, so these catch the mutants.
func TestPatterns(t *testing.T) {
	const tries = 10
	for _, p := range patterns {
		t.Run(p.name, func(t *testing.T) {
			reached := false
			for seed := *first; seed < *first+tries && !reached; seed++ {
				s := setup{seed: seed, voters: p.voters, spares: 1, snapshotEntries: 30,
					latency: 2 * time.Millisecond, sync: 4 * time.Millisecond, verbose: *verbose}
				judge(t, fmt.Sprint("seed ", seed), run(t, s, func(c *cluster) { reached = c.play(p) }))
				if !reached {
					t.Logf("seed %d missed its order of events", seed)
				}
			}
			if !reached {
				t.Errorf("none of %d tries brought its order of events about", tries)
			}
		})
	}
}

func TestSeedsKeepThePromises(t *testing.T) {
	if *oneSeed >= 0 {
		told := runSeed(t, uint64(*oneSeed), *verbose)
		judge(t, fmt.Sprint("seed ", *oneSeed), told)
		t.Logf("its events:\n%v", told)
		return
	}
	var mu sync.Mutex
	var count uint64
	total, start := map[event]int{}, time.Now()
	next := func(last map[event]int) (seed uint64, more bool) {
		mu.Lock()
		defer mu.Unlock()
		for e, times := range last {
			total[e] += times
		}
		if more = !t.Failed() && (*span == 0 && count < *seeds || time.Since(start) < *span); more {
			count++
		}
		return *first + count - 1, more
	}
	t.Run("workers", func(t *testing.T) {
		for worker := range runtime.GOMAXPROCS(0) {
			t.Run(strconv.Itoa(worker), func(t *testing.T) {
				t.Parallel()
				var told *story
				for seed, more := next(nil); more; seed, more = next(told.counts) {
					told = runSeed(t, seed, *verbose)
					judge(t, fmt.Sprint("seed ", seed), told)
				}
			})
		}
	})
	if t.Failed() {
		return
	}
	t.Logf("%d seeds from %d kept every promise", count, *first)
	for _, e := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%9d %s", total[e], e)
	}
	for _, e := range []event{written, readBack, sealed, elected, restored, invited, moved, powerLost, sectorLost, torn} {
		if total[e] == 0 && count >= enoughSeeds {
			t.Errorf("no seed brought this about: %s", e)
		}
	}
}
