package checker

import (
	"fmt"
	"slices"
	"testing"

	"github.com/decree/decree/jepsen-like/internal/history"
)

func TestWorkflows(t *testing.T) {
	whole, back := []int64{1, 3, 2, 4}, []int64{1, 2, 3, -2, -3, -1}
	unknown, ok := history.Op{Outcome: history.Unknown}, history.Op{Outcome: history.OK}
	for _, each := range []struct {
		want         string
		sent         history.Op
		state        int64
		rows, shards []int64
	}{
		{"", ok, Completed, whole, whole},
		{"", unknown, Compensated, back, back},
		{"", unknown, 0, nil, nil},
		{"not-once", ok, Completed, whole, append(whole, 4)},
		{"torn", ok, Completed, whole, whole[:3]},
		{"shape", ok, Completed, whole[:3], whole[:3]},
		{"shape", unknown, Compensated, back[:5], back[:5]},
		{"shape", unknown, Compensated, []int64{1, 2, -1, -2}, []int64{1, 2, -1, -2}},
		{"shape", unknown, Compensated, []int64{1, 2, -3, -1}, []int64{1, 2, -3, -1}},
		{"shape", unknown, 0, []int64{1}, []int64{1}},
		{"dishonest", ok, Compensated, back, back},
		{"not-cancelled", history.Op{Via: ViaCancel, Outcome: history.OK}, Completed, whole, whole},
	} {
		look := history.Op{Name: "a", Final: true, Outcome: history.OK,
			Steps: []history.Step{{Do: history.Read, Key: KeyState, Value: each.state}, {Do: history.ReadList, Key: "postgres", List: each.rows}}}
		for _, number := range each.shards {
			look.Steps = append(look.Steps, history.Step{Do: history.Read, Key: fmt.Sprint(number), Value: countOf(each.shards, number)})
		}
		each.sent.Name = "a"
		got := Workflows([]history.Op{each.sent, look}, 4)
		if (len(got) == 0) != (each.want == "") || slices.ContainsFunc(got, func(a Anomaly) bool { return a.Kind != each.want }) {
			t.Errorf("%+v gives %v", each, got)
		}
	}
}
