package replica

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// ReadBarrier implements Log by Raft's read index, which needs no disk write.
//
// The library's VerifyLeader counts answers to heartbeats that were sent before the call. A follower
// answers one; another leader is elected and commits; a read arrives here; then so does the answer.
func (g *Group) ReadBarrier(ctx context.Context) error {
	// In this order, so that the index belongs to the term.
	index, term := g.raft.CommitIndex(), g.ledTerm.Load()
	if !g.Leading() || term != g.raft.CurrentTerm() {
		// Until an entry of its own applies, a new leader may lack in its state what the last one committed.
		_, err := g.submit(ctx, 0)
		return err
	}
	if err := g.quorum.confirm(ctx, term); err != nil {
		return err
	}
	return g.applier.waitFor(ctx, index)
}

// StoreConfiguration implements raft.ConfigurationStore. The library keeps such entries from Apply,
// so a read whose index is that of a change of members would wait until the next write.
func (a *applier) StoreConfiguration(index uint64, _ raft.Configuration) { a.advance(index) }

// quorum asks followers whether a term is still current. All the readers that
// arrive during one heartbeat share the next.
type quorum struct {
	group *Group
	self  raft.ServerID

	mu        sync.Mutex
	term      uint64
	asked     uint64                      // counts the calls to confirm
	followers map[raft.ServerID]*follower // those that have been asked
	answered  chan struct{}               // closed and replaced at each answer
}

type follower struct {
	Member
	wake chan struct{}
	// It accepted a heartbeat of this term that was sent after this many calls.
	term, asked uint64
}

func newQuorum(g *Group) *quorum {
	return &quorum{group: g, self: g.self.id(), followers: map[raft.ServerID]*follower{}, answered: make(chan struct{})}
}

// close ends the polls, and starts no more.
func (q *quorum) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, f := range q.followers {
		close(f.wake)
	}
	q.followers = nil
}

// ask wakes the voters of the latest configuration. Members change one at a time,
// so a majority of those meets any majority that can have elected a later leader.
func (q *quorum) ask(term uint64) (ticket uint64, voters []raft.ServerID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.asked++
	q.term = max(q.term, term)
	voters = q.group.configuration().voters()
	for id, f := range q.followers {
		if !slices.Contains(voters, id) {
			close(f.wake)
			delete(q.followers, id)
		}
	}
	for _, id := range voters {
		if id == q.self || q.followers == nil {
			continue
		}
		if q.followers[id] == nil {
			f := &follower{Member: memberOf(id), wake: make(chan struct{}, 1)}
			q.followers[id] = f
			q.group.workers.Go(func() { q.poll(f) })
		}
		signal(q.followers[id].wake)
	}
	return q.asked, voters
}

func (q *quorum) confirm(ctx context.Context, term uint64) error {
	ticket, voters := q.ask(term)
	giveUp := time.NewTimer(q.group.config.ElectionTimeout)
	defer giveUp.Stop()
	for {
		confirmed, answered := q.tally(voters, term, ticket)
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

func (q *quorum) tally(voters []raft.ServerID, term, ticket uint64) (confirmed bool, answered <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	votes := 0
	for _, id := range voters {
		if f := q.followers[id]; id == q.self || f != nil && f.term == term && f.asked >= ticket {
			votes++
		}
	}
	return 2*votes > len(voters), q.answered
}

// heartbeat needs a term that this node has led: the follower takes its sender for that term's leader.
func (g *Group) heartbeat(to Member, term uint64) (lastIndex uint64, accepted bool) {
	var answer raft.AppendEntriesResponse
	err := g.exchange(to.id(), &raft.AppendEntriesRequest{Term: term}, &answer)
	return answer.LastLog, err == nil && answer.Success
}

func (q *quorum) poll(f *follower) {
	for range f.wake {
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
