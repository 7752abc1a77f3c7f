package sim

import (
	"cmp"
	"context"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// failOver plays whatever restarts a database's primary, cuts it off from its standby, and replaces it.
func (c *client) failOver(ctx context.Context) {
	d := c.cluster.databases
	for pace.Pause(ctx, c.between(1, time.Second)) {
		var p *pair
		c.cluster.locked(func() {
			if !c.cluster.upgrading { // level 1 does not survive it
				p = d.pairs[cmp.Or(d.bound(), d.wanted)]
			}
		})
		if p == nil {
			continue
		}
		switch c.IntN(5) {
		case 0:
			c.cluster.locked(func() { d.cutLink(p.primary) })
			time.Sleep(c.between(1, pick(c.luck, 300*time.Millisecond, 2*time.Second)))
		case 1:
			c.awaitCall(ctx, namesResource, func() {})
			time.Sleep(c.between(1, 10*time.Millisecond))
		case 2, 3:
			// The standby gets a prepare but not its commit, for long enough that this may be forgotten.
			if c.awaitCall(ctx, d.commitsShortLived, func() { p.primary.shipped, p.primary.cut = len(p.primary.wal), true }) {
				time.Sleep(d.window + c.between(time.Second, 3*time.Second))
			}
		}
		c.cluster.locked(func() { d.strike(p, c.luck) })
	}
}

func (d *databases) commitsShortLived(call *wire.Call) bool {
	id, now := fsm.IDOf(call.GetCommand().GetVote().GetAttempt()), d.cluster.audit.coordinator.Now()
	return namesResource(call) && d.cluster.audit.commits[id] != 0 && id.Expired(now+shortLife)
}

func (d *databases) strike(p *pair, l luck) {
	old, event := p.primary, Promotion
	switch l.IntN(6) {
	case 0:
		old.cut, event = false, DatabaseRestart
		p.start(old)
	case 1:
		old.shipped, event = len(old.wal), Switchover
		d.promote(p, 0)
	default:
		d.promote(p, pick(l, 0, l.between(1, 2*time.Second)))
	}
	d.cluster.note(event, p.identity+" is now on "+p.primary.name)
	for _, f := range d.fates {
		if old == p.primary || f.pair != p || !d.member(f) {
			continue
		}
		if old.branches[f.id] == committed && p.primary.branches[f.id] == prepared {
			d.cluster.counts[CommitUndone]++
		}
		if !f.exempt && !d.remembered(f) {
			d.cluster.counts[ForgottenBeforePromotion]++
		}
	}
}
