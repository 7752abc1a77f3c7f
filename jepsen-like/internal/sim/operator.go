package sim

import (
	"context"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/internal/pace"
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
	// The log shows whether it worked. An answer often does not arrive.
	_, _ = ask(c, (*service.Service).ForgetResource, &api.ForgetResourceRequest{Resource: resource, Force: force})
}

// giveUpOnDatabase loses the database at its next vote, and forces the name away.
// No node can list the branch then, so only the log stands in the way.
func (c *client) giveUpOnDatabase(ctx context.Context) {
	d, delay := c.cluster.databases, c.between(1, time.Millisecond)
	if c.awaitCall(ctx, namesResource, func() { d.lost = true; c.cluster.note(LostDatabase, resource) }) {
		time.Sleep(delay)
		c.moveName(true)
	}
	c.cluster.locked(func() { d.lost = false })
}

// awaitCall strikes just after the next such call is served, and reports false if the context ends first.
func (c *client) awaitCall(ctx context.Context, at func(*wire.Call) bool, strike func()) bool {
	struck := make(chan struct{})
	c.cluster.locked(func() {
		c.cluster.lay(ambush{at, true, func(*link) {
			if ctx.Err() == nil {
				strike()
				close(struck)
			}
		}})
	})
	select {
	case <-struck:
		return true
	case <-ctx.Done():
		return false
	}
}

func namesResource(call *wire.Call) bool {
	return slices.ContainsFunc(call.GetCommand().GetVote().GetVotes(), func(b *wire.BranchVote) bool { return b.GetParticipant() == resource })
}
