package replica

// The files fix*.go hold all that corrects hashicorp/raft 1.7 from outside. Each correction
// names the order of events that it prevents, and is tested in the file of the same name.
// Before you upgrade the library or take one out, go through this list.
//
//	fix_read.go      ReadBarrier          a stale read, by VerifyLeader or on a new leader
//	                 StoreConfiguration   a read that waits for ever
//	fix_append.go    SetHeartbeatHandler  state machines that fork
//	                 AppendEntries        entries of two logs in one append; a follower that
//	                                      commits stale entries, or waits out a back-off
//	                 withhold             a non-voter that blocks every election
//	fix_vote.go      candidateID          a stale voter that blocks every election
//	                 mayStand             a leader that is no voter
//	                 SetUint64, Set       a torn vote
//	fix_snapshot.go  install              a snapshot that erases acknowledged entries, or is ahead of its term
//	                 IsMonotonic, resume  a stale log behind a snapshot; a loop of snapshots
//	                 recoverLog           a snapshot that a crash leaves half installed
//	snapshots.go     seal                 a snapshot that a loss of power loses
//	                 latestSnapshot       a start from an older snapshot, or a damaged one
//	fix_transfer.go  transferLeadership   a leader that is stuck in a transfer
//	                 timeoutNow           an election that a former leader starts
//	fix.go           stopOn, halt         going on, or panicking, after the disk has failed
//	                 await                a wait for ever at shutdown

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/hashicorp/raft"
)

// stopOn stops the node. After a failed write the library would only log the
// error and go on, with an idea of the log that may no longer be the disk's.
func (d *Disk) stopOn(err error) error {
	if errors.Is(err, ErrDamaged) {
		d.fail(err)
	} else if err != nil {
		d.fail(fmt.Errorf("writing the log: %w", err))
	}
	return err
}

// halt is stopOn where the library would panic, and so hide why the node stops.
func (s *store) halt(err error) error {
	if s.disk.stopOn(err) != nil && s.running.Load() {
		runtime.Goexit()
	}
	return err
}

// newRaft returns an error where the library panics: if the log lacks an entry behind the snapshot.
func (g *Group) newRaft(settings *raft.Config) (_ *raft.Raft, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = g.store.log.damaged("%v", cause)
		}
	}()
	return raft.NewRaft(settings, g.applier, g.store, g.store, g.store.snapshots, g.transport)
}

// await waits for a future, which the library never resolves if it shuts down with it in a queue (hashicorp/raft#498).
func (g *Group) await(future raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- future.Error() }()
	select {
	case err := <-done:
		return err
	case <-g.life.Done():
		return ErrClosed
	}
}
