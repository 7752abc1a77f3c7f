// Package sagas is the part of the coordinator's state machine that holds sagas.
// It decides every move; a runner only makes the tries that are due, and reports on them.
//
// A turn is a fencing number: a saga gets a new one whenever what it waits for changes.
//
// Invariants:
//   - A saga ends as T1…Tn, or as T1…Tj Cj…C1. It never ends past its pivot but completed.
//   - A try is due in the log before it is made, and only a report in its turn counts.
//   - An action that may have taken effect is compensated, and a compensation
//     is never given up.
//   - A refusal ends an action that cannot be undone only if no other try of it may take effect.
//   - A saga outlasts every start that it answered, so none that is sent again runs it twice.
//   - A saga that waits is in the index of alarms at most, so a tick does not look at it.
package sagas

import (
	"bytes"
	"cmp"
	"fmt"
	"time"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/retry"
	"github.com/decree/decree/internal/wire"
)

const (
	// alarmsPerTick keeps a crowd of sagas that wake together from stalling the log.
	alarmsPerTick = 8192
	// recordBytes is a record and its place in three trees.
	recordBytes = 192
	// liveBytes and liveStepBytes are what decoded messages take beyond their definition and their texts.
	liveBytes     = 640
	liveStepBytes = 384
	// smallBytes of a result count from the saga's start, so that there is always room for them.
	smallBytes = 256
	// textBytes is what a decoded header or label takes beyond its characters.
	textBytes = 32
)

// Env is the time and the room that the coordinator gives the sagas with each command.
type Env struct {
	Now time.Duration
	// Retention is how long an ended saga is kept, unless it says otherwise.
	Retention time.Duration
	// Room is by how many bytes the sagas may grow, and may be negative. Spare lies beyond it, for the results of
	// sagas that are under way. New work takes whatever room there is, and would otherwise starve them.
	Room, Spare int64
}

// roomForSignal is for data that its sender can keep, and send again.
func (e Env) roomForSignal(value string) bool {
	return len(value) <= smallBytes || int64(len(value)) <= e.Room
}

// RoomForResult reports whether a step's result can be kept.
func (e Env) RoomForResult(result string) bool {
	return len(result) <= smallBytes || int64(len(result)) <= e.Room+e.Spare
}

func noRoom(what, value string) string {
	return fmt.Sprintf("the coordinator is too full for %s of %d bytes; it has room again as ended sagas and names expire", what, len(value))
}

// State is all sagas. Its readers may run together, but not beside a change or Snapshot.
type State struct {
	turns    uint64
	runnerID uint64
	bytes    int64

	byName *btree.Map[string, *record]
	byTurn *btree.Map[uint64, *record]
	alarms *btree.BTreeG[*record]
	// stuck finds the few that operators look for among the many that have ended.
	stuck  *btree.Map[string, *record]
	counts [len(states)]uint64

	archive archive // has the sagas that ended a while ago, which are in none of the above
}

// record is one saga. It is replaced, never changed.
type record struct {
	name    string
	state   state
	turn    uint64
	alarm   time.Duration // 0 for none
	expires int64         // 0 until it has ended
	bytes   int64
	// A saga with nothing left to do is packed, since there are many of those to keep.
	live       *wire.Saga
	startBytes int
	packed     []byte
}

// New returns a state with no sagas.
func New(rows fsm.Store) *State {
	earlier := func(a, b *record) bool { return a.alarm < b.alarm || a.alarm == b.alarm && a.turn < b.turn }
	return &State{archive: archive{rows: rows}, byName: btree.NewMap[string, *record](0), byTurn: btree.NewMap[uint64, *record](0),
		stuck: btree.NewMap[string, *record](0), alarms: btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})}
}

// Check refuses a command with a value that this build does not know.
func Check(command *wire.SagaCommand) error {
	if start := command.GetStart(); start != nil && len(start.GetPlan().GetSteps()) == 0 {
		return fmt.Errorf("a saga with no steps is %w", fsm.ErrUnreadable)
	}
	if outcome := command.GetReport().GetOutcome(); outcome < wire.SagaReport_FAILED || outcome > wire.SagaReport_WORKING {
		return fmt.Errorf("a try's outcome %d is %w", outcome, fsm.ErrUnreadable)
	}
	return nil
}

// Apply runs a command. The answer is nil if there is nothing to tell.
func (s *State) Apply(command *wire.SagaCommand, env Env) (*wire.SagaAnswer, error) {
	if err := Check(command); err != nil {
		return nil, err
	}
	switch kind := command.GetKind().(type) {
	case *wire.SagaCommand_Start:
		return s.start(kind.Start, env), nil
	case *wire.SagaCommand_Report:
		s.Report(kind.Report, env)
	case *wire.SagaCommand_Steer:
		return s.steer(kind.Steer, env)
	case *wire.SagaCommand_LeaderTerm:
		s.runnerID = kind.LeaderTerm
	default:
		return nil, fmt.Errorf("the saga command %T is %w", kind, fsm.ErrUnreadable)
	}
	return nil, nil
}

