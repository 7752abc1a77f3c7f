package replica

import (
	"errors"
	"testing"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
)

func TestWhatANewerVersionLoggedStopsTheReplica(t *testing.T) {
	novelty := protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1)
	execute := func(op *wire.Op) *wire.Command {
		return &wire.Command{Kind: &wire.Command_Execute{Execute: &wire.Execute{Ops: []*wire.Op{op}}}}
	}
	newCommand, newField := &wire.Command{}, &wire.Op{Kind: wire.Op_PUT, Key: "k"}
	newCommand.ProtoReflect().SetUnknown(novelty)
	newField.ProtoReflect().SetUnknown(novelty)

	for name, command := range map[string]*wire.Command{
		"a command":         newCommand,
		"a nested field":    execute(newField),
		"an operation":      execute(&wire.Op{Kind: 99}),
		"a vote":            {Kind: &wire.Command_Vote{Vote: &wire.Vote{Votes: []*wire.BranchVote{{Value: 99}}}}},
		"a feature version": {Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Plan: &wire.Plan{Features: fsm.Features + 1}}}},
	} {
		for _, machine := range []Machine{NewState(shard.New()), NewState(coordinator.New())} {
			data, err := EncodeCommand(command)
			if err != nil {
				t.Fatal(err)
			}
			var reported error
			a := newApplier(machine, 16, nil, func(err error) { reported = err })
			a.Apply(&raft.Log{Index: 3, Data: SealEntry(data)})
			later, _ := a.Apply(&raft.Log{Index: 4, Data: SealEntry(nil)}).(applied)
			if _, err := a.Snapshot(); !errors.Is(reported, fsm.ErrUnreadable) || later.err == nil || err == nil {
				t.Errorf("%s: it reported %v; the next entry gave %v, and a snapshot %v", name, reported, later.err, err)
			}
		}
	}
}

func TestTheRetainedLogIsBoundedInBytes(t *testing.T) {
	const entry = 512 << 10
	g := newGrowth(1 << 20)
	for i := 1; i <= minSnapshotGap/entry; i++ {
		g.add(entry)
		trailing, due := g.reset()
		if due != (i == minSnapshotGap/entry) || due && trailing != trailingBytes/entry {
			t.Fatalf("after %d entries: due %t, trailing %d", i, due, trailing)
		}
	}
}
