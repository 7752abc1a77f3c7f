package sagas_test

import (
	"strings"
	"testing"
)

// The backup has each saga at its first step, and the old cluster may have run them all.
func TestARetriedSagaRemembersWhatTheOldClusterMayHaveCalled(t *testing.T) {
	for _, test := range []struct{ start, moves, unwanted string }{
		{"start call+undo call+undo call+undo", "retry,cancel,done,done,done", "C=pending"},
		{"start call+undo txn call+undo", "retry,done,refused,done,done", "C=pending"},
		{"start call+undo call+pivot", "retry,cancel,done", "A=compensated"},
	} {
		p := newPlayer(t)
		p.playAll(test.start + "; restore")
		for move := range strings.SplitSeq(test.moves, ",") {
			p.play([]string{move})
		}
		if got := p.describe(); strings.Contains(got, test.unwanted) {
			t.Errorf("%s, a restore, %s: %s", test.start, test.moves, got)
		}
	}
}
