package shard

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/internal/wire"
)

func histories(file string, seeds int, level uint32) fsmtest.Histories[*State] {
	return fsmtest.Histories[*State]{File: "testdata/" + file, Seeds: seeds, Steps: 120, Twins: 10, New: New,
		Start: func(seed int, random fsmtest.Random, s *State) fsmtest.Writer {
			w := &writer{Random: random, shard: s, adds: seed%3 == 2, level: level}
			if level > fsm.Level1 && seed%2 == 1 {
				w.shuttle = &fsmtest.Shuttle{Random: random, Slots: fsmtest.SlotsOf("a", "ba", "x")}
			}
			return w
		}}
}

// Both levels run on one machine. These checksums are the first release's, and must never change.
func TestALogAtLevel1GivesWhatItAlwaysDid(t *testing.T) {
	h := histories("level1.sum", 150, fsm.Level1)
	h.Whole = []proto.Message{&wire.ShardChunk{}, &wire.ShardChunk_Header{}, &wire.ShardChunk_Branch{}, &wire.ShardChunk_Lock{},
		&wire.Item{}, &wire.Pending{}, &wire.BranchId{}, &wire.Id{}, &wire.Refusal{}}
	h.Unset = []protoreflect.Name{"tombstone_floor", "level", "totals", "limits", // see TestAnEvictionIsInTheSnapshot
		"holding", "moved", "history", "unsettled", "proposal", "runs", "leases"} // these are level 2's, and package workflow's tests pin the last two
	h.Check(t)
}

func TestALogAtLevel2GivesWhatItDid(t *testing.T) {
	h := histories("level2.sum", 100, fsm.Level2)
	h.Twins = 20
	h.Whole = []proto.Message{&wire.ShardChunk_Totals{}, &wire.Limits{}, &wire.ShardChunk_History{}, &wire.ShardChunk_Kept{}, &wire.ShardChunk_Unsettled{},
		&wire.RequestRecord{}, &wire.Holding{}, &wire.Holding_Transfer{}, &wire.Holding_Litter{}, &wire.Handover{}}
	h.Unset = []protoreflect.Name{"cursor", // for many rows
		"kind", "serial", "restored"} // package workflow's tests pin these
	h.Check(t)
}

type writer struct {
	fsmtest.Random
	shard   *State
	level   uint32 // the highest that it reaches
	adds    bool   // most operations are adds to one key
	sent    []*wire.Command
	shuttle *fsmtest.Shuttle // nil if no slot moves
}

func (w *writer) Next() *wire.Command {
	command := w.command()
	w.sent = append(w.sent, command)
	return command
}

func (w *writer) command() *wire.Command {
	command := &wire.Command{Now: int64(w.shard.now + time.Duration(fsmtest.Pick(w.Random, -1, 0, 0, 0, 0, 1))*time.Second)}
	timed := w.shard.Level() > fsm.Level1
	if timed && w.OneIn(5) {
		command.Clock = w.timestamp() + 3
	}
	switch choice := w.IntN(20); {
	case len(w.sent) == 0:
		command.Kind = &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Plan: &wire.Plan{Quota: fsmtest.Pick[int64](w.Random, 1500, 3000, 1<<20), Features: w.Uint32N(w.level + 1)}}}
		if w.level > fsm.Level1 && w.OneIn(2) { // it has time and room for a history
			command.GetBootstrap().Plan = &wire.Plan{Features: w.level}
		}
	case timed && w.shuttle != nil && w.OneIn(4):
		command.Kind = w.shuttle.Next(w.shard.slots).GetKind()
	case timed && w.OneIn(25):
		command.Kind = &wire.Command_Fence{Fence: cmp.Or(w.sent[len(w.sent)-1].GetPrepare().GetBranch(), w.branch())}
	case choice < 6:
		command.Kind = &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: w.branch(), Age: w.Int64N(3), Ops: w.ops()}}
	case choice < 10:
		execute := &wire.Execute{Request: w.id(), Ops: w.ops(), PastQuota: w.OneIn(8)}
		if w.OneIn(10) {
			execute.GiveUp = &wire.Refusal{Cause: api.Cause_timed_out}
		}
		command.Kind = &wire.Command_Execute{Execute: execute}
	case choice < 15:
		finish := &wire.Finish{Branch: w.branch(), Commit: !w.OneIn(3)}
		if prepared := w.shard.Survey().GetPrepared(); len(prepared) > 0 && !w.OneIn(4) {
			finish.Branch = fsmtest.Pick(w.Random, prepared...).GetId()
		}
		if b := w.shard.branches[fsm.BranchIDOf(finish.GetBranch())]; b != nil && b.proposal != 0 {
			finish.Timestamp = b.proposal + w.Uint64N(4)
		}
		command.Kind = &wire.Command_Finish{Finish: finish}
	case choice >= 18 && timed:
		command.Kind = &wire.Command_Advance{Advance: &wire.Advance{Clean: w.OneIn(2), Open: w.OneIn(2), Keep: fsmtest.Pick(w.Random, 0, 0, w.timestamp())}}
	case choice < 16:
		command.Kind = &wire.Command_Delivered{Delivered: &wire.Delivered{Sequences: []int64{w.Int64N(6), w.Int64N(6)}}}
	case choice < 17 && w.shard.Level() > fsm.Level1:
		command.Kind = &wire.Command_Limit{Limit: &wire.Limits{Version: w.Uint64N(3), Quota: fsmtest.Pick[int64](w.Random, 0, 1500, 3000), ShortOfDisk: w.OneIn(4),
			SnapshotRetention: fsmtest.Pick[int64](w.Random, 0, int64(time.Second))}}
	case choice < 17 && w.OneIn(4):
		command.Kind = &wire.Command_Raise{Raise: &wire.Raise{Level: 1 + w.Uint32N(w.level)}}
	default:
		return fsmtest.Pick(w.Random, w.sent[max(0, len(w.sent)-20):]...)
	}
	return command
}

