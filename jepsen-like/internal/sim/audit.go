package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/roster"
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
	values      map[string]string // of all keys, as committed
	places      places

	prepared, finished map[branch]bool
	staged             map[fsm.ID]*staged
	commits            map[fsm.ID]uint64 // the sequence of each attempt's in its deciding group; never forgotten
	members            map[branch]bool   // of those
	consumed           map[string]fsm.ID // the requests and names that have committed, and by which attempt
	leases             leaseAudit
	counts             Counts
}

type branch struct {
	participant string
	id          fsm.BranchID
}

func (b branch) String() string {
	return fmt.Sprintf("branch %d of attempt %v on %s", b.id.Number, b.id.Attempt, b.participant)
}

func newAudit(config *wire.ClusterConfig, counts Counts) *audit {
	a := &audit{coordinator: upgrade.NewCoordinator(), shards: map[string]*isolation{}, values: map[string]string{},
		places:   places{roster.Layout(roster.Initial(config)), map[fsm.Place]string{}, map[uint64]bool{}, map[uint64]bool{}},
		prepared: map[branch]bool{}, finished: map[branch]bool{}, staged: map[fsm.ID]*staged{},
		commits: map[fsm.ID]uint64{}, members: map[branch]bool{}, consumed: map[string]fsm.ID{},
		leases: leaseAudit{fences: map[string]uint64{}, keys: map[string]string{}}, counts: counts}
	a.machines = map[string]fsm.Machine{route.Coordinator: a.coordinator}
	return a
}

func (a *audit) apply(group string, command *wire.Command) (*wire.Result, error) {
	switch {
	case a.machines[group] != nil:
	case layout.IsShard(group):
		a.machines[group], a.shards[group] = shard.New(), newIsolation(a.values)
	default:
		a.machines[group] = upgrade.NewCoordinator()
	}
	result, err := a.machines[group].Apply(command)
	switch {
	case err != nil:
		return nil, err
	case command.GetMove() != nil:
		return result, a.move(group, command.GetMove(), result.GetMove())
	case layout.IsShard(group):
		return result, a.followShard(group, command, result)
	default:
		return result, cmp.Or(a.endStaged(group, command), a.followDecider(group, command, result.GetCoordinator().GetAttempts()))
	}
}

func (a *audit) followShard(group string, command *wire.Command, result *wire.Result) (err error) {
	s, evaluation := a.shards[group], result.GetEvaluation()
	if evaluation.GetMoved() {
		a.counts[SentAway]++
	}
	switch kind := command.GetKind().(type) {
	case *wire.Command_Prepare:
		if passed(result) {
			id, ops := fsm.BranchIDOf(kind.Prepare.GetBranch()), kind.Prepare.GetOps()
			err = cmp.Or(a.places.checkOps(group, ops), a.prepare(branch{group, id}), s.prepare(id, ops), a.countVotes(id.Attempt))
		}
	case *wire.Command_Fence:
		err = a.fence(branch{group, fsm.BranchIDOf(kind.Fence)}, evaluation)
	case *wire.Command_Finish:
		id := fsm.BranchIDOf(kind.Finish.GetBranch())
		s.finish(id, kind.Finish.GetCommit())
		err = a.finish(branch{group, id}, kind.Finish.GetCommit())
	case *wire.Command_Execute:
		if ops := kind.Execute.GetOps(); passed(result) && evaluation.GetDecision() != nil && !evaluation.GetReplayed() {
			err = cmp.Or(a.places.checkOps(group, ops), a.consume(fsm.ID{}, &wire.Request{Id: kind.Execute.GetRequest()}), s.execute(ops))
		}
	}
	for _, key := range s.changed {
		err = cmp.Or(err, checkVersions(a.machines[group].(*shard.State), key))
	}
	s.changed = nil
	return cmp.Or(err, a.leases.apply(a.runsOf(group), command, result))
}

func (a *audit) followDecider(group string, command *wire.Command, attempts []*wire.Attempt) (err error) {
	switch kind := command.GetKind().(type) {
	case *wire.Command_Tick, *wire.Command_Swept:
		return a.checkRemembered()
	case *wire.Command_MemberChange:
		return a.checkLayout()
	case *wire.Command_Stage:
		return a.stage(group, attempts[0])
	case *wire.Command_Conclude:
		for _, attempt := range attempts {
			if name := (branch{group, fsm.BranchID{Attempt: fsm.IDOf(attempt.GetId())}}); a.prepared[name] {
				err = cmp.Or(err, a.finish(name, attempt.GetState() == wire.Attempt_COMMITTED))
			}
		}
	case *wire.Command_Vote:
		if attempt := attempts[0]; attempt.GetState() == wire.Attempt_COMMITTED && a.commits[fsm.IDOf(attempt.GetId())] == 0 {
			request := cmp.Or(kind.Vote.GetRequest(), &wire.Request{Name: attempt.GetName()})
			if request.GetName() != "" && !attempt.GetNameElsewhere() {
				err = a.places.check(group, layout.NamePlace(request.GetName()))
			}
			err = cmp.Or(err, a.commit(attempt, request))
		}
	}
	return err
}

