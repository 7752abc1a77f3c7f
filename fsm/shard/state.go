// Package shard is the state machine of one shard: its keys, its locks, its
// prepared branches, its outbox and its workflows' runs.
//
// Invariants:
//   - A prepared branch keeps its locks, the shared ones too, until Finish. No
//     time-out or conflict frees it.
//   - A prepared branch can commit whatever else commits or rolls back first.
//   - A finished branch never prepares again, and a decided request never
//     applies again: each is remembered until its id expires, and refused after.
//   - A command that is blocked or refused changes no key and takes no lock.
//   - An event enters the outbox with its transaction's writes, and only then. So does a change to a run.
//   - It evaluates nothing in a slot that it does not own, and prepares or writes nothing in one that is frozen.
//   - The clock is at or above the timestamp of every commit and every snapshot that the shard has served,
//     and a branch proposes one above it. So only a branch that is prepared already can commit at or below it.
package shard

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/handover"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

// State is one replica of a shard. Its readers may run together, but not beside
// Apply, Snapshot or Restore.
type State struct {
	now      time.Duration // the greatest cluster time seen
	clock    uint64        // 0 at level 1
	limits   *wire.Limits
	level    uint32    // as stored; the levels differ only in the quota, and in where the rows are
	raised   fsm.Store // has the rows from level 2 on; until then they are in memory, and in the release's snapshots
	data     store
	outbox   outbox
	runs     *workflow.State
	branches map[fsm.BranchID]*branch
	locks    lockTable // derived from branches
	reserved int64     // derived: the bytes that branches have staged
	finished fsm.Memory[fsm.BranchID, struct{}]
	requests fsm.Requests
	slots    *handover.Slots
}

// branch is a prepared branch. It never changes.
type branch struct {
	id  fsm.BranchID
	age time.Duration
	// proposal is the least timestamp that its commit can have. It is 0 for a branch from level 1.
	proposal uint64
	locks    Footprint
	writes   []*wire.Item // to the keys that it locks exclusively, sorted
	events   []*api.Event
	runs     []*wire.RunChange
}

// New returns a shard in memory that waits for its cluster configuration.
func New() *State { return On(fsm.NewMemoryStore()) }

// On is New with a store of the caller's.
func On(store fsm.Store) *State {
	s := &State{}
	s.reset(store)
	return s
}

func (s *State) reset(store fsm.Store) {
	rows, locks, slots := fsm.NewMemoryStore(), newLockTable(), &handover.Slots{Cargo: cargo{s}}
	*s = State{
		runs: workflow.On(store, func(name string) bool {
			return len(locks.keys[workflow.RunLock(name)]) > 0 || slots.Frozen() != nil && RunPlace(name).In(slots.Frozen())
		}),
		raised:   store,
		data:     newStore(rows, locks, slots),
		outbox:   outbox{rows: rows},
		branches: map[fsm.BranchID]*branch{},
		locks:    locks,
		finished: fsm.NewMemory[fsm.BranchID, struct{}](),
		requests: fsm.NewRequests(),
		slots:    slots,
	}
	s.runs.Foreign = func(name string) bool { return slots.Holding != nil && !slots.Owns(RunPlace(name)) }
}

// hear takes a cluster time that the coordinator has reached.
func (s *State) hear(now time.Duration) {
	if now > s.now {
		s.now = now
		s.finished.Expire(now, nil)
		s.requests.Expire(now)
	}
}

