package coordinator

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// A listing does not prove that a SQL branch's end will last: a standby may still have
// it prepared. So each committed branch has an audit, which outlives its attempt's record.
//
//	due        until a listing of the primary lacks the branch, and a heartbeat written after that is replicated
//	confirmed  for a window more, in which a fail-over can make it due again
//	forgotten  but for the newest such id, which bounds those that can come back

const (
	// maxDue keeps the entry that reports on them small.
	maxDue              = 8192
	maxListedHeuristics = 10000
	// auditBytes is what a typical record counts toward the quota.
	auditBytes = 320
)

type audits = fsm.Memory[fsm.BranchID, *wire.Audit]

func newAudits() audits { return fsm.NewMemory[fsm.BranchID, *wire.Audit]() }

// resource is what is known of one resource's branches after their outcomes.
type resource struct {
	primary *wire.Primary // replaced, never changed
	// A branch is in at most one of these. An aborted one is only ever due.
	due, confirmed audits
}

// resource returns the record of a name, which it makes if need be.
func (rs *resources) resource(name string) *resource {
	if rs.byName[name] == nil {
		rs.byName[name] = &resource{primary: &wire.Primary{Resource: name}, due: newAudits(), confirmed: newAudits()}
	}
	return rs.byName[name]
}

func branchOf(audit *wire.Audit) fsm.BranchID { return fsm.BranchIDOf(audit.GetBranch()) }

// planAudits notes how a decided attempt's SQL branches have to end. Aborted ones are
// logged too, because a branch is most likely finished by hand while the cluster is down.
func (rs *resources) planAudits(attempt *wire.Attempt, name string) {
	for _, vote := range attempt.GetVotes() {
		commit := attempt.GetState() == wire.Attempt_COMMITTED && vote.GetMember() && vote.GetValue() == wire.BranchVote_PREPARED
		if rs.bindings[vote.GetParticipant()] != nil && (commit || vote.GetXid() != 0) {
			audit := &wire.Audit{Resource: vote.GetParticipant(), Xid: vote.GetXid(), Position: vote.GetPosition(), Name: name,
				Branch: &wire.BranchId{Attempt: attempt.GetId(), Number: vote.GetNumber()}, Commit: commit}
			rs.byName[vote.GetParticipant()].due.Set(branchOf(audit), audit)
		}
	}
}

// withoutXids is for an attempt that aborts because a branch is not on the primary.
// An xid means nothing on another server than the one that gave it out.
func withoutXids(attempt *wire.Attempt) *wire.Attempt {
	for _, vote := range attempt.GetVotes() {
		vote.Xid = 0
	}
	return attempt
}

// Audits lists the first of a resource's branches whose end is still to be checked.
func (rs *resources) Audits(resource string) map[fsm.BranchID]*wire.Audit {
	due := map[fsm.BranchID]*wire.Audit{}
	if r := rs.byName[resource]; r != nil {
		for _, audit := range first(maxDue, values(r.due)) {
			due[branchOf(audit)] = audit
		}
	}
	return due
}

func (rs *resources) audited(report *wire.Audited) {
	r := rs.byName[report.GetResource()]
	if r == nil || report.GetEpoch() != r.primary.GetEpoch() {
		return // it may be of a server that has been replaced since
	}
	for _, found := range report.GetHeuristics() {
		// A later fail-over knows less of it.
		if _, reported := rs.heuristics.Get(keyOf(found)); !reported {
			rs.heuristics.Set(keyOf(found), found)
		}
		// The outcome stays on record, without what would have it reported again.
		if _, due := r.due.Get(branchOf(found)); due {
			r.due.Set(branchOf(found), &wire.Audit{Resource: found.GetResource(), Branch: found.GetBranch(), Commit: found.GetCommit(), Name: found.GetName()})
		}
	}
	for _, ended := range report.GetAgreed() {
		switch audit, due := r.due.Get(branchOf(ended)); {
		case !due:
		case !audit.GetCommit():
			r.due.Delete(branchOf(audit))
		case report.GetHeartbeat() != 0:
			audit = proto.CloneOf(audit)
			audit.Forked, audit.Fork, audit.Heartbeat, audit.Confirmed = false, 0, report.GetHeartbeat(), int64(rs.now)
			r.due.Delete(branchOf(audit))
			r.confirmed.Set(branchOf(audit), audit)
		}
	}
	// Only a heartbeat moves the window. So however long a database is down, the commits before that are still here.
	if report.GetHeartbeat() != 0 {
		r.primary = proto.CloneOf(r.primary)
		r.primary.Heartbeat = max(r.primary.GetHeartbeat(), report.GetHeartbeat())
		for report.GetWindow() > 0 && rs.Forgettable(report.GetResource(), time.Duration(report.GetWindow())) {
			oldest, _ := r.confirmed.First()
			r.confirmed.Delete(branchOf(oldest))
			r.primary.Forgotten = max(r.primary.GetForgotten(), oldest.GetBranch().GetAttempt().GetExpires())
		}
	}
}

