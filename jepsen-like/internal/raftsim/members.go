package raftsim

import (
	"context"
	"slices"
	"time"

	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/pace"
)

const reconfigurePoll = 50 * time.Millisecond

func (g *group) members() (wanted []replica.Member, changing bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.wanted, g.changing
}

func (g *group) voters() (nodes []string) {
	wanted, _ := g.members()
	for _, member := range wanted {
		nodes = append(nodes, member.Node)
	}
	return nodes
}

// canSpare reports whether the others are a majority at every step of the change under way, if any.
func (g *group) canSpare(node string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	others := slices.DeleteFunc(slices.Clone(g.wanted), func(m replica.Member) bool {
		return m.Node == node || g.changing && !slices.Contains(g.former, m)
	})
	return len(others) >= 2
}

// changeMembers asks for a voter more, one fewer, or one in another's place, unless a change is under way.
func (c *cluster) changeMembers(g *group) {
	wanted, changing := g.members()
	if changing {
		return
	}
	wanted = shuffled(c.dice, wanted)
	for _, n := range shuffled(c.dice, c.nodes) {
		if _, held := n.holds[g.name]; held || n.running == nil {
			continue
		}
		c.since++
		if !c.must(n.name+" cannot add a replica", n.running.disk.Add(g.name, c.since)) {
			return
		}
		n.holds[g.name] = c.since
		c.openReplica(n, g)
		wanted, changing = append(wanted, n.member(c.since)), true
		break
	}
	if len(wanted) > 1 && (!changing || !c.dice.oneIn(3)) {
		wanted, changing = wanted[1:], true
	}
	c.tell("%s is to have the voters %v", g.name, wanted)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.former, g.wanted, g.changing = g.wanted, wanted, changing
}

// reconfigure is a leader's work, as on a real node.
func (c *cluster) reconfigure(ctx context.Context, r *instance) {
	g := r.group
	for pace.Pause(ctx, reconfigurePoll) {
		wanted, changing := g.members()
		if !changing && r.HasVoters(wanted) {
			continue
		}
		step, cancel := context.WithTimeout(ctx, 3*time.Second)
		settled, _ := r.Reconfigure(step, wanted) // settle notices a change that waits for ever
		cancel()
		g.mu.Lock()
		if settled && g.changing && slices.Equal(wanted, g.wanted) && !r.crashed.Load() {
			g.changing = false
			c.tell("%s has those voters, says %s", g.name, r.name)
			c.count(moved)
		}
		g.mu.Unlock()
	}
}

// dropRetired deletes the replicas that a settled change has left out, on the nodes whose disks are healthy.
func (c *cluster) dropRetired(g *group) {
	if _, changing := g.members(); changing {
		return
	}
	for _, n := range c.nodes {
		if r := g.on(n.name); r == nil || slices.Contains(g.voters(), n.name) || c.impaired(r.process) {
			continue
		}
		c.tell("%s drops its replica of %s", n.name, g.name)
		c.must(n.name+" cannot close a replica", g.closeReplica(n.name))
		c.must(n.name+" cannot drop a replica", n.running.disk.Drop(g.name, func() error { delete(n.holds, g.name); return nil }))
	}
}
