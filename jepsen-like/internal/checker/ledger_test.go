package checker

import (
	"testing"

	"github.com/decree/decree/jepsen-like/internal/history"
)

func TestLedgers(t *testing.T) {
	one := []int64{1}
	for _, c := range []struct {
		heard       history.Outcome
		left, right []int64
		want        string
	}{
		{history.OK, one, one, ""},
		{history.Fail, nil, nil, ""},
		{history.Unknown, one, one, ""},
		{history.Unknown, nil, nil, ""},
		{history.Unknown, one, nil, "split-outcome"},
		{history.OK, nil, nil, "lost-commit"},
		{history.Fail, one, one, "aborted-but-applied"},
		{history.OK, []int64{1, 1}, one, "garbage"},
	} {
		ops := []history.Op{
			{Outcome: c.heard, Steps: []history.Step{{Do: history.Append, Key: "left", Value: 1}, {Do: history.Append, Key: "right", Value: 1}}},
			{Outcome: history.OK, Final: true, Steps: []history.Step{
				{Do: history.ReadList, Key: "left", List: c.left}, {Do: history.ReadList, Key: "right", List: c.right}}},
		}
		got := ""
		for _, anomaly := range Ledgers(ops) {
			got += anomaly.Kind
		}
		if got != c.want {
			t.Errorf("%+v: found %q", c, got)
		}
		if unread := Ledgers(ops[:1]); len(unread) == 0 {
			t.Errorf("%+v: valid without a last read", c)
		}
	}
}
