package sim

import (
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

// settle waits until nothing is under way, and then until nothing is in doubt.
func (c *cluster) settle() {
	c.expect(drainLimit, "every call ends", func() bool { return c.stragglers == 0 })
	if c.resizing {
		c.expect(resizeLimit, "resizes end", func() bool { return !c.upgrading && c.resized() })
	}
	if c.reshaping || c.resizing || c.clusterConfig.GetPlan().GetFeatures() < fsm.Features {
		c.expect(settleLimit, "changes of members and upgrades end", func() bool { return c.reshaped() && !c.upgrading })
	}
	if !c.await(settleLimit, func() bool { return c.inDoubt() == 0 }) {
		c.locked(func() {
			c.fail("non-blocking: %d branches or transactions are in doubt after %v of calm", c.inDoubt(), settleLimit)
		})
	}
}

func (c *cluster) inDoubt() int {
	count := 0
	for b := range c.audit.prepared {
		if c.audit.machines[b.participant] != nil {
			count++
		}
	}
	for _, g := range c.groups {
		if count += len(g.limbo); !layout.IsShard(g.name) {
			count += len(c.audit.machines[g.name].(coordinator.Machine).Lookup(&wire.Lookup{Open: true}).GetAttempts())
		}
	}
	if c.databases != nil {
		count += c.databases.inDoubt()
	}
	return count
}

// unfinishedWork counts the sagas, reservations and events that still wait for a service or a sink.
func (c *cluster) unfinishedWork() int {
	state := c.audit.coordinator
	count := len(state.Reservations().Reservations()) + c.sink.backlog()
	counts := state.Sagas().List(&api.ListSagasRequest{Limit: 1}, 0).GetCounts()
	count += int(counts[api.SagaRunning]+counts[api.SagaCompensating]+counts[api.SagaStuck]) + len(slices.Collect(state.Leaving()))
	for group := range c.audit.shards {
		if busy, _, _ := c.audit.runsOf(group).SagaTotals(); busy {
			count++
		}
	}
	return count
}

func (c *cluster) expect(limit time.Duration, promise string, kept func() bool) {
	if !c.await(limit, kept) {
		c.locked(func() { c.fail("%s: not after %v of calm", promise, limit) })
	}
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
