package workflow

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/internal/wire"
)

func TestACopyOfARunIsWholeAndItsOwn(t *testing.T) {
	run := &wire.Run{}
	fsmtest.Fill(run)
	run.Passed, run.Mismatched = append(make([]string, 0, 2), "a"), append(make([]string, 0, 2), "b")
	if got := copyOf(run); !proto.Equal(got, run) || got.GetWorkflow() == run.GetWorkflow() || cap(got.GetPassed())+cap(got.GetMismatched()) > 2 {
		t.Errorf("the copy of %v is %v, or shares with it", run, got)
	}
}

func TestRecentRunsAreTheLatestAndFew(t *testing.T) {
	for _, size := range []int{1, recentBytes / 3} {
		var r recent
		for i := range 10 * recentRuns {
			name := fmt.Sprint(i * i % 1201)
			r.put(name, stored{&wire.Run{Serial: uint64(i)}, size})
			if got, _ := r.get(name); got.run.GetSerial() != uint64(i) || len(r.newer)+len(r.older) > 2*min(recentRuns, recentBytes/size) {
				t.Fatalf("at %d it has %v, among %d and %d", i, got.run, len(r.newer), len(r.older))
			}
		}
	}
}
