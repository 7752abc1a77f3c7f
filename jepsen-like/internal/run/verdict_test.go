package run

import (
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/fault"
	"github.com/decree/decree/jepsen-like/internal/history"
	"github.com/decree/decree/jepsen-like/internal/workload"
)

// steady commits an action ten times a second.
func steady(do history.Action, length time.Duration) (ops []history.Op) {
	for at := time.Duration(0); at < length; at += 100 * time.Millisecond {
		ops = append(ops, history.Op{Outcome: history.OK, Invoked: at, Completed: at, Steps: []history.Step{{Do: do}}})
	}
	return ops
}

func TestRunThatProvesNothingIsNotValid(t *testing.T) {
	const length = 30 * time.Second
	kill := func(hit bool, began, ended time.Duration) []fault.Blow {
		return []fault.Blow{{Family: "kill", Began: began, Ended: ended, Effect: fault.Effect{Hit: hit}}}
	}
	consistent := workload.Workload{Check: func([]history.Op) []checker.Anomaly { return nil }}
	for name, c := range map[string]struct {
		ops   []history.Op
		blows []fault.Blow
		want  string
	}{
		"sound":                {steady(history.Write, length), kill(true, 0, time.Second), ""},
		"stall under a fault":  {steady(history.Write, 16*time.Second), kill(true, 16*time.Second, 25*time.Second), ""},
		"stall after a fault":  {steady(history.Write, 16*time.Second), kill(true, 16*time.Second, 17*time.Second), "13.1 s of that had no fault"},
		"reads alone":          {steady(history.Read, length), kill(true, 0, length), "only 0 writes"},
		"a fault that missed":  {steady(history.Write, length), kill(false, 0, time.Second), "no kill fault hit"},
		"a fault never struck": {steady(history.Write, length), nil, "no kill fault hit"},
	} {
		result := judge(Record{Families: []string{"kill"}, Blows: c.blows, Calm: length}, c.ops, consistent)
		if result.Valid() != (c.want == "") || !strings.Contains(strings.Join(result.Problems, "\n"), c.want) {
			t.Errorf("%s: got %q, want %q", name, result.Problems, c.want)
		}
	}
}
