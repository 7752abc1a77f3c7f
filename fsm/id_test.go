package fsm

import (
	"cmp"
	"testing"
	"time"
)

func TestIDsSurviveText(t *testing.T) {
	id := ID{Expires: time.Minute, High: 0xabc, Low: 1<<32 - 1}
	const text = "0-df8475800-0000000000000abcffffffff"
	if got, ok := ParseID(text); id.String() != text || !ok || got != id {
		t.Errorf("the id is written %s, and read as %v, %t", id, got, ok)
	}
	for _, bad := range []string{"", "17", text + "0", text[:len(text)-1], " " + text} {
		if _, ok := ParseID(bad); ok {
			t.Errorf("%q passes for an id", bad)
		}
	}
}

func TestEveryFieldTellsIDsApart(t *testing.T) {
	ids := []BranchID{{}, {Number: 1}, {Attempt: ID{Coordinator: 1}}, {Attempt: ID{Low: 1}}, {Attempt: ID{High: 1}}, {Attempt: ID{Expires: 1}}}
	for i, id := range ids {
		if got := BranchIDOf(id.Wire()); got != id {
			t.Errorf("%v is stored as %v", id, got)
		}
		for j, other := range ids {
			if got := id.Compare(other); got != cmp.Compare(i, j) {
				t.Errorf("%v compares with %v as %d", id, other, got)
			}
		}
	}
}
