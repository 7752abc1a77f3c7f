package sim

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/upgrade"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

// audit applies each entry at the instant at which it is chosen, and holds the
// logs against each other. It sees faults that no client happened to read.
type audit struct {
	coordinator coordinator.Machine
	machines    map[string]fsm.Machine // by group
	shards      map[string]*isolation

	prepared, finished map[branch]bool
	commits            map[fsm.ID]uint64 // the sequence of each attempt's; never forgotten
	members            map[branch]bool   // of those
	applied            map[fsm.ID]bool   // requests
	leases             leaseAudit
	// overdue counts the commits that a branch applied after their ids had expired.
	overdue int
}

type branch struct {
	participant string
	id          fsm.BranchID
}

func (b branch) String() string {
	return fmt.Sprintf("branch %d of attempt %v on %s", b.id.Number, b.id.Attempt, b.participant)
}

func newAudit(plan *wire.Plan) *audit {
	a := &audit{coordinator: upgrade.NewCoordinator(), prepared: map[branch]bool{}, finished: map[branch]bool{},
		commits: map[fsm.ID]uint64{}, members: map[branch]bool{}, applied: map[fsm.ID]bool{}, shards: map[string]*isolation{},
		leases: leaseAudit{fences: map[string]uint64{}, keys: map[string]string{}}}
	a.machines = map[string]fsm.Machine{route.Coordinator: a.coordinator}
	for _, placement := range plan.GetShards() {
		a.machines[placement.GetGroup()], a.shards[placement.GetGroup()] = shard.New(), newIsolation()
	}
	return a
}

func (a *audit) apply(group string, command *wire.Command) (*wire.Result, error) {
	result, err := a.machines[group].Apply(command)
	if err != nil {
		return nil, err
	}
	evaluation := result.GetEvaluation()
	switch kind := command.GetKind().(type) {
	case *wire.Command_Prepare:
		if passed(result) {
			id := fsm.BranchIDOf(kind.Prepare.GetBranch())
			err = cmp.Or(a.prepare(branch{group, id}), a.shards[group].prepare(id, kind.Prepare.GetOps()))
		}
	case *wire.Command_Finish:
		id := fsm.BranchIDOf(kind.Finish.GetBranch())
		a.shards[group].finish(id, kind.Finish.GetCommit())
		err = a.finish(branch{group, id}, kind.Finish.GetCommit())
	case *wire.Command_Execute:
		if passed(result) && evaluation.GetDecision() != nil && !evaluation.GetReplayed() {
			err = cmp.Or(a.applyRequest(kind.Execute.GetRequest()), a.shards[group].execute(kind.Execute.GetOps()))
		}
	case *wire.Command_Tick, *wire.Command_Swept:
		err = a.checkRemembered()
	case *wire.Command_Vote:
		if attempt := result.GetCoordinator().GetAttempts()[0]; attempt.GetState() == wire.Attempt_COMMITTED {
			err = a.commit(attempt, kind.Vote.GetRequest().GetId())
		}
	}
	if s := a.shards[group]; s != nil {
		for _, key := range s.changed {
			err = cmp.Or(err, checkVersions(a.machines[group].(*shard.State), key))
		}
		s.changed = nil
		err = cmp.Or(err, a.leases.apply(a.runsOf(group), command, result))
	}
	return result, err
}

func (a *audit) runsOf(group string) *workflow.State { return a.machines[group].(*shard.State).Runs() }

func passed(result *wire.Result) bool {
	return result.GetEvaluation().GetBlocked() == nil && result.GetEvaluation().GetRefusal() == nil
}

// checkRemembered requires the coordinator to know of each commit that a shard or a service is owed.
func (a *audit) checkRemembered() error {
	var forgotten []branch
	for b := range a.prepared {
		if b.participant != resource && a.members[b] && a.coordinator.Verdict(b.participant, b.id) != coordinator.Commit {
			forgotten = append(forgotten, b)
		}
	}
	if len(forgotten) == 0 {
		return nil
	}
	first := slices.MinFunc(forgotten, func(b, other branch) int { return cmp.Compare(b.String(), other.String()) })
	return fmt.Errorf("forgetting: %v is owed a commit that the coordinator has forgotten", first)
}

func (a *audit) prepare(b branch) error {
	if a.finished[b] {
		return fmt.Errorf("stable: %v has finished, and is prepared again", b)
	}
	a.prepared[b] = true
	return nil
}

func (a *audit) finish(b branch, commit bool) error {
	a.finished[b] = true
	if !a.prepared[b] {
		return nil
	}
	delete(a.prepared, b)
	if commit && b.id.Expired(a.coordinator.Now()) {
		a.overdue++
	}
	return a.mayEnd(b, commit)
}

// mayEnd holds the end of a prepared branch against the coordinator's log.
func (a *audit) mayEnd(b branch, commit bool) error {
	switch {
	case commit && !a.members[b]:
		return fmt.Errorf("atomic: %v commits, and is no member of a commit", b)
	case !commit && a.members[b]:
		return fmt.Errorf("atomic: %v rolls back, and is a member of a commit", b)
	case !commit && coordinator.Undecided(a.coordinator.Attempt(b.id.Attempt)):
		return fmt.Errorf("atomic: %v rolls back, and the coordinator has not decided", b)
	}
	return nil
}

func (a *audit) commit(attempt *wire.Attempt, request *wire.Id) error {
	id := fsm.IDOf(attempt.GetId())
	if a.commits[id] != 0 {
		return nil
	}
	a.commits[id] = attempt.GetSequence()
	for _, vote := range attempt.GetVotes() {
		if b := (branch{vote.GetParticipant(), fsm.BranchID{Attempt: id, Number: vote.GetNumber()}}); vote.GetMember() {
			if a.members[b] = true; !a.prepared[b] {
				return fmt.Errorf("atomic: %v is not prepared at its commit point", b)
			}
		}
	}
	if request == nil {
		return nil
	}
	return a.applyRequest(request)
}

func (a *audit) applyRequest(request *wire.Id) error {
	id := fsm.IDOf(request)
	if a.applied[id] {
		return fmt.Errorf("at most once: request %v commits a second time", id)
	}
	a.applied[id] = true
	return nil
}
