package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/wire"
)

// staged is an attempt whose set of branches is logged, and whose outcome is not.
type staged struct {
	request *wire.Request
	members []branch
	// whole means that every member has prepared, so it has committed unless its own driver gives it up.
	whole bool
	// told means that a node has answered "committed" for it.
	told bool
}

func (a *audit) stagedIDs() []fsm.ID { return slices.SortedFunc(maps.Keys(a.staged), fsm.ID.Compare) }

// stage takes the record that a Stage has left.
func (a *audit) stage(group string, attempt *wire.Attempt) error {
	id, request := fsm.IDOf(attempt.GetId()), attempt.GetStaged()
	name := branch{group, fsm.BranchID{Attempt: id}}
	if request == nil || a.staged[id] != nil || a.prepared[name] {
		return nil
	}
	err := a.places.check(group, layout.RequestPlace(fsm.IDOf(request.GetId()), request.GetName()))
	if group != layout.Decider(id.Coordinator) {
		a.counts[NameBranch]++
		return cmp.Or(err, a.prepare(name))
	}
	a.staged[id] = &staged{request: request}
	for _, vote := range attempt.GetVotes() {
		a.staged[id].members = append(a.staged[id].members, branch{vote.GetParticipant(), fsm.BranchID{Attempt: id}})
	}
	return cmp.Or(err, a.countVotes(id))
}

// countVotes finds the commit point of a staged attempt, which is in no one log.
func (a *audit) countVotes(id fsm.ID) error {
	s := a.staged[id]
	if s == nil || s.whole || slices.ContainsFunc(s.members, func(b branch) bool { return !a.prepared[b] }) {
		return nil
	}
	s.whole = true
	return a.consume(id, s.request)
}

// endStaged judges the staged attempts that a command has ended, whether its result shows them or not.
func (a *audit) endStaged(group string, command *wire.Command) (err error) {
	for _, id := range a.stagedIDs() {
		s, attempt := a.staged[id], a.decider(id).Attempt(id)
		if group != layout.Decider(id.Coordinator) || attempt.GetState() == wire.Attempt_OPEN {
			continue
		}
		delete(a.staged, id)
		vote := command.GetVote()
		switch byDriver := fsm.IDOf(vote.GetAttempt()) == id && vote.GetRequest().GetId() != nil; {
		case attempt.GetState() == wire.Attempt_COMMITTED:
			err = cmp.Or(err, a.commit(attempt, s.request))
		case s.told:
			err = cmp.Or(err, fmt.Errorf("honest: attempt %v aborts, and a client has been told of its commit", id))
		case byDriver:
			if s.whole {
				a.counts[GivenUpWhole]++
				maps.DeleteFunc(a.consumed, func(_ string, by fsm.ID) bool { return by == id })
			}
		case s.whole:
			err = cmp.Or(err, fmt.Errorf("atomic: attempt %v has its set and every vote logged, and another than its driver aborts it", id))
		case !slices.ContainsFunc(s.members, a.fenced):
			err = cmp.Or(err, fmt.Errorf("atomic: the staged attempt %v aborts while every member may yet prepare", id))
		default:
			a.counts[AbortedByFence]++
		}
	}
	return err
}

func (a *audit) fenced(b branch) bool {
	return a.finished[b] || slices.Contains(layout.Removed(a.layout()), b.participant)
}

// fence takes a shard's word that a branch has not prepared, and never will.
func (a *audit) fence(b branch, evaluation *wire.Evaluation) error {
	if refused := evaluation.GetRefusal() != nil; refused == a.prepared[b] {
		return fmt.Errorf("atomic: a fence of %v gives {%v}, and it is prepared: %t", b, evaluation, a.prepared[b])
	} else if refused {
		a.finished[b] = true
	} else {
		a.counts[PreparedAtFence]++
	}
	return nil
}

// answered judges what a node says of a request as it says it, since the client may never hear.
func (a *audit) answered(request *api.ExecuteRequest, answer *api.Answer) error {
	if request.GetRequestId() == nil || answer.GetOutcome() != api.Outcome_committed || answer.GetReplayed() {
		return nil
	}
	attempt, committed := a.consumed[requestKey(idOf(request.GetRequestId()))]
	if !committed {
		return fmt.Errorf("honest: {%v} gets {%v} before its commit point", request, answer)
	}
	if s := a.staged[attempt]; s != nil {
		s.told = true
		a.counts[OneRound]++
	}
	return nil
}
