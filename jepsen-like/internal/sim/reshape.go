package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// asOperator makes a method of the operators' API fit for send.
func asOperator[Request, Response any](method func(service.Cluster, context.Context, Request) (Response, error)) func(*service.Service, context.Context, Request) (Response, error) {
	return func(s *service.Service, ctx context.Context, request Request) (Response, error) {
		return method(s.Cluster(), ctx, request)
	}
}

// reshape plays an operator who adds, removes and replaces members, and waits for none of it to end.
// It ignores the answers, since welcome and the audit go by the roster.
func (c *client) reshape(ctx context.Context) {
	for pace.Pause(ctx, c.between(1, 1500*time.Millisecond)) {
		var n *node
		action := c.IntN(3)
		c.cluster.locked(func() {
			switch n = pick(c.luck, c.cluster.nodes...); action {
			case 0:
				n = c.cluster.newNode()
			case 1:
				c.cluster.kill(n)
			}
		})
		switch action {
		case 0:
			_, _ = send(c, asOperator(service.Cluster.AddMember), &api.AddMemberRequest{Name: n.name, Address: n.name + ":1"})
		case 1:
			_, _ = send(c, asOperator(service.Cluster.ReplaceMember), &api.ReplaceMemberRequest{Name: n.name})
		default:
			_, _ = send(c, asOperator(service.Cluster.RemoveMember), &api.RemoveMemberRequest{Name: n.name})
		}
	}
}

// welcome starts a node with an empty disk for each invitation, until the context ends.
func (c *client) welcome(ctx context.Context) {
	for pace.Pause(ctx, c.between(10*time.Millisecond, 400*time.Millisecond)) {
		var claims []*wire.Member
		c.cluster.locked(func() { claims = c.cluster.admitNewcomers() })
		for _, claim := range claims {
			_, _ = send(c, func(s *service.Service, ctx context.Context, claim *wire.Member) (*wire.RosterAnswer, error) {
				ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
				defer cancel()
				return membership.Claim(ctx, s.Router, claim)
			}, claim) // the next round sees
		}
	}
}

// admitNewcomers boots those that have their invitations, and returns the claims still to be made.
func (c *cluster) admitNewcomers() (claims []*wire.Member) {
	latest := c.roster()
	for _, m := range latest.GetMembers() {
		n := c.machines[m.GetNode()]
		serving := slices.Contains(c.nodes, n)
		if serving && m.GetDirectory() != n.directory {
			c.retire(n)
			serving = false
		}
		switch {
		case serving:
		case m.GetDirectory() != "":
			n.directory, n.level, n.roster = m.GetDirectory(), fsm.Features, latest
			c.nodes = append(slices.Clone(c.nodes), n)
			c.boot(n)
			c.note(Joined, n.name+" with "+n.directory)
		case !m.GetLeaving():
			claims = append(claims, &wire.Member{Node: n.name, Address: n.name + ":1", Directory: fmt.Sprintf("%s.%d", n.name, latest.GetVersion())})
		}
	}
	// One that was removed while it was down, or has no peer left to tell it, is switched off.
	for _, n := range c.nodes {
		if roster.Member(latest, n.name) == nil && n.process == nil {
			c.retire(n)
		}
	}
	return claims
}