// Forgettable reports whether a resource's oldest commit has been confirmed and expired for a whole window.
func (rs *resources) Forgettable(resource string, window time.Duration) bool {
	r := rs.byName[resource]
	if r == nil {
		return false
	}
	oldest, found := r.confirmed.First()
	return found && max(oldest.GetConfirmed(), oldest.GetBranch().GetAttempt().GetExpires()) <= int64(rs.now-window)
}

// Confirmed reports whether a branch is on record as committed, finished and replicated.
func (rs *resources) Confirmed(resource string, branch fsm.BranchID) bool {
	r := rs.byName[resource]
	if r == nil {
		return false
	}
	_, found := r.confirmed.Get(branch)
	return found
}

// verdict is for a branch whose attempt has no record.
func (r *resource) verdict(branch fsm.BranchID) Verdict {
	audit, known := r.due.Get(branch)
	if !known {
		audit, known = r.confirmed.Get(branch)
	}
	switch {
	case audit.GetCommit():
		return Commit
	case !known && InDoubt(r.primary, branch.Attempt):
		return Hold
	default:
		return RollBack
	}
}

// InDoubt reports whether a commit with this id could have been forgotten before the last change of server.
func InDoubt(primary *wire.Primary, attempt fsm.ID) bool {
	return attempt.Expired(time.Duration(primary.GetDoubt()))
}

// Held reports whether a branch that is listed on a primary has the verdict Hold, given what
// Lookup says of its attempt. That another branch has committed does not make this one a member.
func Held(attempt *wire.Attempt, primary *wire.Primary, branch fsm.BranchID) bool {
	recalled := attempt.GetState() == wire.Attempt_COMMITTED && attempt.GetSequence() == 0
	unknown := attempt.GetState() == wire.Attempt_FORGOTTEN || recalled && findVote(attempt, primary.GetResource(), branch.Number) == nil
	return unknown && InDoubt(primary, branch.Attempt)
}

// recall is Attempt for those who ask. It also knows the commits of which only
// audits are left. Such a record has no sequence, and only those audits' branches.
func (rs *resources) recall(id fsm.ID) *wire.Attempt {
	attempt := rs.attempts.Attempt(id)
	if attempt.GetState() != wire.Attempt_FORGOTTEN {
		return attempt
	}
	for _, name := range slices.Sorted(maps.Keys(rs.byName)) {
		r := rs.byName[name]
		for _, place := range [...]audits{r.due, r.confirmed} {
			for branch, audit := range place.From(fsm.BranchID{Attempt: id}) {
				if branch.Attempt != id {
					break
				}
				if audit.GetCommit() {
					attempt.State, attempt.Name = wire.Attempt_COMMITTED, audit.GetName()
					attempt.Votes = append(attempt.Votes, &wire.BranchVote{Participant: name, Number: branch.Number, Member: true})
				}
			}
		}
	}
	return attempt
}

type auditKey struct {
	fsm.BranchID
	resource string
}

func keyOf(audit *wire.Audit) auditKey { return auditKey{branchOf(audit), audit.GetResource()} }

func (k auditKey) Compare(other auditKey) int {
	return cmp.Or(k.BranchID.Compare(other.BranchID), cmp.Compare(k.resource, other.resource))
}

func (rs *resources) dismiss(attempt fsm.ID) (objection string) {
	objection = "no heuristic outcome is on record for that transaction"
	for key := range rs.heuristics.Copy().From(auditKey{BranchID: fsm.BranchID{Attempt: attempt}}) {
		if key.Attempt != attempt {
			break
		}
		rs.heuristics.Delete(key)
		objection = ""
	}
	return objection
}

func first[T any](limit int, all iter.Seq[T]) (some []T) {
	for each := range all {
		if len(some) == limit {
			break
		}
		some = append(some, each)
	}
	return some
}
