package coordinator

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// Primary returns the logged server of a resource that is or was bound, or nil.
func (rs *resources) Primary(resource string) *wire.Primary {
	if r := rs.byName[resource]; r != nil {
		return r.primary
	}
	return nil
}

// failOver starts a resource's next epoch. No node finishes a branch on the new server
// before this entry, so one that its listing lacks was finished by its owner, or lost.
func (rs *resources) failOver(change *wire.Failover) {
	r := rs.byName[change.GetResource()]
	if r == nil || change.GetEpoch() != r.primary.GetEpoch() || change.GetIdentity() != rs.bindings[change.GetResource()].GetIdentity() {
		return
	}
	listed := map[fsm.BranchID]bool{}
	for _, id := range change.GetPrepared() {
		listed[fsm.BranchIDOf(id)] = true
	}
	restart := change.GetRestart() && !rs.predates(change)
	forked := r.primary.GetServer() != "" && !restart
	old := r.primary
	r.beginEpoch(change.GetServer())
	if r.primary.Since = change.GetNow(); restart {
		// The next server may be an older copy, and come before the next heartbeat.
		r.primary.Heartbeat, r.primary.Since = old.GetHeartbeat(), old.GetSince()
	} else if now := change.GetNow(); forked && now != nil {
		// A branch may be prepared here before this first listing. A former primary that
		// comes back shares only the log up to the fork, and may have used that branch's xid.
		r.primary.Since = &wire.Landmark{Heartbeat: min(now.GetHeartbeat(), change.GetFork()), UnixMicros: now.GetUnixMicros()}
	}
	r.reopenAudits(change, listed, forked)
	for id, attempt := range rs.attempts.open.Copy().All() {
		attempt = editable(attempt)
		if carryOver(attempt, change, listed) {
			rs.attempts.open.Set(id, attempt)
		} else if forked {
			rs.attempts.conclude(withoutXids(attempt), nil, &wire.Refusal{Cause: api.Cause_unavailable, Reason: fmt.Sprintf(
				"%s has failed over to a server that lacks the transaction's branch", change.GetResource())})
		}
	}
}

// UpperBound begins a position that a listing gave, which may lie behind the branch's prepare.
const UpperBound = "<="

// ParsePosition reads a position that is a place in the database's log, as heartbeats and forks are.
func ParsePosition(text string) (place uint64, bound, ok bool) {
	digits, bound := strings.CutPrefix(text, UpperBound)
	place, err := strconv.ParseUint(digits, 10, 64)
	return place, bound, err == nil
}

// predates reports whether a server has recovered from a log that ends before a vote did: it is an older copy.
// Heartbeats show that too, but none may have been logged since the vote, whose xid the copy gives out again.
func (rs *resources) predates(change *wire.Failover) bool {
	beyond := func(position string) bool {
		place, _, ok := ParsePosition(position)
		return ok && change.GetRecovered() != 0 && place >= change.GetRecovered()
	}
	for audit := range values(rs.byName[change.GetResource()].due) {
		if audit.GetCommit() && !audit.GetForked() && beyond(audit.GetPosition()) {
			return true
		}
	}
	for attempt := range values(rs.attempts.open) {
		for _, vote := range attempt.GetVotes() {
			if vote.GetParticipant() == change.GetResource() && vote.GetValue() == wire.BranchVote_PREPARED && beyond(vote.GetPosition()) {
				return true
			}
		}
	}
	return false
}

func (r *resource) beginEpoch(server string) {
	old := r.primary
	r.primary = &wire.Primary{Resource: old.GetResource(), Server: server, Epoch: old.GetEpoch() + 1,
		Forgotten: old.GetForgotten(), Doubt: old.GetForgotten()}
}

// reopenAudits makes every commit due that the new server is not known to have.
func (r *resource) reopenAudits(change *wire.Failover, listed map[fsm.BranchID]bool, forked bool) {
	for id, audit := range r.confirmed.Copy().All() {
		if listed[id] || forked && audit.GetHeartbeat() > change.GetFork() {
			r.confirmed.Delete(id)
			r.due.Set(id, audit)
		}
	}
	for id, audit := range r.due.Copy().All() {
		audit = proto.CloneOf(audit)
		switch {
		case listed[id]:
			audit.Forked, audit.Fork, audit.Position = false, 0, cmp.Or(audit.GetPosition(), change.GetPosition())
		case forked && audit.GetForked():
			audit.Fork = min(audit.GetFork(), change.GetFork())
		case forked:
			audit.Forked, audit.Fork = true, change.GetFork()
		}
		r.due.Set(id, audit)
	}
}

// carryOver moves an open attempt's branches to the new server, and reports whether that has them all.
func carryOver(attempt *wire.Attempt, change *wire.Failover, listed map[fsm.BranchID]bool) bool {
	for _, vote := range attempt.GetVotes() {
		if vote.GetParticipant() != change.GetResource() || vote.GetValue() != wire.BranchVote_PREPARED {
			continue
		}
		if !listed[fsm.BranchID{Attempt: fsm.IDOf(attempt.GetId()), Number: vote.GetNumber()}] {
			return false
		}
		vote.Position = cmp.Or(vote.GetPosition(), change.GetPosition())
	}
	return true
}

// abandon forgets a database that has lost the name. Should it get the name back, what it still has prepared is held.
func (r *resource) abandon() {
	r.primary = proto.CloneOf(r.primary)
	for audit := range values(r.due, r.confirmed) {
		if audit.GetCommit() {
			r.primary.Forgotten = max(r.primary.GetForgotten(), audit.GetBranch().GetAttempt().GetExpires())
		}
	}
	r.beginEpoch("")
	r.due, r.confirmed = newAudits(), newAudits()
}

// adoptCommits takes over from level 1, which forgot a commit on a plain listing, and kept no count of which.
func (rs *resources) adoptCommits() {
	for _, r := range rs.byName {
		r.primary = &wire.Primary{Resource: r.primary.GetResource(), Forgotten: int64(rs.now)}
	}
	for attempt := range values(rs.attempts.decided, rs.attempts.overdue) {
		for _, vote := range attempt.GetVotes() {
			r, id := rs.byName[vote.GetParticipant()], fsm.BranchID{Attempt: fsm.IDOf(attempt.GetId()), Number: vote.GetNumber()}
			if r == nil || vote.GetValue() != wire.BranchVote_PREPARED || VerdictOn(attempt, vote.GetParticipant(), id.Number) != Commit {
				continue
			}
			if _, due := r.due.Get(id); !due {
				r.due.Set(id, &wire.Audit{Resource: vote.GetParticipant(), Branch: id.Wire(), Commit: true, Name: attempt.GetName()})
			}
		}
	}
}
