package sim

import (
	"context"
	"time"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/wire"
)

// chore is work that a replica does while it leads. It rides in the context of all that the work sends.
//
// Most of what a chore does after its term is harmless in most orders of events,
// so the run does not wait for the harm: the first thing that it sends is a failure.
type chore struct {
	name   string
	member *member
}

type choreKey struct{}

func (m *member) start(name string, l luck, run func(context.Context)) {
	ctx := context.WithValue(m.life, choreKey{}, chore{name, m})
	time.AfterFunc(l.between(1, time.Millisecond), func() { run(ctx) })
}

// choreOf returns the member for which a context works, or nil. It requires that to be in a term.
func (c *cluster) choreOf(ctx context.Context) *member {
	work, ok := ctx.Value(choreKey{}).(chore)
	if ok && ctx.Err() == nil {
		work.member.checkTerm(work.name)
	}
	return work.member
}

// watchChore sees each call as it leaves its node.
func (c *cluster) watchChore(ctx context.Context, call *wire.Call) {
	if call.GetCommand().GetVote() != nil || call.GetCommand().GetAbort() != nil {
		return // a driver logs an attempt's end even if its caller has left, and a saga's turn fences that
	}
	if m, participant := c.choreOf(ctx), listedBy(call); m != nil && participant != "" && !layout.IsShard(m.group.name) {
		m.listed[participant] = c.audit.machines[m.group.name].(coordinator.Machine).Commits()
	}
}

// checkTerm allows for the instant at which a term ends, in which its contexts are cancelled one by one.
func (m *member) checkTerm(work string) {
	if c := m.group.cluster; m.alive() && !m.inTerm && c.now() > m.termEnded {
		c.fail("leader's work: %s goes on at %s, whose term in %s ended at %v", work, m.process.node.name, m.group.name, m.termEnded)
	}
}

// checkLeads is for what only a group's leader sends, under whichever context.
func (p *process) checkLeads(name, work string) {
	for _, g := range p.cluster.groups {
		if s := g.assignmentOf(p.node); s != nil && g.name == name {
			s.member.checkTerm(work)
		}
	}
}
