package replica

import (
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

const (
	// callTimeout covers one append on a slow disk. The library scales it up for snapshots.
	callTimeout = 5 * time.Second
	// appendBytes ends an append, which holds one entry at least.
	appendBytes = 4 << 20
	// redialPause is how soon a follower that returns is served again.
	redialPause = 50 * time.Millisecond
	// pooledConns serves a follower's appends, heartbeats and read confirmations.
	pooledConns = 3
)

// transport is the library's own, with its faults mended. Embedding it keeps pre-vote on.
type transport struct {
	*raft.NetworkTransport
	streams  *streams
	raft     atomic.Pointer[raft.Raft]
	screened chan raft.RPC // see Group.screen
}

var _ raft.WithPreVote = (*transport)(nil)

func (n *Network) attach(group string, sync func() error, logger *slog.Logger) *transport {
	ctx, cancel := context.WithCancel(context.Background())
	s := &streams{network: n, group: group, sync: sync, accepted: make(chan net.Conn), ctx: ctx, cancel: cancel}
	n.groups.Store(group, s)
	return &transport{streams: s, screened: make(chan raft.RPC), NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: s, MaxPool: pooledConns, Timeout: callTimeout, Logger: libraryLogger(logger),
		MaxRPCsInFlight: 1, // no pipeline: with so few entries in flight it would gain nothing
	})}
}

// Consumer implements raft.Transport.
func (t *transport) Consumer() <-chan raft.RPC { return t.screened }

// SetHeartbeatHandler declines the library's fast path, which handles heartbeats
// beside the main loop and can fork the state machines (hashicorp/raft#695).
func (*transport) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntries implements raft.Transport.
func (t *transport) AppendEntries(id raft.ServerID, target raft.ServerAddress,
	request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse,
) error {
	heartbeat := request.PrevLogEntry == 0 && len(request.Entries) == 0
	// The library reads from the request how far the follower got, so it may be cut here.
	for i, bytes := 0, 0; i < len(request.Entries); i++ {
		if bytes += len(request.Entries[i].Data); bytes >= appendBytes {
			request.Entries = request.Entries[:i+1]
		}
	}
	// A follower commits up to the end of its own log, even where this append has not vouched for it.
	request.LeaderCommitIndex = min(request.LeaderCommitIndex, request.PrevLogEntry+uint64(len(request.Entries)))

	for {
		err := t.NetworkTransport.AppendEntries(id, target, request, response)
		// Failures would make the library back off for up to ten seconds, and a
		// follower that returns would be of no use for that long.
		if r := t.raft.Load(); err == nil || heartbeat || r == nil || r.State() != raft.Leader || r.CurrentTerm() != request.Term {
			return err
		}
		select {
		case <-time.After(redialPause):
		case <-t.streams.ctx.Done():
			return err
		}
	}
}
