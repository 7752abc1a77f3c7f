package sim

import (
	"context"
	"slices"
	"time"

	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// group stands for Raft: one log that only a leader with a majority extends,
// and replicas that learn of it late. The cluster's mutex guards it.
type group struct {
	cluster     *cluster
	name        string
	assignments []*assignment // the replicas that are on some disk
	voters      []replica.Member
	log         []*entry
	leader      *member // the latest that was elected, or nil
	// limbo holds what leaders proposed without a majority. It may be chosen yet.
	limbo []*entry
	// stalled keeps the group from having a majority.
	stalled bool
	// removed means that the roster has dropped it. It runs on until its nodes hear of that.
	removed bool
	// frozen has the lengths of the log at which backups froze a state, by its digest.
	frozen map[string][]int
}

// assignment is a node's place in a group.
type assignment struct {
	id       replica.Member
	node     *node
	member   *member // of the node's latest process
	snapshot snapshot
	lagging  bool // it hears nothing of the log unless it leads
}

type entry struct {
	group   string
	command *wire.Command
	// want is the result on a replica that has never been restored.
	want   *wire.Result
	chosen time.Duration
}

func (g *group) assignmentOf(n *node) *assignment {
	if i := slices.IndexFunc(g.assignments, func(s *assignment) bool { return s.node == n }); i >= 0 {
		return g.assignments[i]
	}
	return nil
}

func (g *group) connected(a, b *member) bool {
	return a.alive() && b.alive() && a.process.reaches(b.process)
}

// answering lists the replicas that one reaches, voters or not.
func (g *group) answering(m *member) (ids []replica.Member) {
	for _, s := range g.assignments {
		if g.connected(m, s.member) {
			ids = append(ids, s.id)
		}
	}
	return ids
}

func (g *group) hasMajority(m *member) bool {
	votes := 0
	for _, s := range g.assignments {
		if slices.Contains(g.voters, s.id) && g.connected(m, s.member) {
			votes++
		}
	}
	return !g.stalled && 2*votes > len(g.voters) && slices.Contains(g.voters, m.assignment.id)
}

// led reports whether the log can grow.
func (g *group) led() bool { return g.leader != nil && g.hasMajority(g.leader) }

func (g *group) choose(e *entry) {
	var err error
	e.want, err = g.cluster.audit.apply(g.name, e.command)
	if d := g.cluster.databases; err == nil && d != nil && g.name == route.Coordinator {
		err = d.observe(e.command)
	}
	if err != nil {
		g.cluster.fail("%s, entry %d: %v", g.name, len(g.log), err)
	}
	e.group, e.chosen, g.log, g.cluster.chosen = g.name, g.cluster.now(), append(g.log, e), append(g.cluster.chosen, e)
	if g.cluster.feature == withOutbox {
		g.cluster.sink.observe(g.name, e.command)
	}
	if unbind := e.command.GetUnbind(); unbind != nil && e.want.GetCoordinator().GetObjection() == "" {
		g.cluster.note(Unbound, unbind.GetResource())
	}
	if e.command.GetMemberChange() != nil {
		g.cluster.followGroups()
		g.cluster.checkVoters()
	}
	g.cluster.watchUpgrade()
}

// run holds elections and feeds the followers until the context ends.
func (g *group) run(ctx context.Context, l luck) {
	for gone := false; !gone && pace.Pause(ctx, l.between(10*time.Millisecond, 200*time.Millisecond)); {
		g.cluster.locked(func() {
			if gone = g.removed && len(g.assignments) == 0; !g.led() && l.oneIn(2) {
				g.elect(l)
			}
			if g.led() {
				g.settleLimbo(l)
			}
			for _, s := range g.assignments {
				if s.member.alive() {
					g.heartbeat(s.member, l)
					s.member.compact(l)
				}
			}
		})
	}
}

// elect tells the old leader nothing, and leaves the new one's state behind the log.
func (g *group) elect(l luck) {
	for _, i := range l.Perm(len(g.assignments)) {
		if m := g.assignments[i].member; g.hasMajority(m) {
			g.leader = m
			m.believe(true, m.process.node.name, l)
			g.cluster.note(Election, g.name+" elects "+m.hint)
			return
		}
	}
}

// depose elects a leader, and keeps the old one from hearing of it.
func (g *group) depose(l luck) {
	if g.leader != nil {
		g.leader.assignment.lagging = true
	}
	g.elect(l)
}

func (g *group) settleLimbo(l luck) {
	for _, e := range g.limbo {
		if l.oneIn(2) {
			g.choose(e)
			g.cluster.counts[ChosenAfterFailure]++
		}
	}
	g.limbo = nil
}

func (g *group) heartbeat(m *member, l luck) {
	switch {
	case !g.led() || !g.connected(g.leader, m):
		if m.leading && l.oneIn(20) {
			m.believe(false, "", l)
			if g.leader == m {
				g.leader = nil
			}
		}
	case m == g.leader:
		m.catchUp(len(g.log))
	case !m.assignment.lagging && l.oneIn(2):
		m.believe(false, g.leader.process.node.name, l)
		if sent := g.leader.assignment.snapshot; sent.index > m.applied {
			m.assignment.snapshot = sent
			m.restore(sent)
		} else { // not both, or a chore might or might not see the state between them
			m.catchUp(len(g.log) - l.IntN(3))
		}
	}
}