// Apply runs one command from the log.
func (s *State) Apply(command *wire.Command) (*wire.Result, error) {
	s.hear(time.Duration(command.GetNow()))
	if s.Level() > fsm.Level1 {
		s.clock = max(s.clock, uint64(s.now), command.GetClock())
	}
	switch kind := command.GetKind().(type) {
	case *wire.Command_Bootstrap:
		err := s.raise(kind.Bootstrap.GetPlan().GetFeatures())
		s.limits = &wire.Limits{Quota: kind.Bootstrap.GetPlan().GetQuota()}
		s.parkRuns()
		s.slots.Bootstrap(command)
		return &wire.Result{}, err
	case *wire.Command_Limit:
		if kind.Limit.GetVersion() >= s.limits.GetVersion() {
			s.data.history.horizon = s.horizon(s.now) // what is too old stays so
			s.limits = kind.Limit
		}
		return &wire.Result{}, nil
	case *wire.Command_Raise:
		return &wire.Result{}, s.raise(kind.Raise.GetLevel())
	case *wire.Command_Prepare:
		if err := checkKinds(kind.Prepare.GetOps()); err != nil {
			return nil, err
		}
		return &wire.Result{Evaluation: s.prepare(kind.Prepare)}, nil
	case *wire.Command_Execute:
		if err := checkKinds(kind.Execute.GetOps()); err != nil {
			return nil, err
		}
		evaluation := s.execute(kind.Execute)
		return &wire.Result{Evaluation: evaluation, Run: s.claimed(kind.Execute, evaluation)}, nil
	case *wire.Command_Finish:
		s.finish(kind.Finish)
		return &wire.Result{}, nil
	case *wire.Command_Fence:
		return &wire.Result{Evaluation: s.fence(fsm.BranchIDOf(kind.Fence))}, nil
	case *wire.Command_Move:
		return s.slots.Apply(kind.Move)
	case *wire.Command_Advance:
		return &wire.Result{Evaluation: s.advance(kind.Advance)}, nil
	case *wire.Command_Delivered:
		s.outbox.drop(kind.Delivered.GetSequences())
		return &wire.Result{}, nil
	case *wire.Command_RunClaim:
		return &wire.Result{Run: &wire.RunAnswer{Claimed: s.runs.Claim(kind.RunClaim)}}, nil
	case *wire.Command_RunTick:
		return &wire.Result{Run: &wire.RunAnswer{More: s.runs.Tick(kind.RunTick, s.env())}}, nil
	case *wire.Command_RunRecords:
		return &wire.Result{Run: &wire.RunAnswer{Unlogged: s.runs.Record(kind.RunRecords, s.now)}}, nil
	case *wire.Command_RunSaga:
		answer, err := s.runs.ApplySaga(kind.RunSaga, s.env())
		return &wire.Result{Saga: answer}, err
	default:
		return nil, fmt.Errorf("a shard's command %T is %w", kind, fsm.ErrUnreadable)
	}
}

func (s *State) raise(level uint32) error {
	if s.Level() == fsm.Level1 && level > fsm.Level1 {
		for key, value := range fsm.RowsOf(s.data.rows.Snapshot()) {
			s.raised.Set(key, value)
		}
		s.data.rows, s.outbox.rows, s.data.checkable = s.raised, s.raised, maxCheckedBytes
		s.data.history.rows, s.data.history.open = s.raised, s.limits.GetQuota() == 0 // it has never run at level 1, which always has one
		s.clock = max(uint64(s.now), 1)
		s.limits = &wire.Limits{Quota: fsm.RaisedQuota(s.limits.GetQuota())}
	}
	s.level = max(s.level, fsm.StoredLevel(level))
	return fsm.CheckLevel(level)
}

// Level returns the feature level.
func (s *State) Level() uint32 { return max(s.level, fsm.Level1) }

func checkKinds(ops []*wire.Op) error {
	for _, op := range ops {
		if kind := op.GetKind(); kind < wire.Op_GET || kind > wire.Op_RUN {
			return fmt.Errorf("operation kind %d is %w", kind, fsm.ErrUnreadable)
		}
	}
	return nil
}

func (s *State) prepare(command *wire.Prepare) *wire.Evaluation {
	id := fsm.BranchIDOf(command.GetBranch())
	if b := s.branches[id]; b != nil {
		// Its locks have kept what it read as it was.
		result := s.data.reread(command.GetOps()).evaluation()
		result.Timestamp = b.proposal
		return result
	}
	if _, over := s.finished.Get(id); over || id.Expired(s.now) {
		return &wire.Evaluation{Refusal: endedUnprepared}
	}
	if s.Misses(command.GetOps()) || s.Freezes(command.GetOps()) {
		return &wire.Evaluation{Moved: true}
	}
	locks := FootprintOf(command.GetOps())
	if blocked := s.Blocked(id.Attempt, locks); blocked != nil {
		return &wire.Evaluation{Blocked: blocked}
	}
	trial := s.try(command.GetOps())
	s.checkQuota(trial)
	result := trial.evaluation()
	if trial.refusal == nil {
		staged := slices.DeleteFunc(trial.sortedWrites(), func(write *wire.Item) bool {
			return locks.on(write.GetKey()).mode == modeAdd
		})
		result.Timestamp = s.tick()
		s.stage(&branch{id, time.Duration(command.GetAge()), result.GetTimestamp(), locks, staged, trial.events, trial.runChanges()})
	}
	return result
}

var endedUnprepared = &wire.Refusal{Cause: api.Cause_abandoned, Reason: "the attempt ended before it was prepared"}

