package sagas_test

import (
	"strings"
	"testing"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/wire"
)

// The backup has each saga at its first step, and the old cluster may have run them all.
func TestARetriedSagaRemembersWhatTheOldClusterMayHaveCalled(t *testing.T) {
	for _, test := range []struct{ start, moves, unwanted string }{
		{"start call+undo call+undo call+undo", "retry,cancel,done,done,done", "C=pending"},
		{"start call+undo txn call+undo", "retry,done,refused,done,done", "C=pending"},
		{"start call+undo call+pivot", "retry,cancel,done", "A=compensated"},
	} {
		machine := coordinator.New()
		p := &player{Machine: machine, Apply: func(command *wire.Command) *wire.Result {
			result, err := machine.Apply(command)
			if err != nil {
				t.Fatal(err)
			}
			return result
		}}
		p.Apply(&wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Cluster: "old", Plan: &wire.Plan{Quota: 1 << 20}}}})
		p.play(strings.Fields(test.start))
		machine.AbandonUnfinished()
		for move := range strings.SplitSeq(test.moves, ",") {
			p.play([]string{move})
		}
		if got := p.describe(); strings.Contains(got, test.unwanted) {
			t.Errorf("%s, a restore, %s: %s", test.start, test.moves, got)
		}
	}
}
