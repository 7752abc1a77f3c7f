// Package sim runs Decree's own service, routing, commit driver, recovery and
// state machines on simulated logs, network and time.
//
// A run is a function of its seed. It has clients work while faults strike, then
// repairs everything and requires the cluster to settle. The history goes to the
// checkers that judge real processes too.
package sim

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/jepsen-like/internal/history"
)

const (
	faultySpan = 6 * time.Second
	// settleLimit is the "within seconds" of the promise not to block. It covers an
	// election, the longest time-out of an open transaction, and recovery's grace.
	settleLimit = maxOpenTimeout + 5*time.Second
	// drainLimit is far beyond the latest message and the longest call.
	drainLimit = 2 * time.Minute
)

// Event is something that runs are meant to bring about.
type Event string

// The events.
const (
	Committed          Event = "committed"
	Aborted            Event = "aborted"
	Unknown            Event = "unknown"
	Replay             Event = "replayed answer"
	Spanning           Event = "spanning commit"
	Crash              Event = "crash"
	Partition          Event = "partition"
	Outage             Event = "outage"
	Repair             Event = "repair"
	Election           Event = "election"
	AskedDeposedLeader Event = "call to a deposed leader"
	ChosenAfterFailure Event = "entry chosen after its proposal failed"
	LateMessage        Event = "late or duplicate command"
	Restore            Event = "restore from a snapshot"
	OverdueCommit      Event = "commit applied after its id expired"
	NodeCommitsBranch  Event = "database branch committed by a node"
	WrongDatabase      Event = "branch refused for its database"
	LostDatabase       Event = "database lost at a vote"
	Unbound            Event = "resource unbound"
	Raised             Event = "feature level raised"

	DatabaseRestart          Event = "database restart"
	Switchover               Event = "planned promotion"
	Promotion                Event = "unplanned promotion"
	FailedHeartbeat          Event = "heartbeat that the standby did not acknowledge"
	NodeOnDeposed            Event = "node's task on a deposed primary"
	VoteFromDeposed          Event = "vote from a deposed primary"
	CommitUndone             Event = "committed branch prepared again by a promotion"
	ForgottenBeforePromotion Event = "commit forgotten before a promotion"
	LossReported             Event = "lost branch reported"
	HeldCommit               Event = "forgotten commit held"
)

// Events lists them all.
var Events = []Event{Committed, Aborted, Unknown, Replay, Spanning, Crash, Partition, Outage, Repair,
	Election, AskedDeposedLeader, ChosenAfterFailure, LateMessage, Restore, OverdueCommit,
	NodeCommitsBranch, WrongDatabase, LostDatabase, Unbound, Raised, DatabaseRestart, Switchover, Promotion,
	FailedHeartbeat, NodeOnDeposed, VoteFromDeposed, CommitUndone, ForgottenBeforePromotion, LossReported, HeldCommit}

// Counts tells how often each event happened.
type Counts map[Event]int

// Result is all that a run leaves.
type Result struct {
	Workload string
	History  []history.Op
	// Story tells the faults and elections, in order.
	Story  []string
	Counts Counts
	// Digests holds a hash of each group's last state.
	Digests []string
	// Problems is empty if the run kept every promise.
	Problems []string
}

// Run simulates one seed.
func Run(t *testing.T, seed uint64) Result {
	t.Helper()
	var result Result
	var w workload
	synctest.Test(t, func(*testing.T) {
		d := &dice{seed: seed, rolled: map[uint64]uint64{}}
		l := d.roll("run", nil)
		w = workloads[seed%uint64(len(workloads))](fmt.Sprintf("k%d/", l.IntN(100)))
		result = simulate(newCluster(d, l), w, l)
	})
	// Outside the bubble, where a checker's time limit is real.
	for _, anomaly := range w.check(result.History) {
		result.Problems = append(result.Problems, anomaly.String())
	}
	return result
}

