package replica

// The library keeps two timers for each follower of each group, and each sends a call of its own. What an idle
// group costs is mostly the wake-ups and the writes for those. So the heartbeats of all groups go out together,
// and an append that would tell its follower nothing new is not sent.

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/pace"
)

// beatsPerTimeout leaves about the gap that the library does at most, which is a fifth of the time-out and a round trip.
const beatsPerTimeout = 4

func (g *Group) beatInterval() time.Duration { return g.config.ElectionTimeout / beatsPerTimeout }

// contact is what a leader knows of one follower.
type contact struct {
	mu       sync.Mutex
	nextBeat time.Time
	accepted time.Time // when it last took a heartbeat
	told     news      // by the last append without entries that it took
	// knows ends once it may have forgotten that: with their link, or when it takes no heartbeat.
	knows context.Context
	doubt context.CancelFunc
}

// news is all that an append without entries says.
type news struct{ term, through, committed, synced uint64 }

func (g *Group) contact(follower raft.ServerID) *contact {
	found, known := g.contacts.Load(follower)
	if !known {
		found, _ = g.contacts.LoadOrStore(follower, &contact{doubt: func() {}})
	}
	c, _ := found.(*contact)
	return c
}

// beat sends a heartbeat of the library's. It waits for the first beat after the last one's, so one that is late goes at once.
func (g *Group) beat(to raft.ServerID, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	c := g.contact(to)
	c.mu.Lock()
	due := c.nextBeat
	c.mu.Unlock()
	if !pace.Pause(g.life, time.Until(due)) {
		return ErrClosed
	}
	sent := time.Now()
	err := g.exchange(to, request, response)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nextBeat = sent.Add(pace.UntilBeat(sent, g.beatInterval()))
	if err == nil && response.Success {
		c.accepted = time.Now()
	} else {
		c.doubt() // only from the reply to an append does the library learn of a later term
	}
	return err
}

// noteTold is for an append that its follower has taken over a link.
func (g *Group) noteTold(to raft.ServerID, told news, over *link) {
	c := g.contact(to)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.doubt()
	c.told = told
	c.knows, c.doubt = context.WithCancel(over.Life)
}

// rest holds back an append that repeats the last. It reports true once the log has grown, if the follower still takes
// heartbeats: then the append can pass for answered, which commits nothing since it has no entries. Otherwise it has to be sent.
func (g *Group) rest(ctx context.Context, out outgoing) (needless bool) {
	if len(out.entries) > 0 || out.through == 0 || out.committed != out.through {
		return false
	}
	c := g.contact(out.to)
	c.mu.Lock()
	told, knows := c.told, c.knows
	c.mu.Unlock()
	_, termEnds := g.leadership.watch()
	if told != out.news() || !g.leads(told.term) {
		return false
	}
	select {
	case <-g.store.passes(out.through):
	case <-knows.Done():
	case <-termEnds:
		return false
	case <-ctx.Done():
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return knows.Err() == nil && time.Since(c.accepted) < 2*g.beatInterval()
}
