package sim

import (
	"context"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/service"
	"github.com/decree/decree/internal/wire"
)

// operate plays an operator who moves the resource's name while clients are at work.
func (c *client) operate(ctx context.Context) {
	for pace.Pause(ctx, c.between(1, time.Second)) {
		if c.oneIn(3) {
			c.moveName(false)
		} else {
			c.giveUpOnDatabase(ctx)
		}
	}
}

func (c *client) moveName(force bool) {
	c.cluster.locked(func() { c.cluster.databases.wanted = pick(c.luck, identities...) })
	if _, err := send(c, (*service.Service).ForgetResource, &api.ForgetResourceRequest{Resource: resource, Force: force}); err == nil {
		c.cluster.locked(func() { c.cluster.note(Unbound, resource) })
	}
}

// giveUpOnDatabase loses the database at its next vote, and forces the name away.
// No node can list the branch then, so only the log stands in the way.
func (c *client) giveUpOnDatabase(ctx context.Context) {
	d, voted := c.cluster.databases, make(chan struct{})
	delay := c.between(1, time.Millisecond)
	c.cluster.locked(func() {
		c.cluster.lay(ambush{namesResource, true, func(*link) {
			if ctx.Err() == nil {
				d.lost = true
				c.cluster.note(LostDatabase, resource)
				close(voted)
			}
		}})
	})
	select {
	case <-voted:
		time.Sleep(delay)
		c.moveName(true)
	case <-ctx.Done():
	}
	c.cluster.locked(func() { d.lost = false })
}

func namesResource(call *wire.Call) bool {
	return slices.ContainsFunc(call.GetCommand().GetVote().GetBallots(), func(b *wire.Ballot) bool { return b.GetParticipant() == resource })
}
