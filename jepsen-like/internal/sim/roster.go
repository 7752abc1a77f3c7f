package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// followRoster hears of later rosters from the node's replica of the coordinator, and from its peers.
func (p *process) followRoster(l luck) {
	c := p.cluster
	for pace.Pause(p.life, l.between(10*time.Millisecond, 300*time.Millisecond)) {
		c.locked(func() {
			var heard *wire.Roster
			if s := c.groups[0].assignmentOf(p.node); s != nil {
				s.member.machine.(*replica.State[coordinator.Machine]).View(func(m coordinator.Machine) { heard, _ = m.Roster() })
			}
			if peer := pick(l, c.nodes...); p.reaches(peer.process) && peer.roster.GetVersion() > heard.GetVersion() {
				heard = peer.roster
			}
			p.learn(heard, l)
		})
	}
}

// learn acts on a roster, unless the node knows a later one.
func (p *process) learn(heard *wire.Roster, l luck) {
	if p.alive() && heard.GetVersion() > p.node.roster.GetVersion() {
		p.adopt(heard, l)
	}
}

// adopt routes by a roster, and takes and gives up replicas as that says.
func (p *process) adopt(latest *wire.Roster, l luck) {
	c, n := p.cluster, p.node
	if n.roster = latest; roster.Member(latest, n.name).GetDirectory() != n.directory {
		c.retire(n)
		return
	}
	links := map[string]route.Node{}
	for name, to := range c.machines {
		// A voter that is no member is checkVoters' to report, and must not crash the router first.
		if roster.Member(latest, name) != nil || slices.ContainsFunc(latest.GetGroups(), func(s *wire.ReplicaSet) bool {
			return slices.Contains(roster.Nodes(roster.Assignments(s)), name)
		}) {
			links[name] = &link{c, p, to}
		}
	}
	p.service.Router.Reroute(latest, links)
	for _, g := range c.founded {
		wanted, s := roster.AssignmentOf(roster.Assignments(roster.ReplicaSet(latest, g.name)), n.directory), g.assignmentOf(n)
		if s != nil && (wanted == nil || wanted.GetSince() != s.id.Since) {
			g.drop(s)
			s, p.local = nil, maps.Clone(p.local)
			delete(p.local, g.name)
		}
		if s == nil && wanted != nil {
			s = &assignment{node: n, id: replica.Member{Node: n.name, Directory: n.directory, Since: wanted.GetSince()}}
			g.assignments = append(g.assignments, s)
		}
		if s != nil && (s.member == nil || s.member.process != p) {
			p.open(g, s, l)
		}
	}
}

// retire stops a node that is no member any more, and empties its disk.
func (c *cluster) retire(n *node) {
	c.crash(n)
	c.nodes = slices.DeleteFunc(slices.Clone(c.nodes), func(other *node) bool { return other == n })
	for _, g := range c.founded {
		if s := g.assignmentOf(n); s != nil {
			g.drop(s)
		}
	}
	c.note(Retired, n.name)
}

func (g *group) drop(s *assignment) {
	s.member.stop()
	g.assignments = slices.DeleteFunc(g.assignments, func(other *assignment) bool { return other == s })
}

// HasVoters implements membership.Group.
func (m *member) HasVoters(wanted []replica.Member) (has bool) {
	m.group.cluster.locked(func() { has = m.group.hasVoters(wanted) })
	return has
}

func (g *group) hasVoters(wanted []replica.Member) bool {
	return len(without(wanted, g.voters...))+len(without(g.voters, wanted...)) == 0
}

func without(members []replica.Member, others ...replica.Member) []replica.Member {
	return slices.DeleteFunc(slices.Clone(members), func(m replica.Member) bool { return slices.Contains(others, m) })
}

var errNotReady = errors.New("a replica that the change needs does not answer")

// Reconfigure implements membership.Group. It changes one voter, in the real one's order, and that takes effect at once.
func (m *member) Reconfigure(ctx context.Context, wanted []replica.Member) (settled bool, err error) {
	if err := m.ReadBarrier(ctx); err != nil {
		return false, err
	}
	g := m.group
	g.cluster.mu.Lock()
	defer g.cluster.mu.Unlock()
	if g.leader != m || !g.led() {
		return false, replica.ErrNotLeader
	}
	answering := g.answering(m)
	missing, surplus := without(wanted, g.voters...), without(g.voters, wanted...)
	ready, others := without(missing, without(missing, answering...)...), without(surplus, m.assignment.id)
	next := g.voters
	switch silent := without(others, answering...); {
	case len(missing)+len(surplus) == 0:
		return true, nil
	case len(missing) > 0 && len(ready) == 0:
		return false, errNotReady
	case len(silent) > 0:
		next = without(next, silent[0])
	case len(ready) > 0:
		next = append(slices.Clone(next), ready[0])
	case len(others) > 0:
		next = without(next, others[0])
	default:
		g.elect(g.cluster.dice.roll("transfer "+g.name, nil)) // a later leader removes it
		return false, nil
	}
	if 2*len(without(next, answering...)) >= len(next) {
		return false, errNotReady
	}
	g.voters = next
	g.cluster.note(Reconfigured, fmt.Sprint(g.name, next))
	g.cluster.checkVoters()
	return false, nil
}

// checkVoters requires the roster to list every voter. A node deletes a replica that it does not list, with its votes.
func (c *cluster) checkVoters() {
	latest := c.roster()
	for _, g := range c.groups {
		for _, voter := range without(g.voters, membership.Members(roster.Assignments(roster.ReplicaSet(latest, g.name)))...) {
			c.fail("durable: %v votes in %s, and the roster has dropped it", voter, g.name)
		}
		for _, voter := range g.voters {
			if roster.Member(latest, voter.Node) == nil {
				c.fail("durable: %s votes in %s, and is no member any more", voter.Node, g.name)
			}
		}
	}
}

// roster is the latest in the log.
func (c *cluster) roster() *wire.Roster {
	latest, _ := c.audit.coordinator.Roster()
	return latest
}

// reshaped reports whether the nodes and the groups are all as the roster wants them.
func (c *cluster) reshaped() bool {
	latest := c.roster()
	return len(c.nodes) == len(latest.GetMembers()) &&
		!slices.ContainsFunc(c.nodes, func(n *node) bool { return n.roster.GetVersion() != latest.GetVersion() }) &&
		!slices.ContainsFunc(c.groups, func(g *group) bool {
			set := roster.ReplicaSet(latest, g.name)
			return set.GetChanging() != 0 || !g.hasVoters(membership.Members(set.GetWanted()))
		})
}
