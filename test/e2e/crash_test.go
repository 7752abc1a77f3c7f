package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/test/rig/clustertest"
)

// The tags put these on shard-0 and shard-2.
func accountsFor(name string) (from, to string) { return "{alice}" + name, "{bob}" + name }

func transfer(name string) []client.Op {
	from, to := accountsFor(name)
	return []client.Op{client.Add(from, -30, client.Min(0)), client.Add(to, 30)}
}

// inTwoRounds is a transfer whose name would have to keep a read.
func inTwoRounds(name string) []client.Op {
	from, _ := accountsFor(name)
	return append(transfer(name), client.Get(from+"/note"))
}

// TestCrashAtEachStep kills each role at each step of a commit. The driver holds
// no replica, so that its death tells apart from a leader's.
func TestCrashAtEachStep(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 4, "--shards", "4", "--coordinator-nodes", "n1,n2,n3", "--shard-nodes", "n1,n2,n3",
		"--snapshot-entries", "16", "--election-timeout", "250ms")
	for _, victim := range []string{"driver", route.Coordinator, "shard-0"} {
		for _, step := range faults.Steps {
			for rounds := 1; rounds <= 2; rounds++ {
				if !t.Run(fmt.Sprint(victim, "/", step, "/", rounds), func(t *testing.T) { crashAt(t, c, victim, step, rounds) }) {
					return
				}
			}
		}
	}
	clustertest.Eventually(t, func() error { return c.Agree(t.Context()) })
}

func crashAt(t *testing.T, c clustertest.Cluster, role string, step faults.Step, rounds int) {
	t.Helper()
	name, driver := t.Name(), c.Node("n4")
	from, to := accountsFor(name)
	c.Do(t, client.Put(from, "100"), client.Put(to, "0"))
	c.Settle(t)
	victim, ops := driver, inTwoRounds(name)
	if rounds == 1 {
		ops = transfer(name)
	}
	if role != "driver" {
		victim = c.LeaderOf(t, role)
	}

	reached, release := holdEverywhere(t, c, step)
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	answer, through := make(chan error, 1), clustertest.Connect(t, driver)
	go func() {
		_, err := through.DoNamed(ctx, name, ops...)
		answer <- err
	}()
	await(t, string(step), reached)
	localcluster.Kill(victim)
	release()
	if victim == driver {
		giveUp() // the client dies with it, so only recovery is left
	}
	heard := await(t, "the answer", answer)
	if heard != nil && (victim != driver || !errors.Is(heard, client.ErrUnknown)) {
		t.Fatalf("the client heard %v", heard)
	}

	// The victim is still dead.
	c.Settle(t)
	_, err := c.Client.Outcome(t.Context(), name)
	committed := err == nil
	pastCommitPoint := step == faults.VoteLogged || step == faults.Decided || step == faults.ShardFinished || rounds == 1 && step == faults.AllPrepared
	// In one round, it depends on whether the driver's other messages have left.
	open := rounds == 1 && victim == driver && step == faults.ShardPrepared
	if want := victim != driver || pastCommitPoint; committed != want && !open {
		t.Fatalf("the outcome is %v, but committed should be %t", err, want)
	}
	if committed {
		c.Expect(t, from, "70", to, "30")
	} else {
		c.Expect(t, from, "100", to, "0")
	}

	again, err := c.Client.DoNamed(t.Context(), name, ops...)
	if err != nil || again.Replayed != committed {
		t.Fatalf("sent again: %+v, %v; want a commit with Replayed %t", again, err, committed)
	}
	c.Expect(t, from, "70", to, "30")
	c.Revive(t)
}

// holdEverywhere traps a step on whichever node reaches it.
func holdEverywhere(t *testing.T, c clustertest.Cluster, step faults.Step) (reached <-chan struct{}, release func()) {
	t.Helper()
	ctx, release := context.WithCancel(t.Context())
	first := make(chan struct{}, len(c.Nodes))
	for _, node := range c.Nodes {
		trap, err := node.Hold(ctx, step)
		must(t, err)
		go func() {
			select {
			case <-trap.Reached:
				first <- struct{}{}
			case <-ctx.Done():
			}
		}()
	}
	return first, release
}

