package checker

import (
	"strings"
	"testing"

	"github.com/decree/decree/jepsen-like/internal/history"
)

func TestOutbox(t *testing.T) {
	for name, c := range map[string]struct {
		committed, delivered []int64
		want                 string
	}{
		"in order":                  {[]int64{2, 1}, []int64{2, 1}, ""},
		"with duplicates":           {[]int64{1, 2, 3}, []int64{1, 2, 1, 3, 2}, ""},
		"overtaken":                 {[]int64{1, 2}, []int64{2, 1, 2}, "disorder"},
		"an acknowledged one lost":  {[]int64{1, 2}, []int64{2}, "lost"},
		"an unknown one lost":       {[]int64{1, 2, 3}, []int64{1, 2}, "lost"},
		"lost with its transaction": {[]int64{1}, []int64{1}, "lost"},
		"an unknown one made up":    {[]int64{1, 2}, []int64{1, 2, 3}, "phantom"},
		"a rolled-back one seen":    {[]int64{1, 2, 4}, []int64{1, 2, 4}, "phantom"},
		"nothing read":              {nil, nil, "lost,lost"},
	} {
		ops := []history.Op{{Outcome: history.OK, Final: true, Steps: []history.Step{
			{Do: history.ReadList, Key: "a", List: c.committed}, {Do: history.Scan, Key: "a", List: c.delivered}}}}
		for i, outcome := range []history.Outcome{history.OK, history.OK, history.Unknown, history.Fail} {
			ops = append(ops, history.Op{Outcome: outcome, Steps: []history.Step{{Do: history.Append, Key: "a", Value: int64(i + 1)}}})
		}
		var kinds []string
		for _, anomaly := range Outbox(ops) {
			kinds = append(kinds, anomaly.Kind)
		}
		if got := strings.Join(kinds, ","); got != c.want {
			t.Errorf("%s: found %q, want %q", name, got, c.want)
		}
	}
}
