package replica

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/wire"
)

// install keeps from the library a snapshot that this replica does not need.
//
// The library installs any that it is sent, drops its log, and keeps the old log's
// last index in memory. A late copy would so erase entries that this replica has
// acknowledged, and a lost answer would wedge it (hashicorp/raft#697).
func (g *Group) install(request *raft.InstallSnapshotRequest, body io.Reader) (*wire.RaftReply, error) {
	if g.raft.AppliedIndex() >= request.LastLogIndex || g.store.holds(request.LastLogIndex, request.LastLogTerm) {
		_, err := io.Copy(io.Discard, body)
		return &wire.RaftReply{Term: g.raft.CurrentTerm(), Yes: true}, err
	}
	// A deposed leader may still send, under its old term, a snapshot that it has taken since.
	// The log would then end in a later term than the replica's own, which a start takes for damage.
	if request.LastLogTerm > request.Term {
		return nil, errors.New("the snapshot is of a later term than its sender led")
	}
	// An older snapshot of its own that finished after this one would become the library's latest.
	select {
	case g.snapshotting <- struct{}{}:
		defer func() { <-g.snapshotting }()
	default:
		return nil, errors.New("the replica is taking a snapshot of its own")
	}
	answer, err := ask[raft.InstallSnapshotResponse](g, raft.RPC{Command: request, Reader: body})
	if err == nil && answer.Success {
		g.inherited.Store(true)
		err = g.store.disk.stopOn(g.resume(request))
	}
	return &wire.RaftReply{Term: answer.Term, Yes: answer.Success}, err
}

// IsMonotonic has the library drop the whole log when it installs a leader's
// snapshot. Otherwise entries that never committed would stay before it, and
// could be sent to others.
func (*store) IsMonotonic() bool { return true }

// placeholder stands for the last entry of an installed snapshot, so that appends
// can follow it. It is never applied, nor sent: the entry before it is missing.
func placeholder(index, term uint64) *raft.Log {
	return &raft.Log{Index: index, Term: term, Type: raft.LogNoop}
}

// resume starts the log anew behind an installed snapshot. Only an append moves the library's last index.
// With the old one it would refuse the next append, and be sent the snapshot again and again.
func (g *Group) resume(request *raft.InstallSnapshotRequest) error {
	// In place of an old log that may reach this far, the library has to find an entry to overwrite.
	g.store.phantom.Store(request.LastLogIndex)
	defer g.store.phantom.Store(0)
	answer, err := ask[raft.AppendEntriesResponse](g, raft.RPC{Command: &raft.AppendEntriesRequest{RPCHeader: request.RPCHeader,
		Term: g.raft.CurrentTerm(), Entries: []*raft.Log{placeholder(request.LastLogIndex, request.LastLogTerm)}}})
	if errors.Is(err, ErrClosed) || err == nil && answer.Success {
		return nil
	}
	return errors.Join(err, errors.New("the log did not start anew behind a snapshot; a restart fixes that"))
}

// recoverLog fits the log to the snapshot, at a start. A crash between storing a leader's snapshot and resume leaves the old log, or none.
func (s *store) recoverLog() error {
	latest := s.snapshots.latest.Load()
	if latest == nil || s.first > latest.Index || s.holds(latest.Index, latest.Term) {
		return nil
	}
	if err := s.DeleteRange(s.first, s.last); err != nil {
		return err
	}
	return s.StoreLog(placeholder(latest.Index, latest.Term))
}