// pauseDriver holds a transfer's driver once it has every vote. Its client's answer follows the resumption.
func pauseDriver(t *testing.T, name string, ops []client.Op) (c clustertest.Cluster, from, to string, resume func() error) {
	t.Helper()
	c = clustertest.Start(t, 3)
	from, to = accountsFor("late")
	c.Do(t, client.Put(from, "30"))
	trap, err := c.Nodes[0].Hold(t.Context(), faults.AllPrepared)
	must(t, err)
	answer, through := make(chan error, 1), clustertest.Connect(t, c.Nodes[0])
	go func() {
		var err error
		if name == "" {
			_, err = through.Do(t.Context(), ops...)
		} else {
			_, err = through.DoNamed(t.Context(), name, ops...)
		}
		answer <- err
	}()
	await(t, "the votes", trap.Reached)
	return c, from, to, func() error {
		trap.Release()
		return await(t, "the answer", answer)
	}
}

// TestPausedDriverCannotCommitAfterRecovery lets a driver that has every vote
// wake up after recovery has rolled its branches back and others have spent the money.
func TestPausedDriverCannotCommitAfterRecovery(t *testing.T) {
	clustertest.Parallel(t)
	c, from, to, resume := pauseDriver(t, "late", inTwoRounds("late"))
	c.Do(t, client.CheckEquals(from, "30"), client.Put(from, "0")) // waits for the locks
	if err := resume(); !errors.Is(err, client.ErrCheckFailed) {
		t.Fatalf("the late driver's client heard %v, want an overdraft", err)
	}
	c.Expect(t, from, "0", to, "")
}

func TestRecoveryCommitsForAPausedDriverInOneRound(t *testing.T) {
	clustertest.Parallel(t)
	c, from, to, resume := pauseDriver(t, "", transfer("late"))
	c.Expect(t, from, "0", to, "30") // waits for the locks
	must(t, resume())
	c.Expect(t, from, "0", to, "30")
}

// The driver may have told its client, so the abort must find the commit in the shards' logs.
func TestAnAbortCannotUndoACommitInOneRound(t *testing.T) {
	clustertest.Parallel(t)
	c, from, to, resume := pauseDriver(t, "late", transfer("late"))
	decree(t, c, 1, `already committed`, "abort", "late")
	must(t, resume())
	c.Expect(t, from, "0", to, "30")
}

// TestLocksWaitWithoutACoordinator shows the other half of non-blocking: with
// no majority, a prepared branch is not guessed at.
func TestLocksWaitWithoutACoordinator(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 2, "--coordinator-nodes", "n1", "--shard-nodes", "n2")
	from, to := accountsFor("stuck")
	c.Do(t, client.Put(from, "100"))
	_, err := c.Nodes[0].CrashAt(t.Context(), faults.Decided)
	must(t, err)
	ctx, giveUp := context.WithCancel(t.Context())
	go func() { <-c.Nodes[0].Exited(); giveUp() }()
	if _, err := clustertest.Connect(t, c.Nodes[0]).Do(ctx, transfer("stuck")...); !errors.Is(err, client.ErrUnknown) {
		t.Fatalf("the client heard %v, want unknown", err)
	}

	survivor := clustertest.Connect(t, c.Nodes[1])
	if read, err := survivor.Get(within(t, longerThanRecovery), from); !errors.Is(err, client.ErrConflict) {
		t.Fatalf("a read of the locked key gave %+v, %v; want a conflict", read, err)
	}
	clustertest.Eventually(t, func() error {
		if status, err := survivor.Status(t.Context()); status.GetInDoubt() != 2 {
			return errors.Join(err, fmt.Errorf("in doubt: %d, want 2", status.GetInDoubt()))
		}
		return nil
	})
	c.Revive(t)
	c.Expect(t, from, "70", to, "30")
}
