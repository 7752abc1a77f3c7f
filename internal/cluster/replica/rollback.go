package replica

// A directory that was put back from an older copy has sound checksums, and has forgotten votes and entries.
// So each replica records how far it has seen the others get, and tells them with every call and reply. One that
// started behind such a record stops. Each also records itself, which shows a single file put back, or a lost end of one.

import (
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/cluster/journal"
	"github.com/decree/decree/internal/cluster/witness"
	"github.com/decree/decree/internal/wire"
)

// witnessSyncPause bounds what a loss of power takes from the records.
const witnessSyncPause = time.Second

// journalSubject stands for a group in the node's record of its journal, whose run and index are a journal.Mark.
const journalSubject = "(journal)"

func (d *Disk) witnessJournal(mark journal.Mark) error {
	return d.witnesses.Set(&wire.Witness{Group: journalSubject, Progress: &wire.Progress{Run: mark.Salt, Index: mark.End}})
}

func describe(p *wire.Progress) string {
	if p.GetVoted() {
		return fmt.Sprintf("term %d, with its vote, and entry %d", p.GetTerm(), p.GetIndex())
	}
	return fmt.Sprintf("term %d and entry %d", p.GetTerm(), p.GetIndex())
}

// inspect is inspection.inspect, holds the replica against the node's own record of it, and opens its rows.
func (c DiskConfig) inspect(group string, journaled []*raft.Log, own *wire.Witness, readOnly bool) (contents, error) {
	found, err := inspection{readOnly, c.Unsealed}.inspect(c.home(group), journaled)
	recorded := own.GetProgress()
	if c.Unsealed { // the first release may have cut the log since, and keeps no records
		recorded = &wire.Progress{Term: recorded.GetTerm(), Voted: recorded.GetVoted()}
	}
	if err == nil && own.GetSince() == c.Groups[group] && witness.Behind(found.progress(), recorded) {
		err = errors.Join(found.log.damaged("it has gone back to %s from %s", describe(found.progress()), describe(recorded)), found.log.close())
	}
	if err == nil {
		if found.rows, err = c.openRows(c.home(group), found.snapshot.index(), readOnly); err != nil {
			err = errors.Join(err, found.log.close())
		}
	}
	return found, err
}

// witnessSelf records the term and vote, and what bbolt holds up to an index. Its records have no node's name.
func (s *store) witnessSelf(upTo uint64) error {
	s.witnessing.Lock()
	defer s.witnessing.Unlock()
	s.mu.RLock()
	saved := s.last - uint64(len(s.unsaved))
	if saved < s.first {
		saved = 0 // it is all in the journal
	}
	progress := s.hard.at(min(saved, upTo))
	s.mu.RUnlock()
	return s.disk.witnesses.Set(&wire.Witness{Group: s.group, Since: s.since, Progress: progress})
}

// beforeCut takes the node's own record back, if the end of the log is to go.
func (s *store) beforeCut(from, through uint64) error {
	first, _ := s.FirstIndex()
	if last, _ := s.LastIndex(); through < last {
		return nil
	}
	if g := s.replica.Load(); g != nil && from > first && from <= g.applier.position() {
		return fmt.Errorf("the leader of %s lacks entry %d, which was committed: other nodes have lost data that they had synced, "+
			"and have formed a majority without this one. A restart gives that entry up", s.group, from)
	}
	if from <= first {
		from = 1
	}
	return errors.Join(s.witnessSelf(from-1), s.disk.witnesses.Sync())
}

func (d *Disk) syncWitnesses() {
	for {
		select {
		case <-time.After(witnessSyncPause):
			if d.witnesses.Dirty() {
				_ = d.stopOn(d.witnesses.Sync()) // a failure stops the node
			}
		case <-d.closed:
			return
		}
	}
}

// Confront holds the disk against another node's record of one of its replicas, and returns damage if it is behind.
// A replica that the disk does not have counts as empty.
func (d *Disk) Confront(node string, record *wire.Witness) error {
	if s := d.store(record.GetGroup()); s != nil && s.since == record.GetSince() {
		return s.confront(node, record.GetProgress())
	}
	return (&store{disk: d, group: record.GetGroup()}).confront(node, record.GetProgress())
}

// confront goes by the state at the start, since the replica may have been filled up again by now.
// A record of this very run shows a machine that was put back with its memory.
func (s *store) confront(node string, seen *wire.Progress) error {
	own := s.atStart
	if seen.GetRun() == s.disk.run && s.snapshots != nil {
		// In this order: the log is dropped only behind a snapshot, and is cut only in a later term.
		last, _ := s.LastIndex()
		last = max(last, s.snapshots.latest.Load().index())
		own = s.hardState().at(last)
	}
	if !witness.Behind(own, seen) {
		return nil
	}
	return traceless{fmt.Errorf("the data in %s has gone back in time, as if put back from an older copy: its replica of %s has %s, and %s has seen it at %s",
		s.disk.Dir, s.group, describe(own), node, describe(seen))}
}

// seen is this node's record of another replica, or nil.
func (g *Group) seen(other Member) *wire.Progress {
	if record := g.store.disk.witnesses.Of(g.config.Group, other.Node); record.GetDirectory() == other.Directory && record.GetSince() == other.Since {
		return record.GetProgress()
	}
	return nil
}

func (g *Group) see(other Member, progress *wire.Progress) error {
	disk := g.store.disk
	return disk.stopOn(disk.witnesses.See(&wire.Witness{Group: g.config.Group, Node: other.Node, Directory: other.Directory, Since: other.Since, Progress: progress}))
}

// synced is the commit index, or 0 if this node has yet to sync that far.
func (g *Group) synced() uint64 {
	<-g.started
	if committed := g.raft.CommitIndex(); g.store.disk.journal.Synced(g.store.position(committed)) {
		return committed
	}
	return 0
}

// handleWitnessed is handle, unless the caller shows that this replica has gone back.
func (g *Group) handleWitnessed(in incoming) (*wire.RaftReply, error) {
	if err := g.store.disk.stopOn(g.store.confront(in.from.Node, in.GetSeen())); err != nil {
		return nil, err
	}
	seen := g.seen(in.from)
	// A leader has voted for itself. A candidate may ask before it has, and in a pre-vote names a term that it has not reached.
	if leader := in.GetKind() == wire.RaftCall_APPEND; leader || in.GetKind() == wire.RaftCall_VOTE {
		if err := g.see(in.from, &wire.Progress{Term: in.GetTerm(), Voted: leader, Index: in.GetSynced(), Run: in.GetRun()}); err != nil {
			return nil, err
		}
	}
	reply, err := g.handle(in)
	if err == nil {
		reply.Run, reply.Seen = g.store.disk.run, seen
	}
	return reply, err
}

// witnessReply records what a reply vouches for, before the library counts it.
func (g *Group) witnessReply(from Member, call *wire.RaftCall, reply *wire.RaftReply) error {
	if err := g.store.disk.stopOn(g.store.confront(from.Node, reply.GetSeen())); err != nil || !reply.GetYes() {
		return err
	}
	switch progress := (&wire.Progress{Term: call.GetTerm(), Run: reply.GetRun()}); call.GetKind() {
	case wire.RaftCall_APPEND:
		progress.Index = call.GetLastIndex() + uint64(len(call.GetEntries()))
		return g.see(from, progress)
	case wire.RaftCall_VOTE:
		progress.Voted = true
		return g.see(from, progress)
	default:
		return nil
	}
}
