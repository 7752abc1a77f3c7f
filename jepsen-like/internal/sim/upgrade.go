package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/fsm/shard"
)

// upgrade has one node after another report this build's level. The groups raise themselves.
func (c *cluster) upgrade(l luck) {
	var nodes []*node
	c.locked(func() { nodes = c.nodes })
	for _, n := range nodes {
		time.Sleep(l.between(1, faultySpan/2/time.Duration(len(nodes))))
		c.locked(func() { n.level = fsm.Features })
	}
}

// watchUpgrade requires a raise to wait for every member, and notes when the upgrade is over.
func (c *cluster) watchUpgrade() {
	if !c.upgrading {
		return
	}
	latest := c.roster()
	raised, over := roster.Level(latest) == fsm.Features, true
	for _, group := range slices.Sorted(maps.Keys(c.audit.shards)) {
		level := c.audit.machines[group].(*shard.State).Level()
		if over = over && level == fsm.Features; level == fsm.Features && !raised {
			c.fail("upgrade: %s is raised before the coordinator", group)
		}
	}
	for _, n := range c.nodes {
		if raised && n.level < fsm.Features && roster.Member(latest, n.name).GetDirectory() == n.directory {
			c.fail("upgrade: the cluster is raised while %s runs the first release", n.name)
		}
	}
	if over && !slices.ContainsFunc(c.nodes, func(n *node) bool { return roster.Level(n.roster) < fsm.Features }) {
		c.upgrading = false
		c.note(Raised, "all groups and nodes")
	}
}
