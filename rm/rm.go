// Package rm is the contract between the coordinator and its participants,
// which XA calls resource managers.
//
// A participant promises that a branch which it has prepared can still commit
// and still roll back, across its own crashes, until it is told which.
//
// It is no stable interface: other modules should import only client and api.
package rm

import (
	"context"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// Participant is a store that takes part in transactions.
type Participant interface {
	// Name is what the coordinator's log calls it.
	Name() string
	// Prepared lists every branch that was prepared before the call and is not
	// finished by its end. The coordinator forgets a commit on this evidence,
	// unless the participant is a Database.
	Prepared(context.Context) ([]Branch, error)
	// Finish commits or rolls back a branch. It may be called again, and for a
	// branch that is not prepared. If that one is prepared later, it is listed.
	Finish(ctx context.Context, branch fsm.BranchID, outcome Outcome) error
}

// Outcome is how a branch ends.
type Outcome struct {
	Commit bool
	// Timestamp is the commit's, for a participant that has proposed one.
	Timestamp uint64
}

// Listener is a participant whose locks keep readers waiting, so that nobody need wait for its Finish.
type Listener interface {
	// Tell is Finish in the background, given up after a time-out or with the context.
	Tell(ctx context.Context, timeout time.Duration, branch fsm.BranchID, outcome Outcome)
}

// Shard is a participant whose votes are in a replicated log of its own, so that an attempt can commit in one round.
type Shard interface {
	Participant
	// Fence returns a branch's vote. If it has none yet, that becomes a refusal for good.
	Fence(context.Context, fsm.BranchID) (Vote, error)
}

// Shards finds the shards, which come and go.
type Shards interface {
	// Participants lists those that this node knows of now.
	Participants() []Participant
	// Shard returns the one with a name, whether or not it is still there.
	Shard(name string) Shard
}

// Database is a participant that may fail over, as reached on the server that the log takes for its primary.
type Database interface {
	Participant
	// List is Prepared, and also tells when another server has taken over. Only
	// List goes to such a server; all else fails until the change is logged.
	List(context.Context) (Listing, error)
	// Audit checks how branches that a listing lacked have ended, and then writes a
	// heartbeat. What it has found holds even if that fails.
	Audit(context.Context, []*wire.Audit) (heuristics []*wire.Audit, heartbeat uint64, _ error)
}

// Listing is what a database has prepared.
type Listing struct {
	Branches []Branch
	// Server has them. Position is one that a vote for any of them may give.
	Server, Position string
	// Failover is set if that server is not the logged one.
	Failover *wire.Failover
}

// Resources finds the participants that are not the cluster's own.
type Resources interface {
	// Database returns the one for a binding. The primary is nil at level 1.
	Database(*wire.Binding, *wire.Primary) Database
	// Named returns the one for a name, or nil.
	Named(string) Participant
}

// Branch is a prepared branch.
type Branch struct {
	ID  fsm.BranchID
	Age time.Duration
	// XID is what a Database knows it by, or 0.
	XID uint64
	// ForeignRole is the role that prepared it, if that keeps the cluster from finishing it.
	ForeignRole string
	// HasVerdict means that it durably has its outcome, and ends with no further Finish.
	HasVerdict bool
}

// BranchesOf converts a listing from the form in which nodes send it.
func BranchesOf(listing []*wire.PreparedBranch) []Branch {
	branches := make([]Branch, len(listing))
	for i, b := range listing {
		branches[i] = Branch{ID: fsm.BranchIDOf(b.GetId()), Age: time.Duration(b.GetAge()), XID: b.GetXid(), ForeignRole: b.GetForeignRole()}
	}
	return branches
}

// Part is one participant's share of a request.
type Part interface {
	Participant() Participant
	// Prepare makes a branch of the part. Without a clear yes in time, the vote
	// is a refusal, which is always safe.
	Prepare(context.Context, PrepareOptions) Vote
}

// PrepareOptions name the branch that a part becomes, and say how it waits for locks.
type PrepareOptions struct {
	Branch fsm.BranchID
	// Age is the cluster time at which the request was first tried: the lower, the older.
	Age time.Duration
	// Patience is how long the branch may wait for an older transaction. It is
	// zero while other locks may be held, so that waits form no circle.
	Patience time.Duration
	// Only means that the attempt cannot be made again. A part whose slots have moved then follows them.
	Only bool
}

// Vote is a branch's answer.
type Vote struct {
	// Refusal is nil for yes.
	Refusal *wire.Refusal
	// ReadOnly means that it wrote nothing. It keeps its locks all the same.
	ReadOnly bool
	// Proposal is the least timestamp at which it can commit, or 0.
	Proposal uint64
	// Instead, unless it is nil, is the branches that a part has made in place of the one that it was asked for.
	Instead []*wire.BranchVote
}

// Logged is the vote as a deciding group's log has it.
func (v Vote) Logged(participant string, number uint64) *wire.BranchVote {
	vote := &wire.BranchVote{Participant: participant, Number: number, Proposal: v.Proposal, Value: wire.BranchVote_PREPARED}
	if v.Refusal != nil {
		vote.Value = wire.BranchVote_REFUSED
	} else if v.ReadOnly {
		vote.Value = wire.BranchVote_READ_ONLY
	}
	return vote
}