func (s *State) start(start *wire.SagaStart, env Env) *wire.SagaAnswer {
	if earlier, found := s.find(start.GetName()); found {
		if !bytes.Equal(earlier.saga().GetStart().GetDigest(), start.GetDigest()) {
			return &wire.SagaAnswer{Objection: wire.SagaAnswer_NAME_REUSED,
				Reason: fmt.Sprintf("the name %q was already used with another definition", start.GetName())}
		}
		m := s.move(earlier, env)
		m.keep(start.GetExpires())
		m.save()
		return nil
	}
	if reached(start.GetExpires(), env.Now) {
		return &wire.SagaAnswer{Objection: wire.SagaAnswer_EXPIRED,
			Reason: "the start has expired; if it arrived before, the saga has run and is past its retention"}
	}
	if env.Room <= 0 {
		return Full()
	}
	m := &move{Env: env, state: s, start: start, startBytes: proto.Size(start), SagaProgress: &wire.SagaProgress{Started: int64(env.Now)}}
	m.keep(start.GetExpires())
	for range start.GetPlan().GetSteps() {
		m.Steps = append(m.Steps, &wire.SagaProgress_Step{})
	}
	m.Deadline = retry.After(m.Now, start.GetPlan().GetTimeout())
	m.advance()
	m.save()
	return nil
}

// Full is the answer to a start that has no room.
func Full() *wire.SagaAnswer {
	return &wire.SagaAnswer{Objection: wire.SagaAnswer_FULL, Reason: "the coordinator is full, by its quota or its nodes' disks; decree status says which"}
}

// Report takes the result of a try and logs the next, unless its turn is over.
func (s *State) Report(report *wire.SagaReport, env Env) {
	if r, found := s.byTurn.Get(report.GetTurn()); found && r.live.GetProgress().GetDue() {
		m := s.move(r, env)
		m.hear(report)
		m.save()
	}
}

// Tick ends the sleeps, back-offs, time-outs and retentions that are over.
func (s *State) Tick(env Env) {
	s.archive.expire(env.Now)
	for range alarmsPerTick {
		r, found := s.alarms.Min()
		switch {
		case !found || r.alarm > env.Now:
			return
		case r.live == nil || reached(r.expires, env.Now):
			s.unlink(r)
			if s.byName.Delete(r.name); !reached(r.expires, env.Now) {
				s.archive.add(r)
			}
		default:
			m := s.move(r, env)
			m.wake()
			m.save()
		}
	}
}

func reached(moment int64, now time.Duration) bool {
	return moment != 0 && time.Duration(moment) <= now
}

// Bytes is what the sagas count toward the quota.
func (s *State) Bytes() int64 { return s.bytes + s.archive.bytes }

// MemoryBytes is the part of that which is not in the store.
func (s *State) MemoryBytes() int64 { return s.bytes }

func (s *State) find(name string) (*record, bool) {
	if r, found := s.byName.Get(name); found {
		return r, true
	}
	return s.archive.get(name)
}

// put stores a saga in place of any with its name.
func (s *State) put(r *record) {
	if old, replaced := s.byName.Set(r.name, r); replaced {
		s.unlink(old)
	} else {
		s.archive.remove(r.name)
	}
	s.byTurn.Set(r.turn, r)
	if r.alarm != 0 {
		s.alarms.Set(r)
	}
	if r.state == stuck {
		s.stuck.Set(r.name, r)
	}
	s.bytes += r.bytes
	s.counts[r.state]++
}

// unlink takes a record out of all but the index of names.
func (s *State) unlink(r *record) {
	s.byTurn.Delete(r.turn)
	if r.alarm != 0 {
		s.alarms.Delete(r)
	}
	if r.state == stuck {
		s.stuck.Delete(r.name)
	}
	s.bytes -= r.bytes
	s.counts[r.state]--
}

func recordOf(saga *wire.Saga, startBytes int) *record {
	plan, p := saga.GetStart().GetPlan(), saga.GetProgress()
	r := &record{name: saga.GetStart().GetName(), state: stateOf(p), turn: p.GetTurn(), expires: p.GetExpires(), live: saga, startBytes: startBytes}
	for _, moment := range [...]int64{p.GetPauseEnds(), p.GetStepDeadline(), p.GetDeadline(), p.GetExpires()} {
		if moment != 0 {
			r.alarm = min(cmp.Or(r.alarm, time.Duration(moment)), time.Duration(moment))
		}
	}
	if Ended(p) && !owesCallback(p) {
		// One that ended at level 1 has no time to rest, and does so at once.
		r.live, r.packed, r.alarm = nil, fsm.Pack(nil, saga), max(1, min(r.alarm, time.Duration(p.GetRests())))
		r.bytes = packedBytes(r.name, r.packed)
		return r
	}
	r.bytes = int64(recordBytes + liveBytes + startBytes + len(p.GetError()) + len(p.GetReason()) + textBytes*len(plan.GetLabels()))
	for i, mark := range p.GetSteps() {
		headers := len(plan.GetSteps()[i].GetAction().GetHeaders()) + len(plan.GetSteps()[i].GetCompensation().GetHeaders())
		r.bytes += int64(liveStepBytes + max(smallBytes, len(mark.GetResult())) + len(mark.GetError()) + textBytes*headers)
	}
	return r
}

func packedBytes(name string, packed []byte) int64 {
	return int64(recordBytes + len(name) + len(packed))
}

func (r *record) saga() *wire.Saga {
	if r.live != nil {
		return r.live
	}
	var saga wire.Saga
	if err := proto.Unmarshal(r.packed, &saga); err != nil {
		panic(fmt.Sprintf("saga %q was packed here, and does not decode: %v", r.name, err))
	}
	return &saga
}
