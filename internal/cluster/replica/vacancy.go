package replica

// A process that dies on a live host has its connections closed and new ones refused. Followers take that as a hint
// to elect at once. It decides only when an election starts: the votes are Raft's own, so a wrong hint costs an
// election at most, and only if a majority has it. A leader that is slow or silent gives none.

import (
	"context"
	"time"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

const (
	// refusalTime is the longest that a refusal takes. It is below greetingTimeout, after which a busy node hangs up too.
	refusalTime = greetingTimeout / 2
	// canvassPause is the first wait for voters that have yet to get the hint.
	canvassPause = 2 * time.Millisecond
)

// suspect is called when a connection from a leader has ended, behind all of its calls.
func (n *Network) suspect(peer Member) {
	if !n.refuses(peer) {
		return
	}
	for _, found := range n.groups.Range {
		if g, ok := found.(*Group); ok {
			g.inTurn(func() { g.noteGone(peer) })
		}
	}
}

// refuses reports whether a new connection fails at once. A proxy on the way would accept it, and then hang up.
func (n *Network) refuses(peer Member) bool {
	began := time.Now()
	ctx, cancel := context.WithTimeout(n.life, refusalTime)
	defer cancel()
	if s, err := n.dial(ctx, peer); err == nil {
		_, _ = s.in.ReadByte() // a live node says nothing, so this ends with the connection
	}
	return n.life.Err() == nil && time.Since(began) < refusalTime
}

// vacancy is a term whose leader seems to be gone. It lasts an election time-out, after which the library's own rules are back.
type vacancy struct {
	life   context.Context
	end    context.CancelFunc
	leader Member
	term   uint64
}

func (v *vacancy) lasts() bool { return v != nil && v.life.Err() == nil }

// noteGone runs in serve, as does all that reads g.vacancy.
func (g *Group) noteGone(process Member) {
	_, id := g.raft.LeaderWithID()
	if g.vacancy.lasts() && g.isVacant(g.vacancy) || memberOf(id).process() != process.process() {
		return
	}
	v := &vacancy{leader: memberOf(id), term: g.raft.CurrentTerm()}
	v.life, v.end = context.WithTimeout(g.life, g.config.ElectionTimeout)
	if g.vacancy = v; g.couldLead() {
		g.workers.Go(func() { g.campaign(v) })
	}
}

// noteAlive takes the hint back, once a leader is heard from.
func (g *Group) noteAlive(term uint64) {
	if v := g.vacancy; v != nil && term >= v.term {
		v.end()
		g.vacancy = nil
	}
}

func (g *Group) couldLead() bool { return !g.steppedDown.Load() && g.mayStand() == nil }

func (g *Group) isVacant(v *vacancy) bool {
	return g.raft.CurrentTerm() == v.term && g.Leader() == v.leader.Node
}

// campaign stands for election once the other voters agree.
func (g *Group) campaign(v *vacancy) {
	for pause := canvassPause; !g.canvass(v); pause += pause / 2 {
		if !pace.Pause(v.life, pause) || !g.isVacant(v) {
			return
		}
	}
	// In turn, so that no call can bring a new leader between the look and the start.
	g.inTurn(func() {
		if v.lasts() && g.isVacant(v) {
			g.config.Logger.Info("the leader's process is gone; standing for election", "leader", v.leader.Node)
			header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}
			_, _ = ask[raft.TimeoutNowResponse](g, raft.RPC{Command: &raft.TimeoutNowRequest{RPCHeader: header}}) // it fails only at shutdown
		}
	})
}

// canvass is a pre-vote, which the library would skip for such a start. All that answer have to grant it.
// So of those that reach each other only one passes, and the votes are not split.
func (g *Group) canvass(v *vacancy) bool {
	ctx, cancel := context.WithTimeout(v.life, g.config.ElectionTimeout/4)
	defer cancel()
	index, term := g.lastEntry()
	others := g.otherVoters()
	asked := without(others, v.leader)
	replies := make(chan *wire.RaftReply, len(asked))
	for _, voter := range asked {
		await := g.transport.send(voter.id(), false, &wire.RaftCall{Kind: wire.RaftCall_PRE_VOTE, Term: v.term + 1, LastIndex: index, LastTerm: term})
		go func() {
			reply, _ := await(ctx) // nil from one that is out of reach
			replies <- reply
		}()
	}
	granted := 1
	for range asked {
		if reply := <-replies; reply.GetYes() {
			granted++
		} else if reply != nil {
			return false
		}
	}
	return 2*granted > len(others)+1
}

// judgeInVacancy prepares a pre-vote for the library, or reports that it is to be refused.
func (g *Group) judgeInVacancy(in incoming, header *raft.RPCHeader) (refused bool) {
	v := g.vacancy
	if !v.lasts() || in.GetTerm() != v.term+1 {
		return false
	}
	// Of equal logs the first name goes ahead. That is the same in every group, so their leaders stay together.
	if index, term := g.lastEntry(); index == in.GetLastIndex() && term == in.GetLastTerm() && g.self.id() < in.from.id() && g.couldLead() {
		return true
	}
	// While the library has a leader it refuses all others. It stores nothing of a pre-vote.
	if g.isVacant(v) {
		header.Addr = []byte(v.leader.address())
	}
	return false
}

func (g *Group) lastEntry() (index, term uint64) {
	var entry raft.Log
	if g.store.read(g.raft.LastIndex(), &entry) == nil {
		return entry.Index, entry.Term
	}
	if snapshot := g.store.snapshots.latest.Load(); snapshot != nil {
		return snapshot.Index, snapshot.Term
	}
	return 0, 0
}
