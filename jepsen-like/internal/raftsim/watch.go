package raftsim

import (
	"slices"
	"time"

	"github.com/decree/decree/internal/wire"
)

// watchCall checks what a node sends.
func (c *cluster) watchCall(p *packet) {
	g := c.groups[slices.IndexFunc(c.groups, func(g *group) bool { return g.name == p.call.GetGroup() })]
	switch p.call.GetKind() {
	case wire.RaftCall_APPEND:
		g.ledger.leads(p.from, p.term())
		// Behind the append, the follower's log may still have a former leader's entries.
		if end := p.call.GetLastIndex() + uint64(len(p.call.GetEntries())); p.call.GetCommitted() > end {
			c.report("%s: %s tells %s to commit index %d, in an append that vouches for its log only up to %d", g.name, p.from, p.to, p.call.GetCommitted(), end)
		}
	case wire.RaftCall_SNAPSHOT:
		g.ledger.leads(p.from, p.term())
	case wire.RaftCall_TIMEOUT_NOW:
		c.count(invited)
	}
}

// watchReplicas checks the replicas while they stand still.
func (c *cluster) watchReplicas() {
	for _, g := range c.groups {
		for _, r := range g.instances() {
			stats := r.Stats()
			if stats.Leading {
				g.ledger.leads(r.name, stats.Term)
			}
			switch w := r.work.Load(); {
			case w == nil || w.ctx.Err() != nil:
			// The library tells of a term's end only when it has handled the call that ended it, which may need the disk.
			case stats.Leading && stats.Term == w.term || c.impaired(r.process):
				w.overdue = time.Time{}
			case w.overdue.IsZero():
				w.overdue = time.Now()
			case time.Since(w.overdue) > electionTimeout:
				c.report("%s: the work of %s as the leader of term %d goes on %v after that term", g.name, r.name, w.term, time.Since(w.overdue))
			}
		}
	}
}

func (c *cluster) impaired(p *process) bool {
	return p.drive.slowerThan(c.sync) || p.applyDelay.Load() > 0
}
