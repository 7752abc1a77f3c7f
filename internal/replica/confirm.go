package replica

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// Confirm implements Log by Raft's read index, which needs no disk write. The
// library's VerifyLeader will not do: it counts answers to heartbeats that were
// sent before the call.
func (g *Group) Confirm(ctx context.Context) error {
	// In this order, so that the index belongs to the term.
	index, term := g.raft.CommitIndex(), g.ledTerm.Load()
	if !g.Leading() || term != g.raft.CurrentTerm() {
		// A new leader's state may be behind until an entry of its own applies.
		_, err := g.submit(ctx, 0)
		return err
	}
	if err := g.quorum.confirm(ctx, term); err != nil {
		return err
	}
	return g.applier.waitFor(ctx, index)
}

// quorum asks followers whether a term is still current. All the readers that
// arrive during one heartbeat share the next.
type quorum struct {
	group *Group

	mu        sync.Mutex
	term      uint64
	asked     uint64 // counts the calls to confirm
	followers []*follower
	answered  chan struct{} // closed and replaced at each answer
}

type follower struct {
	Member
	wake chan struct{}
	// It accepted a heartbeat of this term that was sent after this many calls.
	term, asked uint64
}

func newQuorum(g *Group) *quorum {
	q := &quorum{group: g, answered: make(chan struct{})}
	for _, member := range g.config.Members {
		if member != g.config.Network.self {
			f := &follower{Member: member, wake: make(chan struct{}, 1)}
			q.followers = append(q.followers, f)
			g.workers.Go(func() { q.poll(f) })
		}
	}
	return q
}

func (q *quorum) confirm(ctx context.Context, term uint64) error {
	q.mu.Lock()
	q.asked++
	q.term = max(q.term, term)
	ticket := q.asked
	q.mu.Unlock()
	for _, f := range q.followers {
		signal(f.wake)
	}
	giveUp := time.NewTimer(q.group.config.ElectionTimeout)
	defer giveUp.Stop()
	for {
		confirmed, answered := q.tally(term, ticket)
		if confirmed {
			return nil
		}
		select {
		case <-answered:
		case <-giveUp.C:
			return ErrNotLeader
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (q *quorum) tally(term, ticket uint64) (confirmed bool, answered <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	votes := 1
	for _, f := range q.followers {
		if f.term == term && f.asked >= ticket {
			votes++
		}
	}
	return 2*votes > len(q.followers)+1, q.answered
}

// heartbeat needs a term that this node has led. To the follower it is one more of the library's.
func (g *Group) heartbeat(to Member, term uint64) (lastIndex uint64, accepted bool) {
	var answer raft.AppendEntriesResponse
	err := g.transport.AppendEntries(to.id(), to.address(), &raft.AppendEntriesRequest{Term: term}, &answer)
	return answer.LastLog, err == nil && answer.Success
}

func (q *quorum) poll(f *follower) {
	for {
		select {
		case <-f.wake:
		case <-q.group.closed:
			return
		}
		q.mu.Lock()
		term, asked := q.term, q.asked
		q.mu.Unlock()
		if _, accepted := q.group.heartbeat(f.Member, term); !accepted {
			continue
		}
		q.mu.Lock()
		f.term, f.asked = term, asked
		close(q.answered)
		q.answered = make(chan struct{})
		q.mu.Unlock()
	}
}
