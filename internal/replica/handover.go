package replica

import (
	"context"
	"slices"
	"time"
)

// handOverRest is how many election time-outs pass before a hand-over that failed is tried again.
const handOverRest = 25

// follow keeps the leadership on the node that Config.Beside names, once that has held for a while.
func (g *Group) follow() {
	interval := g.config.ElectionTimeout / 2
	for wait, last := interval, ""; ; {
		select {
		case <-time.After(wait):
		case <-g.closed:
			return
		}
		node := g.config.Beside()
		at := slices.IndexFunc(g.config.Members, func(m Member) bool { return m.Node == node })
		steady := node == last
		if wait, last = interval, node; !steady || at < 0 || node == g.config.Network.self.Node || !g.Leading() {
			continue
		}
		if !g.handOver(g.config.Members[at]) {
			wait = handOverRest * g.config.ElectionTimeout
		}
	}
}

// handOver has a follower stand for election, with proposals held until it has
// the whole log. The library's own transfer can leave a later leader stuck
// (hashicorp/raft#696). At worst this costs an election.
func (g *Group) handOver(to Member) bool {
	term := g.raft.CurrentTerm()
	if !g.Leading() || g.ledTerm.Load() != term {
		return g.barrier()
	}
	if theirs, ok := g.heartbeat(to, term); !ok || theirs+entriesPerAppend < g.raft.LastIndex() {
		return ok // one that is catching up is worth another look soon
	}
	ctx, cancel := context.WithTimeout(context.Background(), g.config.ElectionTimeout/2)
	defer cancel()
	select {
	case g.inFlight <- struct{}{}:
		context.AfterFunc(ctx, func() { <-g.inFlight })
	case <-ctx.Done():
		return false
	}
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

// barrier has an entry of this node's own applied, and reports whether that worked.
func (g *Group) barrier() bool {
	ctx, cancel := context.WithTimeout(context.Background(), g.config.ElectionTimeout)
	defer cancel()
	_, err := g.submit(ctx, 0)
	return err == nil
}
