// Package workflow is the part of a shard's state machine that keeps workflows' runs.
//
// It knows nothing of their code. A run is a history to which only the worker that holds it can add, and an inbox for
// what others have to tell it. Both change through operations in transactions, so a step's record can commit with its work.
// One type is built in: a declared saga's code is package sagas, and its worker is whoever leads the shard.
//
// Invariants:
//   - A run has at most one lease. Each lease has a greater fence than all before it.
//   - Events are logged only under the present lease, and at the end of the history.
//   - An operation is checked when it is drafted, and never when it is committed. In between the shard holds the run's
//     lock, and nothing else changes the run: no claim, timer or lapsed lease.
//   - Once a cancel is accepted, nothing is logged until the history has it, and the run cannot complete.
//   - A run with a message or a cancel that its history lacks is not suspended.
//   - No worker calls the function of a run that has asked a gate, until that has granted its turn. The run keeps it until it ends.
package workflow

import (
	"maps"
	"slices"
	"time"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

// runOverhead is what a run counts toward the quota for its rows' keys and its indexes.
const runOverhead = 256

// State is one shard's runs. Its readers may run together, but not beside anything else.
type State struct {
	rows   fsm.Store
	locked func(name string) bool
	// Foreign, if set, tells whether a run's slot is another shard's. Its rows may be here all the same.
	Foreign func(name string) bool

	serial uint64 // the last one given
	bytes  int64
	types  map[string]*wire.RunTotals_Type
	leases *btree.Map[string, uint64] // derived: the fence of each run that has one
	// A store is slow to pass over deleted rows, so these say where the live ones begin. See wire.RunTotals.
	firstTimer, firstEnding int64
	trash                   uint64
	parking                 string
	unsent                  uint64
	schedules               uint32

	sagas      *wire.RunTotals_Type
	calls      *btree.Map[uint64, string] // derived: the sagas' leases, by fence, which never lapse
	firstAlarm int64
	runner     uint64

	touched feed
	recent  recent
}

// On returns a state without runs. Locked tells whether a prepared branch holds a run, or its slot is frozen.
func On(rows fsm.Store, locked func(name string) bool) *State {
	return &State{rows: rows, locked: locked, types: map[string]*wire.RunTotals_Type{}, leases: btree.NewMap[string, uint64](0),
		sagas: newTotals(api.SagaType), calls: btree.NewMap[uint64, string](0)}
}

// Bytes is what the runs count toward the quota.
func (s *State) Bytes() int64 { return s.bytes }

// Unfinished counts the runs that have not ended, other than sagas.
func (s *State) Unfinished() (count uint64) {
	for _, totals := range s.types {
		count += unfinished(totals)
	}
	return count
}

func unfinished(totals *wire.RunTotals_Type) (count uint64) {
	for state, runs := range totals.GetStates() {
		if name := api.WorkflowStates[state]; name != api.SagaCompleted && name != api.SagaCompensated {
			count += runs
		}
	}
	return count
}

// run returns nil if there is none. It is shared: change only a copyOf it.
func (s *State) run(name string) *wire.Run { return s.load(name).run }

func (s *State) foreign(name string) bool { return s.Foreign != nil && s.Foreign(name) }

func (s *State) load(name string) stored {
	if s.foreign(name) {
		return stored{}
	}
	if found, ok := s.recent.get(name); ok {
		return found
	}
	row := s.rows.Get(runKey(name))
	return stored{decode[wire.Run](row), len(row)}
}

// message returns nil if a run's inbox has none with that number.
func (s *State) message(run *wire.Run, number uint64) *api.WorkflowEvent {
	if number >= run.GetReceived() {
		return nil
	}
	return decode[api.WorkflowEvent](s.rows.Get(messageKey(run.GetWorkflow().GetName(), number)))
}

// decode returns nil for no row. The store has checked the bytes.
func decode[T any, P interface {
	*T
	proto.Message
}](row []byte) P {
	if message := P(new(T)); row != nil && proto.Unmarshal(row, message) == nil {
		return message
	}
	return nil
}

// Commit applies a change that a Draft has made, and takes it over. The transaction's id is empty if it lies on this shard alone.
func (s *State) Commit(change *wire.RunChange, transaction string, now time.Duration) {
	run := change.GetRun()
	if run == nil {
		s.act(change.GetOp())
		return
	}
	name := run.GetWorkflow().GetName()
	before := s.load(name)
	old := before.run
	if change.GetRestarts() {
		s.discardHistory(old)
		run.History = s.nextSerial()
	}
	if definition := change.GetDefinition(); definition != nil {
		s.rows.Set(definitionKey(name), definition)
	}
	for i, record := range change.GetRecords() {
		s.rows.Set(recordKey(historyOf(run), run.GetRecords()-uint32(len(change.GetRecords())-i)), record)
		run.Transaction = transaction
	}
	for i, message := range change.GetMessages() {
		sender := fsm.Pack(nil, &api.WorkflowEvent{Transaction: transaction})
		message = append(slices.Clip(message), sender...) // encoded messages, joined, are merged
		run.InboxBytes += int64(len(sender))
		s.rows.Set(messageKey(name, run.GetReceived()-uint64(len(change.GetMessages())-i)), message)
	}
	if run.GetPhase() == wire.Run_ENDED && old.GetPhase() != wire.Run_ENDED {
		s.end(run, old == nil, now)
	}
	for number := old.GetAccepted(); number < run.GetAccepted(); number++ {
		key := messageKey(name, number)
		run.InboxBytes -= int64(len(s.rows.Get(key)))
		s.rows.Set(key, nil)
	}
	s.put(before, run)
}

// end is for a run that has just ended. One that is new is a saga which had ended before it came here.
func (s *State) end(run *wire.Run, isNew bool, now time.Duration) {
	run.Accepted, run.Ended = run.GetReceived(), max(1, int64(now))
	s.leaveGates(run)
	s.dropDefinition(run)
	if totals := s.totalsOf(run); isNew && run.GetSaga() != nil {
		return
	} else if run.GetCompensating() {
		totals.Compensated++
	} else {
		totals.Completed++
	}
}

// act commits an operation that changes no run.
func (s *State) act(op *wire.RunOp) {
	switch {
	case op.GetTurn() != nil:
		s.receive(proto.CloneOf(op.GetTurn()))
	case op.GetSent() != 0:
		s.set(unsentKey(op.GetSent()), nil)
		s.unsent--
	default:
		s.setSchedule(op.GetOperation().GetName(), op.GetSchedule().GetSchedule())
	}
}

func (s *State) nextSerial() uint64 {
	s.serial++
	return s.serial
}

// update changes a run outside of any transaction.
func (s *State) update(old *wire.Run, change func(*wire.Run)) *wire.Run {
	run := copyOf(old)
	change(run)
	s.put(s.load(run.GetWorkflow().GetName()), run)
	return run
}

// put replaces a run and all that is made from it, and takes the new one over. Either may be nil.
func (s *State) put(before stored, run *wire.Run) {
	old, name := before.run, before.run.GetWorkflow().GetName()
	var row []byte
	if run != nil {
		holdBack(run)
		if run.Serial = old.GetSerial(); old == nil || old.GetPhase() != run.GetPhase() || needsTurn(run) {
			run.Serial = s.nextSerial()
		}
		if needsTurn(run) {
			run.Saga.Progress.Turn = run.GetSerial()
		}
		show(run)
		name, row = run.GetWorkflow().GetName(), fsm.Pack(nil, run)
	}
	after := stored{run, len(row)}
	s.index(old, run)
	s.count(before, -1)
	s.count(after, 1)
	s.indexLease(old, run)
	s.rows.Set(runKey(name), row)
	s.recent.put(name, after)
	s.touched.add(name, run == nil || run.GetWorkflow().Ended())
}

func (s *State) indexLease(old, run *wire.Run) {
	if old.GetSerial() == run.GetSerial() {
		return
	}
	if old.GetPhase() == wire.Run_LEASED {
		s.leases.Delete(old.GetWorkflow().GetName())
		s.calls.Delete(old.GetSerial())
	}
	if run.GetPhase() == wire.Run_LEASED {
		s.addLease(run.GetWorkflow().GetName(), run.GetSerial())
	}
}

func (s *State) addLease(name string, fence uint64) {
	if isSaga(name) {
		s.calls.Set(fence, name)
	} else {
		s.leases.Set(name, fence)
	}
}

// show fills in what follows from the phase.
func show(run *wire.Run) {
	w, phase := run.GetWorkflow(), run.GetPhase()
	switch {
	case run.GetSaga() != nil:
		w.State = sagas.State(run.GetSaga().GetProgress())
	case phase == wire.Run_STUCK:
		w.State = api.SagaStuck
	case phase == wire.Run_DIVERGED:
		w.State = api.WorkflowDiverged
	case phase == wire.Run_ENDED && run.GetCompensating():
		w.State = api.SagaCompensated
	case phase == wire.Run_ENDED:
		w.State = api.SagaCompleted
	case run.GetCompensating():
		w.State = api.SagaCompensating
	default:
		w.State = api.SagaRunning
	}
	if w.Queued = phase == wire.Run_READY; phase != wire.Run_LEASED {
		w.Worker = ""
	}
	if phase != wire.Run_SUSPENDED {
		w.WakeMs = 0
	}
}

func (s *State) count(each stored, by int) {
	run := each.run
	if run == nil {
		return
	}
	totals := s.totalsOf(run)
	totals.States[stateNumber(run.GetWorkflow().GetState())] += uint64(by)
	if phase := run.GetPhase(); phase == wire.Run_READY {
		totals.Ready += uint64(by)
	} else if phase == wire.Run_WAITING {
		totals.Waiting += uint64(by)
	}
	s.bytes += int64(by) * (int64(runOverhead+each.bytes) + run.GetHistoryBytes() + run.GetInboxBytes() + run.GetDefinitionBytes())
}

func newTotals(kind string) *wire.RunTotals_Type {
	return &wire.RunTotals_Type{Type: kind, States: make([]uint64, len(api.WorkflowStates))}
}

// totalsOf keeps a type that has no run until its place is needed, so that its counts of ends only grow.
func (s *State) totalsOf(run *wire.Run) *wire.RunTotals_Type {
	if run.GetSaga() != nil {
		return s.sagas
	}
	kind := run.GetWorkflow().GetType()
	if s.types[kind] == nil {
		if len(s.types) >= api.MaxWorkflowTypes {
			maps.DeleteFunc(s.types, func(other string, _ *wire.RunTotals_Type) bool { return !s.hasRuns(other) })
		}
		s.types[kind] = newTotals(kind)
	}
	return s.types[kind]
}

func (s *State) hasRuns(kind string) bool {
	return slices.ContainsFunc(s.types[kind].GetStates(), func(runs uint64) bool { return runs > 0 })
}

func stateNumber(state string) int { return slices.Index(api.WorkflowStates, state) }

// Types lists those that have, or have had, a run.
func (s *State) Types() []string { return slices.Sorted(maps.Keys(s.types)) }
