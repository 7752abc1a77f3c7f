// Package rmtest holds a participant to the contract of package rm. Every kind
// of participant runs this one suite, against the real thing.
package rmtest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/test/rig/clustertest"
)

// Subject is a participant whose store has counters, numbered from 0 to Counters-1, that start at 0.
type Subject struct {
	rm.Participant
	// Prepare has a branch add 1 to a counter, and returns nil for a yes vote.
	Prepare func(ctx context.Context, branch fsm.BranchID, counter int) error
	// Read returns a counter that no branch holds.
	Read func(ctx context.Context, counter int) (int, error)
	// Held reports whether a branch keeps others from a counter.
	Held func(ctx context.Context, counter int) (bool, error)
	// Crash restarts the participant from what it has made durable.
	Crash func(context.Context) error
	// Unlisted means that the store cannot be listed, so the coordinator logs its branches beforehand.
	Unlisted bool
}

// Counters is how many the suite uses.
const Counters = 64

// Run runs the suite.
func Run(t *testing.T, subject Subject) {
	t.Helper()
	s := &suite{Subject: subject}
	for _, commit := range []bool{true, false} {
		outcome := map[bool]string{true: "commit", false: "rollback"}[commit]
		t.Run(outcome+" frees the branch, once", func(t *testing.T) { s.finishesOnce(t, commit) })
		t.Run(outcome+" from many at once", func(t *testing.T) { s.finishesInParallel(t, commit) })
	}
	t.Run("an outcome for one branch leaves the others", s.tellsBranchesApart)
	t.Run("a prepare after its rollback is refused or listed", s.latePrepare)
	t.Run("votes and outcomes survive a crash", s.survivesCrashes)
	t.Run("a listing under load misses nothing", s.listsUnderLoad)
}

type suite struct {
	Subject
	used int // counters
}

type branch struct {
	id      fsm.BranchID
	counter int
}

func (s *suite) newBranch() branch {
	s.used++
	attempt := fsm.ID{Expires: time.Hour, High: rand.Uint64(), Low: rand.Uint32()}
	return branch{fsm.BranchID{Attempt: attempt, Number: rand.Uint64()}, s.used - 1}
}

func (s *suite) prepare(t *testing.T, b branch) branch {
	t.Helper()
	clustertest.Must(t, s.Prepare(clustertest.Context(t), b.id, b.counter))
	return b
}

// finish tries again, as recovery does.
func (s *suite) finish(t *testing.T, b branch, commit bool) {
	t.Helper()
	clustertest.Eventually(t, func() error { return s.Finish(clustertest.Context(t), b.id, rm.Outcome{Commit: commit}) })
}

func (s *suite) listed(ctx context.Context, b branch, want bool) error {
	if s.Unlisted {
		return nil
	}
	all, err := s.Prepared(ctx)
	if err == nil && slices.ContainsFunc(all, func(each rm.Branch) bool { return each.ID == b.id }) != want {
		return fmt.Errorf("the listing is %v; that it has %v should be %t", all, b.id, want)
	}
	return err
}

func (s *suite) expectHeld(t *testing.T, b branch, want bool) {
	t.Helper()
	clustertest.Must(t, s.listed(clustertest.Context(t), b, want))
	if held, err := s.Held(clustertest.Context(t), b.counter); err != nil || held != want {
		t.Fatalf("that the counter is held is %t, want %t: %v", held, want, err)
	}
}

func (s *suite) expectFinished(t *testing.T, b branch, commit bool) {
	t.Helper()
	s.expectHeld(t, b, false)
	s.expectCount(t, b.counter, map[bool]int{true: 1}[commit])
}

func (s *suite) expectCount(t *testing.T, counter, want int) {
	t.Helper()
	if got, err := s.Read(clustertest.Context(t), counter); err != nil || got != want {
		t.Fatalf("the counter is %d, want %d: %v", got, want, err)
	}
}

func (s *suite) finishesOnce(t *testing.T, commit bool) {
	t.Helper()
	b := s.prepare(t, s.newBranch())
	s.expectHeld(t, b, true)
	for range 2 {
		clustertest.Must(t, s.Finish(clustertest.Context(t), b.id, rm.Outcome{Commit: commit}))
		s.expectFinished(t, b, commit)
	}
}

// A driver, its application and recovery may all bring the outcome.
func (s *suite) finishesInParallel(t *testing.T, commit bool) {
	t.Helper()
	b, ctx := s.prepare(t, s.newBranch()), clustertest.Context(t)
	var all errgroup.Group
	for range 6 {
		all.Go(func() error {
			if s.Finish(ctx, b.id, rm.Outcome{Commit: commit}) != nil {
				return nil // it may be busy
			}
			return s.listed(ctx, b, false)
		})
	}
	clustertest.Must(t, all.Wait())
	s.finish(t, b, commit)
	s.expectFinished(t, b, commit)
}

func (s *suite) tellsBranchesApart(t *testing.T) {
	member, stray, other := s.newBranch(), s.newBranch(), s.newBranch()
	stray.id.Attempt, other.id.Number = member.id.Attempt, member.id.Number
	for _, b := range []branch{member, stray, other} {
		s.prepare(t, b)
	}
	s.finish(t, member, true)
	s.expectHeld(t, stray, true)
	s.finish(t, stray, false)
	s.expectHeld(t, other, true)
	s.finish(t, other, true)
	s.expectFinished(t, member, true)
	s.expectFinished(t, stray, false)
	s.expectFinished(t, other, true)
}

func (s *suite) latePrepare(t *testing.T) {
	b := s.newBranch()
	clustertest.Must(t, s.Finish(clustertest.Context(t), b.id, rm.Outcome{}))
	if s.Prepare(clustertest.Context(t), b.id, b.counter) == nil {
		if s.Unlisted {
			t.Fatal("the branch is prepared, and recovery would never find it")
		}
		s.expectHeld(t, b, true)
		s.finish(t, b, false)
	}
	s.expectFinished(t, b, false)
}

func (s *suite) survivesCrashes(t *testing.T) {
	committed, aborted := s.prepare(t, s.newBranch()), s.prepare(t, s.newBranch())
	clustertest.Must(t, s.Crash(clustertest.Context(t)))
	s.expectHeld(t, committed, true)
	s.expectHeld(t, aborted, true)
	s.finish(t, aborted, false)
	s.finish(t, committed, true)
	// The coordinator may forget the commit from here on. A rollback may come undone, since it is presumed.
	clustertest.Must(t, s.Crash(clustertest.Context(t)))
	s.expectFinished(t, committed, true)
	s.finish(t, aborted, false)
	s.expectFinished(t, aborted, false)
}

// listsUnderLoad also commits each branch at once, which is when MariaDB can lose one.
func (s *suite) listsUnderLoad(t *testing.T) {
	const workers, rounds = 4, 100
	old := s.prepare(t, s.newBranch())
	all, ctx := errgroup.WithContext(clustertest.Context(t))
	var counters []int
	for range workers {
		b := s.newBranch()
		counters = append(counters, b.counter)
		all.Go(func() (err error) {
			for i := 0; i < rounds && err == nil; i++ {
				b.id.Attempt.Low++
				if err = s.Prepare(ctx, b.id, b.counter); err == nil {
					err = s.Finish(ctx, b.id, rm.Outcome{Commit: true})
				}
				if err == nil {
					err = s.listed(ctx, old, true)
				}
			}
			return err
		})
	}
	clustertest.Must(t, all.Wait())
	for _, counter := range counters {
		s.expectCount(t, counter, rounds)
	}
	s.finish(t, old, false)
}
