// Package sim runs Decree's own service, routing, commit driver, recovery, workflows, sagas, relays,
// backups, membership and state machines on simulated logs, network and time.
//
// A run is a function of its seed. It has clients work while faults strike, then
// repairs everything and requires the cluster to settle. The history goes to the
// checkers that judge real processes too.
package sim

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/jepsen-like/internal/history"
)

const (
	faultySpan = 6 * time.Second
	// settleLimit is the "within seconds" of the promise not to block. It covers an
	// election, the longest time-out of an open transaction, and recovery's grace.
	settleLimit = maxOpenTimeout + 5*time.Second
	// retryLimit covers the longest back-off of a call to a service or a sink.
	retryLimit = time.Minute
	// resizeLimit covers the moves of the largest resize, one after another, behind the longest back-off of one.
	resizeLimit = 30 * time.Second
	// drainLimit is far beyond the latest message and the longest call.
	drainLimit = 2 * time.Minute
)

// WorkflowSeeds is the first of the seeds that run workflows beside their workload.
const WorkflowSeeds = 1_000_000_000

// resizingSeeds is how rare the seeds are in which slots move.
var resizingSeeds = 5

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

// team is a workload with its clients.
type team struct {
	workload
	record  recorder
	owner   *client // works before and after the faults
	clients []*client
}

func (c *cluster) newTeam(w workload, size int, l luck) *team {
	t := &team{workload: w}
	t.owner = &client{cluster: c, luck: l.fork(), record: &t.record, calm: true}
	for i := range size {
		t.clients = append(t.clients, &client{cluster: c, luck: l.fork(), record: &t.record, number: i + 1})
	}
	return t
}

// Run simulates one seed.
func Run(t *testing.T, seed uint64) Result {
	t.Helper()
	var result Result
	var teams []*team
	left := inBubble(t, func() {
		d := &dice{seed: seed, rolled: map[uint64]uint64{}}
		l, kinds := d.roll("run", nil), uint64(len(workloads))
		prefix := fmt.Sprintf("k%d/", l.IntN(100))
		with := feature(seed / kinds % uint64(features))
		if seed >= WorkflowSeeds {
			with = withWorkflows
		}
		c := newCluster(d, l, with, d.roll("resizing", nil).oneIn(resizingSeeds))
		teams = []*team{c.newTeam(workloads[seed%kinds](prefix), 2+l.IntN(4), l)}
		if c.feature != plain {
			teams = append(teams, c.newTeam(featureWorkloads[c.feature](prefix), 2, l))
		}
		result = simulate(c, teams, l)
	})
	if left != nil && len(result.Problems) == 0 {
		result.Problems = []string{fmt.Sprint("work is left after every node has stopped: ", left)}
	}
	// Outside the bubble, where a checker's time limit is real.
	var names []string
	for _, each := range teams {
		names, result.History = append(names, each.name), append(result.History, each.record.ops...)
		if each.check == nil { // it has no history, and its last look has judged it
			continue
		}
		for _, anomaly := range each.check(each.record.ops) {
			result.Problems = append(result.Problems, anomaly.String())
		}
	}
	result.Workload = strings.Join(names, " and ")
	return result
}

// inBubble returns the runtime's complaint if goroutines are left waiting, so that the seed and its problems get told.
func inBubble(t *testing.T, run func()) (left any) {
	t.Helper()
	defer func() { left = recover() }()
	synctest.Test(t, func(*testing.T) { run() })
	return nil
}

func simulate(c *cluster, teams []*team, l luck) Result {
	running, stop := context.WithCancel(context.Background())
	c.locked(func() { c.weather, c.running = fair, running })
	for _, g := range c.groups {
		go g.run(running, l.fork())
	}
	if c.reshaping {
		go (&client{cluster: c, luck: l.fork()}).welcome(running)
	}
	teams[0].open(teams[0].owner)
	tend(teams)
	workUnderFaults(c, teams, l)

	c.locked(func() {
		c.weather, c.ambushes = fair, nil
		c.repair()
	})
	c.settle()
	for _, each := range teams[0].clients {
		each.sendOldRequestAgain()
	}
	tend(teams)
	c.settle()
	c.expect(retryLimit, "sagas end, and events are delivered", func() bool { return c.unfinishedWork() == 0 && c.stragglers == 0 })
	if c.databases != nil {
		teams[0].owner.closeDatabases()
	}
	for _, each := range teams {
		each.close(each.owner)
	}
	c.settle()
	result := Result{Digests: c.compareReplicas()}
	c.locked(func() {
		if err := c.audit.checkData(); err != nil {
			c.fail("%v", err)
		}
	})

	stop()
	drain := time.Hour // the bubble's time stops with this goroutine, and none may be left waiting, not even a frozen state's
	c.locked(func() {
		for _, n := range c.nodes {
			c.crash(n)
		}
		if len(c.problems) > 0 {
			drain = time.Second // a chore that never ends would be slow to wait out
		}
	})
	time.Sleep(drain)
	for _, b := range c.backups {
		if err := c.checkBackup(b); err != nil {
			c.fail("the backup begun at %v: %v", b.began, err)
		}
	}
	c.locked(func() {
		result.Story, result.Counts, result.Problems = c.events, c.counts, c.problems
	})
	return result
}

func tend(teams []*team) {
	for _, t := range teams {
		if t.tend != nil {
			t.tend(t.owner)
		}
	}
}

func workUnderFaults(c *cluster, teams []*team, l luck) {
	working, stop := context.WithCancel(context.Background())
	var done sync.WaitGroup
	thinking := pick(l, 100*time.Millisecond, 400*time.Millisecond)
	c.locked(func() { c.weather = randomWeather(l) })
	for i, t := range teams {
		for _, each := range t.clients {
			done.Go(func() { each.work(working, t.workload, []time.Duration{thinking, 500 * time.Millisecond}[i]) })
		}
	}
	operate := func(wanted bool, play func(*client, context.Context)) {
		if operator := (&client{cluster: c, luck: l.fork()}); wanted {
			done.Go(func() { play(operator, working) })
		}
	}
	operate(c.databases != nil && c.databases.moving, (*client).operate)
	operate(c.databases != nil && c.databases.failing, (*client).failOver)
	operate(c.reshaping, (*client).reshape)
	operate(c.resizing, (*client).resize)
	operate(c.resizing && !l.oneIn(4), (*client).spreadNames)
	operate(c.backingUp, (*client).takeBackups)
	operate(c.clusterConfig.GetPlan().GetFeatures() < fsm.Features, func(operator *client, _ context.Context) { c.upgrade(operator.luck) })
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
