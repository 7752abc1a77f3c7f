package workflow

import (
	"encoding/binary"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

// These bound how long one command keeps the log waiting.
const (
	runsPerTick    = 256
	recordsPerTick = 4096
	// shortHistory is deleted with its run. A longer one goes to the trash.
	shortHistory = 32
)

// Due reports whether a tick at a cluster time would have more to do than its lapsed leases.
func (s *State) Due(tick *wire.RunTick, now time.Duration) bool {
	return s.parking != "" || s.trash > 0 || s.firstTimer != 0 && s.firstTimer <= tick.GetNowMs() || s.firstEnding != 0 && s.firstEnding < tick.GetForgetBefore() ||
		s.firstAlarm != 0 && s.firstAlarm <= int64(now) && tick.GetRetention() != 0
}

// NextTimer is a time before which no timer is due, or 0 if there is none.
func (s *State) NextTimer() int64 { return s.firstTimer }

// Idle reports whether no run is held, none has a timer, and no saga is under way.
func (s *State) Idle() bool {
	return !s.Held() && s.firstTimer == 0 && unfinished(s.sagas) == 0
}

// Tick applies the command, and reports whether another is due at once.
func (s *State) Tick(tick *wire.RunTick, env sagas.Env) (more bool) {
	if s.parking != "" {
		s.parkSome()
		return true
	}
	for _, lease := range tick.GetLapsed() {
		s.lapse(lease)
	}
	woken := s.takeDue(fsm.TimerTable, &s.firstTimer, tick.GetNowMs(), func(run *wire.Run) {
		s.update(run, func(run *wire.Run) { run.Phase = wire.Run_READY })
	})
	forgotten, alarmed := s.takeDue(fsm.EndingTable, &s.firstEnding, tick.GetForgetBefore()-1, s.forget), 0
	if env.Retention = time.Duration(tick.GetRetention()); env.Retention != 0 {
		alarmed = s.takeDue(fsm.AlarmTable, &s.firstAlarm, int64(env.Now), func(run *wire.Run) { s.wake(run, tick.GetNowMs(), env) })
	}
	s.emptyTrash()
	return max(woken, forgotten, alarmed) == runsPerTick || s.trash > 0
}

func (s *State) forget(run *wire.Run) {
	s.discardHistory(run)
	s.dropDefinition(copyOf(run)) // a saga may expire with its callback undelivered
	s.put(s.load(run.GetWorkflow().GetName()), nil)
}

// takeDue passes on some runs of a table that is ordered by time, each of which must then leave it. It counts them.
func (s *State) takeDue(table string, first *int64, through int64, take func(*wire.Run)) int {
	if *first == 0 || *first > through {
		return 0
	}
	var names []string
	left := int64(0)
	for key := range s.rows.Ascend(table+number(*first), fsm.After(table)) {
		at, name := splitNumber(key[len(table):])
		over := at > through || len(names) == runsPerTick
		if !over && !s.locked(name) {
			names = append(names, name)
		} else if left = earlier(left, at); over {
			break
		}
	}
	*first = left
	for _, name := range names {
		take(s.run(name))
	}
	return len(names)
}

// discardHistory takes a run that may be nil.
func (s *State) discardHistory(run *wire.Run) {
	if run.GetRecords() > shortHistory {
		s.rows.Set(fsm.TrashTable+historyOf(run), binary.AppendUvarint(nil, uint64(run.GetRecords())))
		s.trash++
		return
	}
	for record := range run.GetRecords() {
		s.rows.Set(recordKey(historyOf(run), record), nil)
	}
}

func (s *State) emptyTrash() {
	if s.trash == 0 {
		return
	}
	type history struct {
		key     string
		records uint64
	}
	var some []history
	for key, row := range s.rows.Ascend(fsm.TrashTable, fsm.After(fsm.TrashTable)) {
		records, _ := binary.Uvarint(row)
		if some = append(some, history{key, records}); len(some) == recordsPerTick/shortHistory {
			break
		}
	}
	allowance := recordsPerTick
	for _, h := range some {
		for ; h.records > 0 && allowance > 0; allowance-- {
			h.records--
			s.rows.Set(recordKey(h.key[len(fsm.TrashTable):], uint32(h.records)), nil)
		}
		if h.records > 0 {
			s.rows.Set(h.key, binary.AppendUvarint(nil, h.records))
			return
		}
		s.rows.Set(h.key, nil)
		s.trash--
	}
}

// ParkAll is for a state from a backup. The old cluster may have taken its unfinished runs further, so each gets stuck, and its schedules pause.
// That takes some ticks, until which no run changes. What prepared branches have staged must go through Parked.
func (s *State) ParkAll() {
	if s.Unfinished()+unfinished(s.sagas) > 0 {
		s.parking = fsm.RunTable
	}
	for _, schedule := range slices.Collect(s.Schedules("")) {
		pause(schedule)
		s.setSchedule(schedule.GetName(), schedule)
	}
}

// Parking reports whether ParkAll has yet to end.
func (s *State) Parking() bool { return s.parking != "" }

// Parked is a staged change as ParkAll would leave its run.
func Parked(change *wire.RunChange) *wire.RunChange {
	change = proto.CloneOf(change)
	if pause(change.GetOp().GetSchedule().GetSchedule()); change.GetRun() != nil {
		park(change.GetRun())
	}
	return change
}

func underWay(run *wire.Run) bool {
	return run.GetPhase() != wire.Run_ENDED && !sagas.Ended(run.GetSaga().GetProgress())
}

func park(run *wire.Run) {
	switch saga := run.GetSaga(); {
	case !underWay(run):
	case saga != nil:
		setSaga(run, sagas.Suspend(saga))
	default:
		run.Phase = wire.Run_STUCK
		run.Workflow.Error = "it was under way in the backup, and may have gone on; see what its steps did, then retry, resolve or cancel it"
		run.Transaction = "" // the old cluster's
	}
}

func (s *State) parkSome() {
	var runs []*wire.Run
	from, looked := s.parking, 0
	s.parking = ""
	for key, row := range s.rows.Ascend(from, fsm.After(fsm.RunTable)) {
		if looked++; looked > recordsPerTick || len(runs) == runsPerTick {
			s.parking = key
			break
		}
		if run := decode[wire.Run](row); underWay(run) && !s.foreign(run.GetWorkflow().GetName()) {
			runs = append(runs, run)
		}
	}
	for _, run := range runs {
		s.update(run, park)
	}
}