func (w *writer) timestamp() uint64 {
	return w.shard.clock - min(w.shard.clock-1, fsmtest.Pick(w.Random, w.Uint64N(6), uint64(time.Second)))
}

func (w *writer) id() *wire.Id {
	return fsm.ID{Expires: w.shard.now + time.Duration(fsmtest.Pick(w.Random, 0, 1, 2, 2, 3, 3))*time.Second, High: w.Uint64N(2), Low: w.Uint32N(2), Coordinator: w.Uint32N(2)}.Wire()
}

func (w *writer) branch() *wire.BranchId {
	return &wire.BranchId{Attempt: w.id(), Number: w.Uint64N(2)}
}

func (w *writer) number() int64 {
	if w.OneIn(12) {
		return fsmtest.Pick[int64](w.Random, math.MinInt64, math.MinInt64+2, math.MaxInt64-2, math.MaxInt64)
	}
	return w.Int64N(7) - 3
}

func (w *writer) ops() (ops []*wire.Op) {
	for i := range 1 + w.Uint32N(3) {
		op := w.op(fsmtest.Pick(w.Random, wire.Op_PUT, wire.Op_DELETE, wire.Op_ADD, wire.Op_GET, wire.Op_SCAN, w.anyKind(), w.anyKind()))
		if w.adds && !w.OneIn(10) {
			op = w.op(wire.Op_ADD)
			op.Key = "a"
		}
		if w.shuttle != nil && w.OneIn(6) {
			op = w.op(wire.Op_EMIT)
		}
		op.Position = i + 1
		ops = append(ops, op)
	}
	return ops
}

func (w *writer) anyKind() wire.Op_Kind { return wire.Op_GET + wire.Op_Kind(w.IntN(int(wire.Op_EMIT))) }

func (w *writer) op(kind wire.Op_Kind) *wire.Op {
	op := &wire.Op{Kind: kind, Key: fsmtest.Pick(w.Random, "a", "ab", "ac", "b", "ba", "c"), Number: w.number(), Version: w.shard.data.version + 1 - min(w.shard.data.version, w.Uint64N(5)),
		Value: []byte(fsmtest.Pick(w.Random, "1", "2", "-1", "", "text", "000000000000000000001", "x"+strings.Repeat("é", 40)))}
	if w.shard.Level() > fsm.Level1 && w.OneIn(8) {
		op.At = w.timestamp()
	}
	if w.shard.Level() > fsm.Level1 && w.OneIn(6) {
		op.Value = make([]byte, blockBytes)
	}
	op.Epoch = w.shard.slots.Holding.GetEpoch()
	switch kind {
	case wire.Op_ADD:
		op.Min, op.Max = fsmtest.Pick(w.Random, nil, nil, new(w.number()-3)), fsmtest.Pick(w.Random, nil, nil, new(w.number()+3))
	case wire.Op_SCAN, wire.Op_SCAN_VERSION:
		op.Key, op.After = fsmtest.Pick(w.Random, "", "a", "a", "ab", "b"), fsmtest.Pick(w.Random, "", "", "a", "ab")
		op.Limit, op.PageBytes = w.Uint32N(4), fsmtest.Pick[uint32](w.Random, 1, 101, 1<<20)
	case wire.Op_EMIT:
		op.Event = &api.Event{Aggregateid: fsmtest.Pick(w.Random, "x", "y"), Type: fmt.Sprint(len(w.sent))}
		op.Key = AggregateLock(op.GetEvent().GetAggregateid())
	}
	return op
}

func (w *writer) Read() []any {
	one, other := w.ops(), w.ops()
	locks := FootprintOf(one)
	key, conflict := locks.Exclusive("a").Conflict(FootprintOf(other))
	seen := []any{w.shard.Survey(), w.shard.Level(), key, conflict, IsWrite(one[0]), w.shard.Blocked(fsm.IDOf(w.id()), locks), w.shard.ReadsOver(w.IntN(4), one),
		w.shard.Read(&wire.Read{Ops: []*wire.Op{w.op(wire.Op_SCAN)}, OmitItems: w.OneIn(4)}),
		w.shard.Read(&wire.Read{Ops: []*wire.Op{w.op(wire.Op_GET), w.op(wire.Op_EXISTS + wire.Op_Kind(w.IntN(10)))}}),
		w.shard.Peek(&wire.OutboxCall_Peek{Limit: 1 + w.Uint32N(3), From: w.Int64N(4), Skip: []string{fsmtest.Pick(w.Random, "x", "z")}})}
	if w.shard.Level() == fsm.Level1 {
		return seen
	}
	scan := []*wire.Op{w.op(wire.Op_SCAN)}
	reading, answer := w.shard.ReadAt(scan, FootprintOf(scan), w.timestamp(), 0)
	for reading != nil && answer == nil {
		answer = reading.Step()
	}
	return append(seen, answer, w.shard.Clock(), w.shard.Cleanable(0))
}
