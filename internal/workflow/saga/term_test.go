package saga

import (
	"testing"

	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/runs"
	"github.com/decree/decree/rm/kv"
)

func TestStepsShareALaneOnlyIfTheyShareTheirShards(t *testing.T) {
	plan := &wire.Plan{Shards: []*wire.Placement{{Group: "shard-0"}, {Group: "shard-1"}}}
	store := kv.NewStore(&wire.ClusterConfig{Plan: plan}, route.New(plan, nil, nil))
	g, lanes := &term{Runner: &Runner{runs: &runs.Leader{Store: store}}}, map[string]bool{}
	for _, key := range "abcdefghijklmnop" {
		step := &wire.SagaPlan_Step{Action: &wire.SagaPlan_Task{Body: `[{"add": {"key": "${saga.name}", "delta": 1}}]`}}
		lane := g.laneOf(&wire.Saga{Start: &wire.SagaStart{Name: string(key), Plan: &wire.SagaPlan{Steps: []*wire.SagaPlan_Step{step}}}})
		if lanes[lane] = true; lane != store.Locate(string(key)) {
			t.Errorf("a step on the key %c is in the lane %q", key, lane)
		}
	}
	if len(lanes) != 2 {
		t.Errorf("the lanes are %v", lanes)
	}
}
