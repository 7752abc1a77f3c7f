package coordinator

import (
	"cmp"

	"github.com/tidwall/btree"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// failureShare is the part of the quota, as its inverse, past which the oldest failures are dropped.
// They only explain, so a storm of them must not crowd out work.
const failureShare = 16

// openNames indexes the open attempts that have a name.
type openNames struct{ *btree.BTreeG[openName] }

type openName struct {
	name string
	id   *wire.Id
}

func newOpenNames() openNames {
	return openNames{btree.NewBTreeGOptions(func(a, b openName) bool {
		return cmp.Or(cmp.Compare(a.name, b.name), fsm.IDOf(a.id).Compare(fsm.IDOf(b.id))) < 0
	}, btree.Options{NoLocks: true})}
}

func (o openNames) add(attempt *wire.Attempt) {
	if attempt.GetName() != "" {
		o.Set(openName{attempt.GetName(), attempt.GetId()})
	}
}

func (o openNames) remove(attempt *wire.Attempt) {
	if attempt.GetName() != "" {
		o.Delete(openName{attempt.GetName(), attempt.GetId()})
	}
}

// under lists a name's open attempts. Their ids have not expired, so each sorts behind the zero id.
func (o openNames) under(name string) (ids []fsm.ID) {
	o.Ascend(openName{name: name}, func(each openName) bool {
		if each.name == name {
			ids = append(ids, fsm.IDOf(each.id))
		}
		return each.name == name
	})
	return ids
}

// supersede aborts the open attempts under a name that is used up. They can no
// longer commit, and would otherwise keep their locks until their time-outs.
func (s *State) supersede(name string) {
	used := s.names.get(name)
	if used == nil {
		return
	}
	for _, id := range s.openNames.under(name) {
		attempt := editable(s.Attempt(id))
		attempt.SupersededBy = used.GetDecision()
		s.planAudits(s.seal(attempt, superseded), name)
	}
}

// noteFailure remembers why an attempt aborted and left its name free. The attempt's own record is soon gone.
func (s *State) noteFailure(name string, attempt *wire.Attempt) {
	if name == "" || attempt.GetSupersededBy() != nil || s.names.get(name) != nil {
		return
	}
	s.failures.remove(name)
	s.failures.add(&wire.NameRecord{Name: name, Expires: int64(s.now) + s.charter.GetPlan().GetNameRetention(),
		Decision: &wire.Decision{Attempt: attempt.GetId(), Refusal: attempt.GetRefusal()}})
	for s.failures.bytes > s.charter.GetPlan().GetQuota()/failureShare {
		oldest, _ := s.failures.byExpiry.First()
		s.failures.remove(oldest.GetName())
	}
}

func failureBytes(record *wire.NameRecord) int {
	return nameBytes(record) + len(record.GetDecision().GetRefusal().GetReason())
}

// latest returns an open attempt under a free name, or else the last that aborted, or nil.
func (s *State) latest(name string) *wire.Attempt {
	if open := s.openNames.under(name); len(open) > 0 {
		return s.Attempt(open[len(open)-1])
	}
	if failure := s.failures.get(name).GetDecision(); failure != nil {
		return &wire.Attempt{Id: failure.GetAttempt(), State: wire.Attempt_ABORTED, Refusal: failure.GetRefusal(), Name: name}
	}
	return nil
}
