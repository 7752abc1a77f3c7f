package sim

import (
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// raise takes a cluster from level 1 to this build's. Its shards and routers follow one by one.
func (c *cluster) raise(l luck) {
	time.Sleep(l.between(1, faultySpan/2))
	for _, g := range c.groups {
		c.locked(func() {
			members, _ := c.audit.coordinator.Roster()
			g.choose(&entry{command: &wire.Command{Kind: &wire.Command_Raise{Raise: &wire.Raise{Level: fsm.Features, RosterVersion: members.GetVersion()}}}})
		})
		time.Sleep(l.between(1, 100*time.Millisecond))
	}
	for _, n := range c.nodes {
		c.locked(func() {
			if n.process != nil {
				c.reroute(n.process)
			}
		})
		time.Sleep(l.between(1, 200*time.Millisecond))
	}
	c.locked(func() {
		c.upgrading = false
		c.note(Raised, "all groups and nodes")
	})
}

func (c *cluster) reroute(p *process) {
	members, _ := c.audit.coordinator.Roster()
	p.service.Router.Reroute(members, p.links)
}
