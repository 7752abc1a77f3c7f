package replica

import (
	"time"

	"github.com/hashicorp/raft"
)

// The library lets only a voter of its own latest configuration stand for election. Any other
// member with the longest log would refuse its vote and never ask for one, and so could block a
// live majority that still counts on it. Such a member is therefore sent only what is committed.

// commitPoll is how often the leader looks whether what it withholds has been committed.
const commitPoll = 2 * time.Millisecond

// withhold cuts an append down to what its receiver may have. It waits while that is nothing.
func (g *Group) withhold(to raft.ServerID, request *raft.AppendEntriesRequest) error {
	for len(request.Entries) > 0 {
		if !g.leads(request.Term) {
			return ErrNotLeader
		}
		if n := g.shareable(to, request); n > 0 {
			request.Entries = request.Entries[:n]
			break
		}
		select {
		case <-time.After(commitPoll):
		case <-g.life.Done():
			return ErrClosed
		}
	}
	return nil
}

func (g *Group) shareable(to raft.ServerID, request *raft.AppendEntriesRequest) int {
	committed, votes := g.raft.CommitIndex(), g.configuration().votes(to)
	for i, entry := range request.Entries {
		// The library sends a change off before it reports it as the configuration.
		if entry.Type == raft.LogConfiguration && entry.Term == request.Term && entry.Index > committed {
			votes = configuration(raft.DecodeConfiguration(entry.Data).Servers).votes(to)
		}
		if !votes && entry.Index > committed {
			return i
		}
	}
	return len(request.Entries)
}
