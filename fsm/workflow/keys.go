package workflow

import (
	"encoding/binary"
	"maps"
	"slices"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

// The tables are described in package fsm. Names, types and labels have no control characters, so a zero byte ends them.

// present is the value of a row whose key says all.
var present = []byte{1}

func number[N int64 | uint64](n N) string {
	return string(binary.BigEndian.AppendUint64(nil, uint64(n)))
}

const numberBytes = 8

// splitNumber undoes number(n) + rest.
func splitNumber(key string) (n int64, rest string) {
	return int64(binary.BigEndian.Uint64([]byte(key[:numberBytes]))), key[numberBytes:]
}

func slotOf(name string) string {
	return string(binary.BigEndian.AppendUint16(nil, uint16(fsm.Slot(name))))
}

func runKey(name string) string { return fsm.RunTable + slotOf(name) + name }

func definitionKey(name string) string { return fsm.DefinitionTable + slotOf(name) + name }

func historyOf(run *wire.Run) string {
	return slotOf(run.GetWorkflow().GetName()) + number(run.GetHistory())
}

func recordKey(history string, record uint32) string {
	return string(binary.BigEndian.AppendUint32([]byte(fsm.HistoryTable+history), record))
}

func messageKey(name string, message uint64) string {
	return fsm.InboxTable + slotOf(name) + name + "\x00" + number(message)
}

func queuePrefix(kind string, diverged bool) string {
	if diverged {
		return fsm.QueueTable + "d" + kind + "\x00"
	}
	return fsm.QueueTable + "r" + kind + "\x00"
}

func statePrefix(state int, kind string) string {
	return fsm.StateTable + string(rune(state)) + kind + "\x00"
}

func labelPrefix(key, value string) string { return fsm.LabelTable + key + "=" + value + "\x00" }

func sagaStatePrefix(state string) string { return fsm.SagaTable + string(rune(stateNumber(state))) }

func sagaLabelPrefix(label string) string { return fsm.SagaLabelTable + label + "\x00" }

// Position is a run's place in a list. Positions sort as the list does.
func Position(w *api.Workflow) string { return number(w.GetStartedMs()) + w.GetName() }

// dueKey is the row by which a run is found when its turn comes, or empty.
func dueKey(run *wire.Run) string {
	switch w, phase := run.GetWorkflow(), run.GetPhase(); {
	case run == nil:
	case run.GetSaga() != nil:
		if alarm := sagas.Alarm(run.GetSaga().GetProgress()); alarm != 0 {
			return fsm.AlarmTable + number(alarm) + w.GetName()
		}
	case phase == wire.Run_READY || phase == wire.Run_DIVERGED:
		return queuePrefix(w.GetType(), phase == wire.Run_DIVERGED) + number(run.GetSerial())
	case phase == wire.Run_SUSPENDED && w.GetWakeMs() != 0:
		return fsm.TimerTable + number(w.GetWakeMs()) + w.GetName()
	case phase == wire.Run_ENDED:
		return fsm.EndingTable + number(run.GetEnded()) + w.GetName()
	}
	return ""
}

// index replaces the rows that lead to a run. Either may be nil.
func (s *State) index(old, run *wire.Run) {
	if before, after := dueKey(old), dueKey(run); before != after {
		if before != "" {
			s.rows.Set(before, nil)
		}
		s.enqueue(after, run)
	}
	if old.GetWorkflow().GetState() != run.GetWorkflow().GetState() {
		s.list(old, nil, old == nil || run == nil)
		s.list(run, present, old == nil || run == nil)
	}
}

func (s *State) enqueue(key string, run *wire.Run) {
	switch {
	case strings.HasPrefix(key, fsm.QueueTable):
		s.rows.Set(key, []byte(run.GetWorkflow().GetName()))
		s.touched.queued++
	case strings.HasPrefix(key, fsm.TimerTable):
		s.rows.Set(key, present)
		s.firstTimer = earlier(s.firstTimer, run.GetWorkflow().GetWakeMs())
	case strings.HasPrefix(key, fsm.EndingTable):
		s.rows.Set(key, present)
		s.firstEnding = earlier(s.firstEnding, run.GetEnded())
	case strings.HasPrefix(key, fsm.AlarmTable):
		s.rows.Set(key, present)
		s.firstAlarm = earlier(s.firstAlarm, sagas.Alarm(run.GetSaga().GetProgress()))
	}
}

// earlier takes 0 for never.
func earlier(first, other int64) int64 {
	if first == 0 {
		return other
	}
	return min(first, other)
}

// list sets or deletes the rows by which a search finds a run. Its labels never change.
func (s *State) list(run *wire.Run, row []byte, withLabels bool) {
	w := run.GetWorkflow()
	if w == nil {
		return
	}
	if start := run.GetSaga().GetStart(); start != nil { // sagas are listed by name
		s.rows.Set(sagaStatePrefix(w.GetState())+start.GetName(), row)
		for i := 0; withLabels && i < len(start.GetPlan().GetLabels()); i++ {
			s.rows.Set(sagaLabelPrefix(start.GetPlan().GetLabels()[i])+start.GetName(), row)
		}
		return
	}
	s.rows.Set(statePrefix(stateNumber(w.GetState()), w.GetType())+Position(w), row)
	if withLabels {
		labels := withKey(w.GetLabels(), w.GetKey())
		for _, key := range slices.Sorted(maps.Keys(labels)) {
			s.rows.Set(labelPrefix(key, labels[key])+Position(w), row)
		}
	}
}

// withKey adds a run's key to its labels, under the one name that no label can have.
func withKey(labels map[string]string, key string) map[string]string {
	if key == "" {
		return labels
	}
	all := map[string]string{"": key}
	maps.Copy(all, labels)
	return all
}

// Readable reports whether a row is one of this package's, and sound.
func Readable(key string, row []byte) bool {
	switch key[:1] {
	case fsm.RunTable:
		run := decode[wire.Run](row)
		w, saga := run.GetWorkflow(), run.GetSaga()
		return key == runKey(w.GetName()) && stateNumber(w.GetState()) >= 0 && isSaga(w.GetName()) == (saga != nil) && (saga == nil || sagas.Sound(saga))
	case fsm.DefinitionTable:
		return key == definitionKey(api.SagaPrefix+decode[wire.SagaStart](row).GetName())
	case fsm.SagaTable, fsm.SagaLabelTable:
		return len(key) > 1
	case fsm.HistoryTable:
		return decode[wire.RunEvents](row) != nil
	case fsm.InboxTable:
		return decode[api.WorkflowEvent](row) != nil
	case fsm.GateTable:
		return decode[wire.Gate](row) != nil
	case fsm.WaiterTable, fsm.UnsentTable:
		return len(key) > numberBytes && decode[wire.Turn](row) != nil
	case fsm.ArrivalTable:
		return len(key) > slotPrefixBytes && Readable(key[slotPrefixBytes:], row)
	case fsm.ScheduleTable:
		return key == scheduleKey(decode[api.Schedule](row).GetName())
	case fsm.QueueTable, fsm.TimerTable, fsm.EndingTable, fsm.AlarmTable, fsm.StateTable, fsm.LabelTable, fsm.TrashTable:
		return len(key) > numberBytes
	default:
		return false
	}
}