// fence chooses a branch's vote for good: yes if it is prepared, and otherwise a refusal that no late Prepare can overturn.
func (s *State) fence(id fsm.BranchID) *wire.Evaluation {
	if b := s.branches[id]; b != nil {
		return &wire.Evaluation{Timestamp: b.proposal}
	}
	s.finish(&wire.Finish{Branch: id.Wire()})
	return &wire.Evaluation{Refusal: endedUnprepared}
}

// tick returns a timestamp above all that the shard knows of, or 0 at level 1.
func (s *State) tick() uint64 {
	if s.Level() > fsm.Level1 {
		s.clock++
	}
	return s.clock
}

func (s *State) finish(command *wire.Finish) {
	id := fsm.BranchIDOf(command.GetBranch())
	if !id.Expired(s.now) {
		s.finished.Set(id, struct{}{})
	}
	b := s.branches[id]
	if b == nil {
		return
	}
	if s.unstage(b); !command.GetCommit() {
		s.data.settleBehind(b.locks)
		return
	}
	at := command.GetTimestamp()
	if at == 0 || s.Level() == fsm.Level1 {
		at = s.tick() // the shard serves no snapshot yet
	}
	// Also for a branch that has only read: whoever overwrites that comes after it.
	s.clock = max(s.clock, at)
	s.data.commit(append(s.data.sums(b.locks), b.writes...), at)
	s.outbox.commit(b.events, s.now)
	s.commitRuns(b)
}

func (s *State) execute(command *wire.Execute) *wire.Evaluation {
	request := fsm.IDOf(command.GetRequest())
	if decision := s.requests.Decision(request); decision != nil {
		return &wire.Evaluation{Decision: decision, Replayed: true}
	}
	if request.Expired(s.now) {
		return &wire.Evaluation{}
	}
	if !s.decidesAlone(command.GetOps()) {
		return &wire.Evaluation{Moved: true}
	}
	result, at := &wire.Evaluation{Refusal: command.GetGiveUp()}, uint64(0)
	if result.GetRefusal() == nil {
		if blocked := s.Blocked(fsm.ID{}, FootprintOf(command.GetOps())); blocked != nil {
			return &wire.Evaluation{Blocked: blocked}
		}
		trial := s.try(command.GetOps())
		if !command.GetPastQuota() {
			s.checkQuota(trial)
		}
		if result = trial.evaluation(); trial.refusal == nil {
			at = s.tick()
			s.data.commit(trial.sortedWrites(), at)
			s.outbox.commit(trial.events, s.now)
			for _, change := range trial.runChanges() {
				s.runs.Commit(change, "", s.now)
			}
		}
	}
	result.Decision = &wire.Decision{Refusal: result.GetRefusal(), Timestamp: at}
	var place fsm.Place
	if ops := command.GetOps(); len(ops) > 0 && s.Level() > fsm.Level1 {
		place = PlaceOf(ops[0])
	}
	s.requests.RecordAt(place, request, result.GetDecision())
	return result
}

// Read evaluates operations that write nothing. A write lock blocks it, because
// that write may already be acknowledged.
func (s *State) Read(read *wire.Read) *wire.Evaluation {
	if s.Misses(read.GetOps()) {
		return &wire.Evaluation{Moved: true}
	}
	if blocked := s.Blocked(fsm.ID{}, FootprintOf(read.GetOps())); blocked != nil {
		return &wire.Evaluation{Blocked: blocked}
	}
	if read.GetUnlessVersion() == s.data.version {
		return &wire.Evaluation{Version: s.data.version}
	}
	result := s.data.evaluate(read.GetOps()).evaluation()
	if read.GetOmitItems() {
		result.Found = nil
	}
	return result
}

func (s *State) stage(b *branch) {
	s.branches[b.id] = b
	s.locks.take(b)
	s.reserved += b.bytes()
}

func (s *State) unstage(b *branch) {
	delete(s.branches, b.id)
	s.locks.release(b)
	s.reserved -= b.bytes()
}

// Survey lists the prepared branches and tells how full the shard is.
func (s *State) Survey() *wire.Survey {
	survey := s.Fullness()
	for _, b := range s.sortedBranches() {
		survey.Prepared = append(survey.Prepared, &wire.PreparedBranch{Id: b.id.Wire(), Age: int64(b.age)})
	}
	return survey
}

func (s *State) sortedBranches() []*branch {
	return slices.SortedFunc(maps.Values(s.branches), func(a, b *branch) int { return a.id.Compare(b.id) })
}
