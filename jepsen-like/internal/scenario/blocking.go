// Package scenario stages single failures at exact steps of a commit, and times what follows.
package scenario

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/network"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/jepsen-like/internal/testbed"
)

const (
	// watch is how long keys are seen to stay locked: several times what a
	// recovery takes, and more than any lease.
	watch = 4 * time.Second
	// promptly is the "within seconds" of the promise not to block.
	promptly = 10 * time.Second
)

// moment is a step at which the driver is stopped, and the only right outcome from there.
type moment struct {
	step    faults.Step
	words   string
	commits bool
}

var moments = []moment{{faults.AllPrepared, "all prepared", false}, {faults.Decided, "commit point", true}}

func (m moment) outcome() string {
	if m.commits {
		return "committed"
	}
	return "aborted"
}

// Blocking shows when a failed coordinator leaves keys locked, and prints a table
// as it goes. It returns an error if anything waits that should not, if anything
// does not wait that should, or if an outcome is wrong.
func Blocking(ctx context.Context, binary, dir string, out io.Writer) error {
	row := func(f, failure, at, keys, outcome string) {
		fmt.Fprintf(out, "| %-1s | %-11s | %-12s | %-70s | %-9s |\n", f, failure, at, keys, outcome)
	}
	row("F", "Failure", "After", "The keys on the two shards", "Outcome")
	row("-", strings.Repeat("-", 11), strings.Repeat("-", 12), strings.Repeat("-", 70), strings.Repeat("-", 9))
	for f := range 3 {
		s, err := newStage(ctx, binary, fmt.Sprintf("%s/f%d", dir, f), f)
		if err != nil {
			return err
		}
		if err := errors.Join(s.play(ctx, row), s.Crashes(), s.Close()); err != nil {
			return fmt.Errorf("at F = %d, %w", f, err)
		}
		if err := s.RemoveData(); err != nil {
			return err
		}
	}
	return nil
}

type failure struct {
	words  string
	strike func(context.Context, *commit) (keys string, _ error)
}

func (s *stage) failures() (all []failure) {
	for dead := max(1, s.f); dead <= s.f+1; dead++ {
		all = append(all, failure{fmt.Sprintf("%d of %d dead", dead, len(s.coordinators)),
			func(ctx context.Context, c *commit) (string, error) { return s.kill(ctx, c, dead) }})
	}
	if s.f == 1 {
		all = append(all, failure{"network cut", s.cut})
	}
	return all
}

func (s *stage) play(ctx context.Context, row func(f, failure, at, keys, outcome string)) error {
	for _, failure := range s.failures() {
		for _, at := range moments {
			keys, err := s.playOne(ctx, failure, at)
			if err != nil {
				return fmt.Errorf("%s after %s: %w", failure.words, at.words, err)
			}
			row(fmt.Sprint(s.f), failure.words, at.words, keys, at.outcome())
		}
	}
	return nil
}

func (s *stage) playOne(ctx context.Context, failure failure, at moment) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*testbed.Patience)
	defer cancel()
	c, err := s.stopCommit(ctx, at)
	if err != nil {
		return "", err
	}
	defer c.abandon()
	keys, err := failure.strike(ctx, c)
	if err != nil {
		return "", err
	}
	if err := s.Start(ctx); err != nil {
		return "", err
	}
	if err := localcluster.Until(ctx, func() error { return s.Settled(ctx) }); err != nil {
		return "", err
	}
	// The nodes that came back must not have changed the outcome.
	_, err = c.awaitFree(ctx, time.Now(), s.shards...)
	return keys, err
}

// kill kills the coordinator's leader, and others of its nodes up to the given number.
func (s *stage) kill(ctx context.Context, c *commit, dead int) (string, error) {
	others := slices.DeleteFunc(slices.Clone(s.coordinators), func(n *localcluster.Node) bool { return n == c.leader })
	killed := time.Now()
	localcluster.Kill(append(others[:dead-1], c.leader)...)
	c.abandon()
	if dead <= s.f {
		took, err := c.awaitFree(ctx, killed, s.shards...)
		return fmt.Sprintf("free after %.1f s", took.Seconds()), err
	}
	if err := c.staysLocked(ctx, watch, s.shards...); err != nil {
		return "", err
	}
	restarted := time.Now()
	if err := c.leader.Start(); err != nil {
		return "", err
	}
	took, err := c.awaitFree(ctx, restarted, s.shards...)
	return fmt.Sprintf("locked for the %.0f s watched; free %.1f s after a node returned", watch.Seconds(), took.Seconds()), err
}

// cut puts the leader and one shard on one side, and the other shard with the
// rest of the coordinator, and lets the leader go on. In three-phase commit the
// first side, having pre-committed, commits, and the second times out and aborts.
func (s *stage) cut(ctx context.Context, c *commit) (string, error) {
	near, far := s.shards[0], s.shards[1]
	minority := []string{c.leader.Name, near.node}
	majority := slices.DeleteFunc(testbed.Names(s.Nodes), func(name string) bool { return slices.Contains(minority, name) })
	began := time.Now()
	cut := s.Network.Cut(network.Around(minority, majority))
	c.trap.Release()
	if c.commits {
		defer cut.Heal(false)
		took, err := c.awaitFree(ctx, began, near, far)
		return fmt.Sprintf("free on both sides of the cut after %.1f s", took.Seconds()), err
	}
	farTook, err := c.awaitFree(ctx, began, far)
	if err == nil {
		err = c.staysLocked(ctx, watch, near)
	}
	// A driver whose client still waits would make a new attempt after the heal.
	c.abandon()
	healed := time.Now()
	if cut.Heal(false); err != nil {
		return "", err
	}
	nearTook, err := c.awaitFree(ctx, healed, near)
	return fmt.Sprintf("majority's free after %.1f s; minority's locked, free %.1f s after heal", farTook.Seconds(), nearTook.Seconds()), err
}
