package replica

import (
	"context"
	"time"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

const (
	// appendBytes ends an append, which holds one entry at least.
	appendBytes = 4 << 20
	// bulkBytes make an append large.
	bulkBytes = 128 << 10
	// redialPause is how soon a follower that returns is served again.
	redialPause = 50 * time.Millisecond
	// commitPoll is how often the leader looks whether what it withholds has been committed.
	commitPoll = 2 * time.Millisecond
)

// SetHeartbeatHandler declines the library's fast path, which handles heartbeats beside the main loop.
// There a new leader's heartbeat can raise the term while the old leader is appending. Its entry
// would get the new leader's term, and the state machines would fork (hashicorp/raft#695).
func (transport) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntries implements raft.Transport.
func (t transport) AppendEntries(to raft.ServerID, _ raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	if request.PrevLogEntry == 0 && len(request.Entries) == 0 {
		return t.group.beat(to, request, response)
	}
	return t.group.exchange(to, request, response)
}

// exchange sends an append or a heartbeat, and waits for its reply.
func (g *Group) exchange(to raft.ServerID, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	out, err := g.outgoing(to, request)
	if err != nil {
		return err
	}
	if g.rest(g.life, out) {
		*response = raft.AppendEntriesResponse{Term: request.Term, Success: true, LastLog: out.through}
		return nil
	}
	for {
		err := out.send()(g.life, response)
		if err == nil {
			return nil
		}
		// Failures would make the library back off for up to ten seconds. If the follower
		// returned and another went down, nothing would commit for that long.
		if heartbeat := out.through == 0; heartbeat || !g.leads(request.Term) || !g.configuration().has(to) || !pace.Pause(g.life, redialPause) {
			return err
		}
	}
}

// outgoing is an append that is fit to send.
type outgoing struct {
	group              *Group
	to                 raft.ServerID
	request            *raft.AppendEntriesRequest
	entries            []*wire.RaftCall_Entry
	through, committed uint64
	bulk               bool
}

// outgoing may cut the request short.
func (g *Group) outgoing(to raft.ServerID, request *raft.AppendEntriesRequest) (outgoing, error) {
	if err := g.withhold(to, request); err != nil {
		return outgoing{}, err
	}
	var entries []*wire.RaftCall_Entry
	bytes := 0
	for i := 0; i < len(request.Entries) && bytes < appendBytes; i++ {
		entry := request.Entries[i]
		entries, bytes = append(entries, &wire.RaftCall_Entry{Term: entry.Term, Type: uint32(entry.Type), Data: entry.Data}), bytes+len(entry.Data)
	}
	// The library reads from the request how far the follower got.
	request.Entries = request.Entries[:len(entries)]
	through := request.PrevLogEntry + uint64(len(entries))
	// The library's follower commits up to the end of its own log. If that goes on past
	// this append with a former leader's entries, it would apply those.
	committed := min(request.LeaderCommitIndex, through)
	// The library reads the entry before and the entries one by one, also while a
	// new leader overwrites them. If this one leads still, they are of one log.
	if through > 0 && !g.leads(request.Term) {
		return outgoing{}, ErrNotLeader
	}
	return outgoing{g, to, request, entries, through, committed, bytes >= bulkBytes}, nil
}

func (o outgoing) news() news { return news{o.request.Term, o.through, o.committed, o.group.synced()} }

// awaitResponse fills a response in, unless it fails.
type awaitResponse func(context.Context, *raft.AppendEntriesResponse) error

func (o outgoing) send() awaitResponse {
	g, told := o.group, o.news()
	var over *link // taken first, so that it has ended if the append goes over a later one
	if len(o.entries) == 0 && o.through > 0 {
		over = g.config.Network.link(lane{to: memberOf(o.to).process()})
	}
	await := g.transport.send(o.to, o.bulk, &wire.RaftCall{Kind: wire.RaftCall_APPEND, Term: told.term, Entries: o.entries,
		LastIndex: o.request.PrevLogEntry, LastTerm: o.request.PrevLogTerm, Committed: told.committed, Synced: told.synced})
	return func(ctx context.Context, response *raft.AppendEntriesResponse) error {
		reply, err := await(ctx)
		if err == nil {
			// The leader counts its own entries as stored, so this reply may commit them.
			err = g.whileOpen(func() error { return g.store.syncThrough(o.through) })
		}
		if err != nil {
			return err
		}
		if over != nil && reply.GetYes() {
			g.noteTold(o.to, told, over)
		}
		*response = raft.AppendEntriesResponse{Term: reply.GetTerm(), Success: reply.GetYes(),
			LastLog: reply.GetLastIndex(), NoRetryBackoff: reply.GetRetryAtOnce()}
		return nil
	}
}

// withhold cuts an append to a non-voter down to what is committed. It waits while that is nothing.
//
// The library lets only a voter of its own latest configuration stand for election. Say that a removal reaches
// only the member that it removes, and the leader dies. The others still count on that member, which has
// the longest log. It refuses them its vote and never asks for one, so a live majority elects nobody.
func (g *Group) withhold(to raft.ServerID, request *raft.AppendEntriesRequest) error {
	for len(request.Entries) > 0 {
		if !g.leads(request.Term) {
			return ErrNotLeader
		}
		if n := g.shareable(to, request); n > 0 {
			request.Entries = request.Entries[:n]
			break
		}
		if !pace.Pause(g.life, commitPoll) {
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