func simulate(c *cluster, w workload, l luck) Result {
	c.locked(func() { c.weather = fair })
	running, stop := context.WithCancel(context.Background())
	for _, g := range c.groups {
		go g.run(running, l.fork())
	}
	record := &recorder{}
	owner := &client{cluster: c, luck: l.fork(), record: record, calm: true}
	w.open(owner)

	clients := make([]*client, 2+l.IntN(4))
	for i := range clients {
		clients[i] = &client{cluster: c, luck: l.fork(), record: record, number: i + 1}
	}
	workUnderFaults(c, w, clients, l)

	c.locked(func() {
		c.weather, c.ambushes = fair, nil
		c.repair()
	})
	c.settle()
	for _, each := range clients {
		each.sendOldRequestAgain()
	}
	c.settle()
	if c.databases != nil {
		owner.closeDatabases()
	}
	w.close(owner)
	c.settle()
	result := Result{Workload: w.name, History: record.ops, Digests: c.compareReplicas()}

	stop()
	c.locked(func() {
		for _, n := range c.nodes {
			c.crash(n)
		}
	})
	time.Sleep(drainLimit) // the bubble's time stops with this goroutine, and none may be left waiting
	c.locked(func() {
		c.counts[OverdueCommit] = c.audit.overdue
		result.Story, result.Counts, result.Problems = c.events, c.counts, c.problems
	})
	return result
}

func workUnderFaults(c *cluster, w workload, clients []*client, l luck) {
	working, stop := context.WithCancel(context.Background())
	var done sync.WaitGroup
	thinking := pick(l, 100*time.Millisecond, 400*time.Millisecond)
	c.locked(func() { c.weather = randomWeather(l) })
	for _, each := range clients {
		done.Go(func() { each.work(working, w, thinking) })
	}
	if d := c.databases; d != nil {
		operator, failer, raiser := &client{cluster: c, luck: l.fork()}, &client{cluster: c, luck: l.fork()}, l.fork()
		if d.moving {
			done.Go(func() { operator.operate(working) })
		}
		if d.failing {
			done.Go(func() { failer.failOver(working) })
		}
		if c.clusterConfig.GetPlan().GetFeatures() < fsm.Features {
			done.Go(func() { c.raise(raiser) })
		}
	}
	c.torment(l, faultySpan)
	var remaining time.Duration
	if l.oneIn(8) {
		c.locked(func() { c.repair(); c.prepareOutage(l) })
		time.Sleep(2 * time.Second)
		remaining = outage
	}
	stop()
	time.Sleep(remaining)
	c.locked(c.repair)
	done.Wait()
}

// settle waits until nothing is under way, and then until nothing is in doubt.
func (c *cluster) settle() {
	if !c.await(drainLimit, func() bool { return c.stragglers == 0 }) {
		c.locked(func() { c.fail("a call has not ended after %v", drainLimit) })
	}
	if !c.await(settleLimit, func() bool { return c.inDoubt() == 0 }) {
		c.locked(func() {
			c.fail("non-blocking: %d branches or transactions are in doubt after %v of calm", c.inDoubt(), settleLimit)
		})
	}
}

func (c *cluster) inDoubt() int {
	count := len(c.audit.coordinator.Lookup(&wire.Lookup{Open: true}).GetAttempts())
	for b := range c.audit.prepared {
		if b.participant != resource {
			count++
		}
	}
	for _, g := range c.groups {
		count += len(g.limbo)
	}
	if c.databases != nil {
		count += c.databases.inDoubt()
	}
	return count
}

func (c *cluster) await(limit time.Duration, condition func() bool) (met bool) {
	for end := c.now() + limit; !met && c.now() < end; c.locked(func() { met = condition() }) {
		time.Sleep(c.dice.roll("await", nil).between(50*time.Millisecond, 100*time.Millisecond))
	}
	return met
}

func (c *cluster) compareReplicas() (digests []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range c.groups {
		want := replica.Digest(replica.NewState(c.audit.machines[g.name]))
		for _, s := range g.assignments {
			if s.member.catchUp(len(g.log)); replica.Digest(s.member.machine) != want {
				c.fail("replicas differ: %s ends in another state on %s than the log gives", g.name, s.node.name)
			}
		}
		digests = append(digests, want)
	}
	return digests
}