// decider is the state of the group that decides an attempt.
func (a *audit) decider(attempt fsm.ID) coordinator.Machine {
	return a.machines[layout.Decider(attempt.Coordinator)].(coordinator.Machine)
}

func (a *audit) layout() *wire.Layout {
	latest, _ := a.coordinator.Roster()
	return cmp.Or(latest.GetLayout(), a.places.first)
}

func (a *audit) runsOf(group string) *workflow.State { return a.machines[group].(*shard.State).Runs() }

func passed(result *wire.Result) bool {
	return result.GetEvaluation().GetBlocked() == nil && result.GetEvaluation().GetRefusal() == nil && !result.GetEvaluation().GetMoved()
}

// checkRemembered requires the deciding groups to know of each commit that a shard, a name or a service is owed.
func (a *audit) checkRemembered() error {
	var forgotten []branch
	for b := range a.prepared {
		if b.participant != resource && a.members[b] && a.decider(b.id.Attempt).Verdict(b.participant, b.id) != coordinator.Commit {
			forgotten = append(forgotten, b)
		}
	}
	if len(forgotten) == 0 {
		return nil
	}
	first := slices.MinFunc(forgotten, func(b, other branch) int { return cmp.Compare(b.String(), other.String()) })
	return fmt.Errorf("forgetting: %v is owed a commit that its deciding group has forgotten", first)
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
		a.counts[OverdueCommit]++
	}
	return a.mayEnd(b, commit)
}

// mayEnd holds the end of a prepared branch against its deciding group's log.
func (a *audit) mayEnd(b branch, commit bool) error {
	switch {
	case commit && !a.members[b]:
		return fmt.Errorf("atomic: %v commits, and is no member of a commit", b)
	case !commit && a.members[b]:
		return fmt.Errorf("atomic: %v rolls back, and is a member of a commit", b)
	case !commit && coordinator.Undecided(a.decider(b.id.Attempt).Attempt(b.id.Attempt)):
		return fmt.Errorf("atomic: %v rolls back, and its deciding group has not decided", b)
	}
	return nil
}

func (a *audit) commit(attempt *wire.Attempt, request *wire.Request) (err error) {
	id := fsm.IDOf(attempt.GetId())
	if a.commits[id] = attempt.GetSequence(); id.Coordinator != 0 {
		a.counts[DecidedElsewhere]++
	}
	for _, vote := range attempt.GetVotes() {
		if b := (branch{vote.GetParticipant(), fsm.BranchID{Attempt: id, Number: vote.GetNumber()}}); vote.GetMember() {
			if a.members[b] = true; !a.prepared[b] {
				err = fmt.Errorf("atomic: %v is not prepared at its commit point", b)
			}
		}
	}
	return cmp.Or(err, a.consume(id, request))
}

func requestKey(id fsm.ID) string { return "request " + id.String() }

// consume requires a request and its name to commit once in all groups together. The attempt is zero for a shard that decides alone.
func (a *audit) consume(attempt fsm.ID, request *wire.Request) error {
	var keys []string
	if request.GetId() != nil {
		keys = append(keys, requestKey(fsm.IDOf(request.GetId())))
	}
	if request.GetName() != "" {
		keys = append(keys, "the name "+request.GetName())
	}
	for _, key := range keys {
		if earlier, consumed := a.consumed[key]; consumed && (earlier != attempt || attempt == fsm.ID{}) {
			return fmt.Errorf("at most once: %s commits a second time", key)
		}
		a.consumed[key] = attempt
	}
	return nil
}

// checkData requires each key's owner to have what its commits have left, unless a branch is about to change that.
func (a *audit) checkData() error {
	for _, key := range slices.Sorted(maps.Keys(a.values)) {
		op := &wire.Op{Kind: wire.Op_GET, Key: key}
		owner := a.places.owner(shard.PlaceOf(op))
		if owner == "" {
			continue
		}
		e := a.machines[owner].(*shard.State).Read(&wire.Read{Ops: []*wire.Op{op}})
		if e.GetBlocked() == nil && (e.GetMoved() || valueIn(e) != a.values[key]) {
			return fmt.Errorf("durable: %s was left as %q, and %s has {%v}", key, a.values[key], owner, e)
		}
	}
	return nil
}

func valueIn(e *wire.Evaluation) string {
	return string(append(e.GetFound()[0].GetItems(), nil)[0].GetValue())
}
