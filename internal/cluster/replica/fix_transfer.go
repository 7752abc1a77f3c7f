package replica

import (
	"context"
	"time"

	"github.com/hashicorp/raft"
)

// transferLeadership has a follower stand for election, with proposals held until it has the whole
// log. At worst that costs an election. If the library's own transfer is interrupted and its
// leader is elected again, that can stay stuck in the transfer (hashicorp/raft#696).
func (g *Group) transferLeadership(to Member) bool {
	term := g.raft.CurrentTerm()
	if !g.Leading() || g.ledTerm.Load() != term {
		return g.barrier()
	}
	if theirs, ok := g.heartbeat(to, term); !ok || theirs+entriesPerAppend < g.raft.LastIndex() {
		return ok // one that is catching up is worth another look soon
	}
	ctx, cancel := context.WithTimeout(context.Background(), g.config.ElectionTimeout/2)
	defer cancel()
	if g.flight.hold(ctx) != nil {
		return false
	}
	context.AfterFunc(ctx, g.flight.endTurn)
	for asked := false; g.Leading() && ctx.Err() == nil; time.Sleep(time.Millisecond) {
		if asked {
			continue
		}
		if theirs, ok := g.heartbeat(to, term); ok && theirs == g.raft.LastIndex() && ctx.Err() == nil {
			asked = g.transport.TimeoutNow(to.id(), to.address(), nil, nil) == nil
		}
	}
	return !g.Leading()
}

// timeoutNow stands for election only at the present leader's request. The library checks neither
// term nor sender, so a request that a former leader sent long ago would depose a healthy one.
func (g *Group) timeoutNow(from Member, header raft.RPCHeader) error {
	if g.Leader() != from.Node {
		return ErrNotLeader
	}
	if g.steppedDown.Load() {
		return ErrClosed
	}
	if err := g.mayStand(); err != nil {
		return err
	}
	_, err := ask[raft.TimeoutNowResponse](g, raft.RPC{Command: &raft.TimeoutNowRequest{RPCHeader: header}})
	return err
}
