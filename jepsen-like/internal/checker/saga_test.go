package checker

import (
	"strings"
	"testing"

	"github.com/decree/decree/jepsen-like/internal/history"
)

func TestSagasAndReservations(t *testing.T) {
	sagas := func(ops []history.Op) []Anomaly { return Sagas(ops, []int64{1, 2}) }
	for name, c := range map[string]struct {
		check               func([]history.Op) []Anomaly
		told                history.Outcome
		state, done, undone int64
		effects             []int64
		want                string
	}{
		"completed":               {sagas, history.OK, Completed, 1, 0, []int64{1, 2}, ""},
		"compensated":             {sagas, history.Fail, Compensated, 1, 1, []int64{1, 2, -2, -1}, ""},
		"never started":           {sagas, history.Unknown, 0, 0, 0, nil, ""},
		"a step skipped":          {sagas, history.OK, Completed, 1, 0, []int64{2}, "shape"},
		"a step twice":            {sagas, history.OK, Completed, 1, 0, []int64{1, 1, 2}, "shape"},
		"undone in order":         {sagas, history.Fail, Compensated, 1, 1, []int64{1, 2, -1, -2}, "shape"},
		"a step not undone":       {sagas, history.Fail, Compensated, 1, 1, []int64{1, 2, -1}, "shape"},
		"the shards twice":        {sagas, history.OK, Completed, 2, 0, []int64{1, 2}, "not-once"},
		"the shards not undone":   {sagas, history.Fail, Compensated, 1, 0, nil, "not-once"},
		"forgotten":               {sagas, history.Unknown, 0, 1, 1, nil, "lost"},
		"told completed":          {sagas, history.OK, Compensated, 0, 0, nil, "dishonest"},
		"told compensated":        {sagas, history.Fail, Completed, 1, 0, []int64{1, 2}, "dishonest"},
		"confirmed":               {Reservations, history.OK, 0, 1, 0, []int64{Tried, Confirmed}, ""},
		"cancelled":               {Reservations, history.Fail, 0, 0, 0, []int64{Tried, Cancelled}, ""},
		"still reserved":          {Reservations, history.Unknown, 0, 0, 0, []int64{Tried}, "left"},
		"cancelled in a commit":   {Reservations, history.OK, 0, 1, 0, []int64{Tried, Cancelled}, "torn"},
		"confirmed in an abort":   {Reservations, history.Fail, 0, 0, 0, []int64{Tried, Confirmed}, "torn"},
		"told aborted, committed": {Reservations, history.Fail, 0, 1, 0, []int64{Tried, Confirmed}, "dishonest"},
	} {
		var kinds []string
		for _, anomaly := range c.check([]history.Op{{Name: "x", Outcome: c.told, Refused: c.told == history.Fail},
			{Name: "x", Outcome: history.OK, Final: true, Steps: []history.Step{{Key: KeyState, Value: c.state},
				{Key: KeyDone, Value: c.done}, {Key: KeyUndone, Value: c.undone}, {Do: history.ReadList, List: c.effects}}}}) {
			kinds = append(kinds, anomaly.Kind)
		}
		if got := strings.Join(kinds, ","); got != c.want {
			t.Errorf("%s: found %q, want %q", name, got, c.want)
		}
	}
}
