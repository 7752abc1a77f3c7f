package level1

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// A resource's name is bound to one database. Otherwise recovery might look in
// another, find nothing prepared there, and forget a commit.

func (s *State) bind(binding *wire.Binding) *wire.Binding {
	if s.bindings[binding.GetResource()] == nil {
		s.bindings[binding.GetResource()] = binding
	}
	return s.bindings[binding.GetResource()]
}

// Bindings lists the resources by name.
func (s *State) Bindings() []*wire.Binding {
	return slices.SortedFunc(maps.Values(s.bindings), func(a, b *wire.Binding) int { return cmp.Compare(a.GetResource(), b.GetResource()) })
}

// stranger refuses a branch that recovery would not find.
func (s *State) stranger(votes []*wire.BranchVote) *wire.Refusal {
	for _, vote := range votes {
		if identity := vote.GetIdentity(); identity != "" && identity != s.bindings[vote.GetParticipant()].GetIdentity() {
			return &wire.Refusal{Cause: api.Cause_wrong_resource, Reason: fmt.Sprintf(
				"the branch is in the database %s, which the cluster does not know as %s", identity, vote.GetParticipant())}
		}
	}
	return nil
}

func (s *State) unbind(resource string) (objection string) {
	if s.bindings[resource] == nil {
		return fmt.Sprintf("the cluster knows no resource %q", resource)
	}
	for attempt := range values(s.open, s.decided, s.overdue) {
		for _, vote := range attempt.GetVotes() {
			if vote.GetParticipant() == resource && (Undecided(attempt) || s.owed(attempt, vote)) {
				return fmt.Sprintf("transaction %s may still be prepared in %s; a node has to reach that database first",
					fsm.IDOf(attempt.GetId()), resource)
			}
		}
	}
	// Its last sweep stays: that is how the commits so far are known to be finished.
	delete(s.bindings, resource)
	maps.DeleteFunc(s.audits, func(key auditKey, _ *wire.Audit) bool { return key.resource == resource })
	return ""
}

type audits map[auditKey]*wire.Audit

type auditKey struct {
	resource string
	branch   fsm.BranchID
}

func keyOf(audit *wire.Audit) auditKey {
	return auditKey{audit.GetResource(), fsm.BranchIDOf(audit.GetBranch())}
}

func (a audits) add(list ...*wire.Audit) {
	for _, audit := range list {
		a[keyOf(audit)] = audit
	}
}

func (a audits) sorted() []*wire.Audit {
	return slices.SortedFunc(maps.Values(a), func(x, y *wire.Audit) int {
		return cmp.Or(keyOf(x).branch.Compare(keyOf(y).branch), cmp.Compare(x.GetResource(), y.GetResource()))
	})
}

// planAudits notes how a decided attempt's SQL branches have to end. They are
// logged, because a branch is most likely finished by hand while the cluster is down.
func (s *State) planAudits(attempt *wire.Attempt, name string) {
	for _, vote := range attempt.GetVotes() {
		if vote.GetXid() != 0 && s.bindings[vote.GetParticipant()] != nil && attempt.GetRefusal().GetCause() != api.Cause_wrong_resource {
			s.audits.add(&wire.Audit{Resource: vote.GetParticipant(), Xid: vote.GetXid(), Name: name,
				Branch: &wire.BranchId{Attempt: attempt.GetId(), Number: vote.GetNumber()},
				Commit: attempt.GetState() == wire.Attempt_COMMITTED && vote.GetMember()})
		}
	}
}

// Audits lists a resource's branches whose end is still to be checked.
func (s *State) Audits(resource string) map[fsm.BranchID]*wire.Audit {
	due := map[fsm.BranchID]*wire.Audit{}
	for key, audit := range s.audits {
		if key.resource == resource {
			due[key.branch] = audit
		}
	}
	return due
}

func (s *State) audited(report *wire.Audited) {
	for _, audit := range slices.Concat(report.GetAgreed(), report.GetHeuristics()) {
		delete(s.audits, keyOf(audit))
	}
	s.heuristics.add(report.GetHeuristics()...)
}

func (s *State) dismiss(attempt fsm.ID) (objection string) {
	before := len(s.heuristics)
	maps.DeleteFunc(s.heuristics, func(key auditKey, _ *wire.Audit) bool { return key.branch.Attempt == attempt })
	if len(s.heuristics) == before {
		return "no heuristic outcome is on record for that transaction"
	}
	return ""
}
