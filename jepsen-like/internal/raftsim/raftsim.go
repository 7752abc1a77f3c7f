// Package raftsim runs the real replica package, journal and hashicorp/raft on a
// simulated network, disk and clock.
//
// One goroutine, the director, brings the faults about, and looks at the nodes only
// while all else is blocked. Every check holds under any order of events: the library
// draws its own time-outs, so a seed fixes the faults but not what they hit.
package raftsim

import (
	"context"
	"fmt"
	"os"
	"runtime/pprof"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const (
	electionTimeout = 400 * time.Millisecond
	// electionLimit is enough for any election in a group whose majority is healthy.
	electionLimit = 50 * electionTimeout
	// settleLimit covers a dead connection's time-out, and several of the library's back-offs of 10 s.
	settleLimit = time.Minute
)

// setup is what stays the same throughout a run.
type setup struct {
	seed            uint64
	voters, spares  int
	snapshotEntries int
	latency, sync   time.Duration // the most that a healthy link and disk take
	verbose         bool          // the story has the library's log too
}

// runSeed has clients work through a storm, and then through a pattern.
func runSeed(t *testing.T, seed uint64, verbose bool) *story {
	t.Helper()
	d := newDice(seed)
	s := setup{seed: seed, voters: []int{3, 5, 3, 1, 3}[seed%5], spares: pick(d, 0, 1, 2), snapshotEntries: pick(d, 5, 20, 60),
		latency: time.Duration(pick(d, 1, 4, 15)) * time.Millisecond, sync: time.Duration(pick(d, 2, 8, 20)) * time.Millisecond, verbose: verbose}
	return run(t, s, func(c *cluster) {
		for _, g := range c.groups {
			c.clients.Go(func() { c.load(g) })
		}
		c.settle()
		c.storm(time.Duration(pick(d, 4, 8, 12)) * time.Second)
		c.goOnWithout(c.victims()[0])
		c.play(pick(d, patterns...))
	})
}

// run starts a cluster, lets direct have its way with it, and requires it to recover.
func run(t *testing.T, s setup, direct func(*cluster)) (told *story) {
	t.Helper()
	told, dir, finished := newStory(), scratch(t), false
	defer func() {
		if err := os.RemoveAll(dir); err != nil {
			t.Error(err)
		}
		// At a shutdown the library may leave a future open, and so a goroutine behind.
		if cause := recover(); cause != nil && (!finished || !strings.Contains(fmt.Sprint(cause), "blocked goroutines remain")) {
			t.Log(told)
			panic(fmt.Sprintf("seed %d: %v", s.seed, cause))
		}
	}()
	synctest.Test(t, func(*testing.T) {
		pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("seed", fmt.Sprint(s.seed))))
		c := newCluster(s, dir, told)
		direct(c)
		c.settle()
		c.close()
		finished = true
	})
	return told
}

// scratch prefers a folder in memory, since bbolt's syncs are real.
func scratch(t *testing.T) string {
	t.Helper()
	if dir, err := os.MkdirTemp("/dev/shm", "decree-raftsim-"); err == nil { //nolint:usetesting // t.TempDir cannot be told where
		return dir
	}
	return t.TempDir()
}
