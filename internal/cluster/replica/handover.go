package replica

import (
	"context"
	"math/rand/v2"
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
		case <-g.life.Done():
			return
		}
		node := g.config.Beside()
		others := g.otherVoters()
		at := slices.IndexFunc(others, func(m Member) bool { return m.Node == node })
		steady := node == last
		if wait, last = interval, node; !steady || at < 0 || !g.Leading() {
			continue
		}
		if !g.handOver(others[at]) {
			wait = handOverRest * g.config.ElectionTimeout
		}
	}
}

// Resign passes the leadership on, if this replica has it, and declines it from now on.
// It returns when that is done, when no other voter answers, or when the context ends.
func (g *Group) Resign(ctx context.Context) {
	g.resigned.Store(true)
	for answered := true; answered && g.Leading() && ctx.Err() == nil; {
		answered = g.passOn(ctx, g.otherVoters())
	}
}

// passOn tries to have one of the heirs lead, and reports whether any answers.
func (g *Group) passOn(ctx context.Context, heirs []Member) bool {
	answers := g.rollCall(ctx, heirs)
	heirs = slices.DeleteFunc(slices.Clone(heirs), func(m Member) bool { _, up := answers[m]; return !up })
	if len(heirs) == 0 {
		return false
	}
	heir := heirs[rand.N(len(heirs))] // one that is shutting down too declines
	if g.config.Beside != nil {
		if at := slices.IndexFunc(heirs, func(m Member) bool { return m.Node == g.config.Beside() }); at >= 0 && g.handOver(heirs[at]) && !g.Leading() {
			return true
		}
	}
	g.handOver(heir)
	return true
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
