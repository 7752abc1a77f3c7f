package layout

import (
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// finishMove reports all of the move under way, or its first slots as a giver does with a batch, and checks what that changes.
func finishMove(t *testing.T, random *rand.Rand, old *wire.Layout) (_ *wire.Layout, slots int) {
	t.Helper()
	before, batch, room := proto.CloneOf(old), proto.CloneOf(old.GetMove()), 1+random.IntN(fsm.Slots)
	batch.Slots = fsm.SlotsWhere(func(slot uint32) bool {
		if !fsm.SlotSet(old.GetMove().GetSlots()).Has(slot) {
			return false
		}
		room--
		return room >= 0
	})
	report := &wire.MemberChange_Moved{Move: batch, Doubt: random.Int64N(100)}
	l := Moved(old, report)
	if !proto.Equal(old, before) || Moved(l, report) != nil || len(batch.GetSlots()) == 0 || batch.GetGiver() == batch.GetReceiver() {
		t.Fatalf("the move %v has changed the old layout, counts twice or is none", batch)
	}
	for kind := range wire.SlotKind(len(wire.SlotKind_name)) {
		for slot := range uint32(fsm.Slots) {
			place := fsm.PlaceOf(kind, slot)
			was, is := Owner(old, place), Owner(l, place)
			if place.In(batch) && (was != batch.GetGiver() || is != batch.GetReceiver()) || !place.In(batch) && was != is {
				t.Fatalf("by the move %v, slot %d of %v has gone from %s to %s", batch, slot, kind, was, is)
			}
		}
	}
	if batch.GetKind() == wire.SlotKind_NAMES {
		return l, fsm.SlotSet(batch.GetSlots()).Len()
	}
	for _, shard := range l.GetShards() {
		took := shard.GetGroup() == batch.GetReceiver()
		if (shard.GetEpoch() == batch.GetNumber()) != (took || shard.GetGroup() == batch.GetGiver()) || took && !shard.GetReceiver() || l.GetDoubt() != max(old.GetDoubt(), report.GetDoubt()) {
			t.Fatalf("the move %v leaves %v, and the doubt %d", batch, shard, l.GetDoubt())
		}
	}
	return l, fsm.SlotSet(batch.GetSlots()).Len()
}

func checkEven(t *testing.T, l *wire.Layout, shards, deciders uint32) {
	t.Helper()
	if len(l.GetShards()) != int(shards) || !slices.Equal(l.GetOwners()[wire.SlotKind_KEYS], l.GetOwners()[wire.SlotKind_RUNS]) || Percent(l) != 100 {
		t.Fatalf("it ends with %v, want %d shards with their keys' runs", l.GetShards(), shards)
	}
	for kind, groups := range map[wire.SlotKind]int{wire.SlotKind_KEYS: int(shards), wire.SlotKind_NAMES: int(deciders)} {
		total := 0
		for index := range groups {
			count := Owned(l, groupAt(l, kind, index), kind).Len()
			if total += count; count < fsm.Slots/groups || count > (fsm.Slots+groups-1)/groups {
				t.Fatalf("one of %d groups has %d slots of %v", groups, count, kind)
			}
		}
		if total != fsm.Slots {
			t.Fatalf("%d groups have %d slots of %v", groups, total, kind)
		}
	}
}

func TestAnyResizesEndEven(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		size := func(limit uint32) uint32 { return 1 + random.Uint32N([]uint32{3, 9, limit}[random.IntN(3)]) }
		shards, deciders := size(MaxShards), size(MaxDeciders)
		l, removed := Founding(shards, deciders), []string(nil)
		checkEven(t, l, shards, deciders)
		for round := range 5 {
			shards, deciders = size(MaxShards), size(MaxDeciders)
			underWay := l.GetMove()
			if l = Resize(l, &wire.MemberChange_Resize{Shards: shards, Deciders: deciders}); underWay != nil && !proto.Equal(underWay, l.GetMove()) {
				t.Fatalf("seed %d: a resize has called a move off", seed)
			}
			// Mostly another resize comes before this one is over.
			for moves := random.IntN(8); l.GetMove() != nil && (moves > 0 || round == 4); moves-- {
				l, _ = finishMove(t, random, l)
			}
			if slices.ContainsFunc(removed, func(group string) bool { return !slices.Contains(Removed(l), group) }) {
				t.Fatalf("seed %d: one of %v is back", seed, removed)
			}
			removed = Removed(l)
		}
		checkEven(t, l, shards, deciders)
	}
}

func TestAResizeMovesOnlyWhatItMustAndShowsProgress(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for sizes, want := range map[[2]uint32]int{{4, 8}: 512, {8, 4}: 512, {4, 4}: 0, {1, 2}: 512, {64, 1}: 1008} {
		l := Resize(Founding(sizes[0], 1), &wire.MemberChange_Resize{Shards: sizes[1]})
		moved, percent := 0, uint32(0)
		for l.GetMove() != nil {
			var slots int
			if l, slots = finishMove(t, random, l); Percent(l) < percent {
				t.Fatalf("%v: %d%% follows %d%%", sizes, Percent(l), percent)
			}
			moved, percent = moved+slots, Percent(l)
		}
		if checkEven(t, l, sizes[1], 1); moved != 2*want {
			t.Errorf("%v has moved %d slots, want %d of keys and as many of runs", sizes, moved, want)
		}
	}
}

func TestOnlyADecidingGroupsNameHasANumber(t *testing.T) {
	for number := range uint32(MaxDeciders) {
		if got, ok := DeciderNumber(Decider(number)); !ok || got != number || IsShard(Decider(number)) {
			t.Errorf("%s is number %d: %t", Decider(number), got, ok)
		}
	}
	for _, name := range []string{Shard(1), "1", "coordinator.", "coordinator.x", "coordinators"} {
		if _, ok := DeciderNumber(name); ok {
			t.Errorf("%q passes for a deciding group", name)
		}
	}
}
