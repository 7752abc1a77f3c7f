package sim

import (
	"flag"
	"fmt"
	"reflect"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	oneSeed = flag.Int64("seed", -1, "run this seed alone, and print its story and history")
	first   = flag.Uint64("from", 0, "the first seed")
	seeds   = flag.Uint64("seeds", defaultSeeds, "how many seeds to run")
	span    = flag.Duration("for", 0, "run seeds for this long, however many they are")
	replays = flag.Uint64("replays", defaultSeeds/20, "how many seeds to run twice")
)

// enoughSeeds bring every event about.
const enoughSeeds = 100

func TestMain(m *testing.M) {
	flag.IntVar(&resizingSeeds, "resizing", resizingSeeds, "move slots in one of so many seeds")
	debug.SetGCPercent(1000) // a run keeps a few megabytes, and makes much garbage
	m.Run()
}

func TestSeedsKeepThePromises(t *testing.T) {
	if *oneSeed >= 0 {
		result := Run(t, uint64(*oneSeed))
		t.Log(transcript(result))
		judge(t, uint64(*oneSeed), result)
		return
	}
	runSeeds(t, *first, *seeds, Events)
}

func TestSeedsWithWorkflowsCommitEachStepOnce(t *testing.T) {
	runSeeds(t, WorkflowSeeds+*first, *seeds/5, WorkflowEvents)
}

func runSeeds(t *testing.T, first, seeds uint64, events []Event) {
	t.Helper()
	var mu sync.Mutex
	var count uint64
	total, start := Counts{}, time.Now()
	next := func(last Counts) (seed uint64, more bool) {
		mu.Lock()
		defer mu.Unlock()
		for event, times := range last {
			total[event] += times
		}
		if more = !t.Failed() && (*span == 0 && count < seeds || time.Since(start) < *span); more {
			count++
		}
		return first + count - 1, more
	}
	t.Run("workers", func(t *testing.T) {
		for worker := range runtime.GOMAXPROCS(0) {
			t.Run(strconv.Itoa(worker), func(t *testing.T) {
				t.Parallel()
				var result Result
				for seed, more := next(nil); more; seed, more = next(result.Counts) {
					result = Run(t, seed)
					judge(t, seed, result)
				}
			})
		}
	})
	if t.Failed() {
		return
	}
	t.Logf("%d seeds from %d kept every promise", count, first)
	for _, event := range events {
		t.Logf("%9d %s", total[event], event)
		if total[event] == 0 && count >= uint64(min(enoughSeeds, 5*len(events))) {
			t.Errorf("no seed brought this about: %s", event)
		}
	}
}

func judge(t *testing.T, seed uint64, result Result) {
	t.Helper()
	if len(result.Problems) > 0 {
		t.Fatalf("seed %d (%s): %s\nto replay: go test ./jepsen-like/internal/sim -run Promises -v -resizing %d -seed %d",
			seed, result.Workload, strings.Join(result.Problems, "\n"), resizingSeeds, seed)
	}
}

func TestASeedReplays(t *testing.T) {
	var previous Result
	for i := range *replays {
		seed := *first + i*uint64(len(workloads)+1) // each has another workload, and another feature beside it
		if i%5 == 4 {
			seed += WorkflowSeeds
		}
		once, again := Run(t, seed), Run(t, seed)
		if !reflect.DeepEqual(once, again) {
			t.Fatalf("seed %d ran in two ways: %s", seed, firstDifference(transcript(once), transcript(again)))
		}
		if reflect.DeepEqual(once.Story, previous.Story) {
			t.Fatalf("seed %d has the faults of the seed before it", seed)
		}
		previous = once
	}
}

func transcript(result Result) string {
	lines := append([]string{result.Workload}, result.Story...)
	for _, op := range result.History {
		lines = append(lines, fmt.Sprintf("%v [%s] %s", op, strings.TrimSpace(op.Via), op.Error))
	}
	return strings.Join(append(lines, fmt.Sprint(result.Counts), fmt.Sprint(result.Digests)), "\n")
}

func firstDifference(a, b string) string {
	others := append(strings.Split(b, "\n"), "")
	for i, line := range strings.Split(a, "\n") {
		if line != others[i] {
			return fmt.Sprintf("\n%s\n%s", line, others[i])
		}
	}
	return "they differ by less than a transcript shows"
}
