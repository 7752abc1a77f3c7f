package coordinator

import (
	"cmp"

	"github.com/tidwall/btree"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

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

// supersede aborts the open attempts under a name that is consumed. They can no
// longer commit, and would otherwise keep their locks until their time-outs.
func (a *attempts) supersede(request *wire.Request) {
	name := request.GetName()
	if request.GetSupersededBy().GetRefusal().GetCause() == api.Cause_name_reused {
		return // that is not the name's outcome
	}
	for _, id := range a.openNames.under(name) {
		attempt := editable(a.Attempt(id))
		if attempt.SupersededBy = a.requests.nameDecision(request, nil); attempt.GetSupersededBy() != nil {
			a.resources.planAudits(a.seal(attempt, superseded), name)
		}
	}
}

// latest returns an open attempt under a free name, or else the last that aborted, or nil.
func (a *attempts) latest(name string) *wire.Attempt {
	if claimant, claimed := a.claims.names[name]; claimed {
		return a.Attempt(claimant)
	}
	if open := a.openNames.under(name); len(open) > 0 {
		return a.Attempt(open[len(open)-1])
	}
	if failure := a.requests.failures.get(name).GetDecision(); failure != nil {
		return &wire.Attempt{Id: failure.GetAttempt(), State: wire.Attempt_ABORTED, Refusal: failure.GetRefusal(), Name: name}
	}
	return nil
}
