package layout

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// Resize returns the layout that heads for other numbers of groups. It lists the new ones at once.
func Resize(old *wire.Layout, wish *wire.MemberChange_Resize) *wire.Layout {
	l := proto.CloneOf(old)
	l.WantedShards, l.WantedDeciders = cmp.Or(wish.GetShards(), l.GetWantedShards()), cmp.Or(wish.GetDeciders(), l.GetWantedDeciders())
	for ; len(l.Shards) < int(l.GetWantedShards()); l.Founded++ {
		l.Shards = append(l.Shards, &wire.Layout_Shard{Group: Shard(l.GetFounded())})
	}
	l.Deciders, l.Planned = max(l.GetDeciders(), l.GetWantedDeciders()), uint32(left(l))
	if l.GetMove() == nil {
		plan(l)
	}
	return l
}

// Moved returns the layout after the move that is under way, or nil if the report is of another.
func Moved(old *wire.Layout, report *wire.MemberChange_Moved) *wire.Layout {
	move := old.GetMove()
	if move == nil || move.GetNumber() != report.GetMove().GetNumber() {
		return nil
	}
	l, kind := proto.CloneOf(old), move.GetKind()
	giver, receiver := indexOf(l, kind, move.GetGiver()), indexOf(l, kind, move.GetReceiver())
	for slot := range fsm.SlotSet(report.GetMove().GetSlots()).All() {
		l.Owners[kind][slot] = byte(receiver)
	}
	if kind != wire.SlotKind_NAMES {
		l.Shards[giver].Epoch, l.Shards[receiver].Epoch, l.Shards[receiver].Receiver = move.GetNumber(), move.GetNumber(), true
		l.Doubt = max(l.GetDoubt(), report.GetDoubt())
	}
	plan(l)
	return l
}

// Heirs tells, for each shard that a resize would leave, which shards' keys it may then have: its own, and all of its givers'.
func Heirs(old *wire.Layout, shards uint32) map[string][]string {
	l, heirs := Resize(old, &wire.MemberChange_Resize{Shards: shards}), map[string][]string{}
	for _, shard := range l.GetShards() {
		heirs[shard.GetGroup()] = []string{shard.GetGroup()}
	}
	for move := l.GetMove(); move != nil; move = l.GetMove() {
		if move.GetKind() != wire.SlotKind_NAMES {
			heirs[move.GetReceiver()] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(heirs[move.GetReceiver()], heirs[move.GetGiver()]))))
		}
		l = Moved(l, &wire.MemberChange_Moved{Move: move})
	}
	maps.DeleteFunc(heirs, func(group string, _ []string) bool {
		return !slices.ContainsFunc(l.GetShards(), func(shard *wire.Layout_Shard) bool { return shard.GetGroup() == group })
	})
	return heirs
}

// Percent is how much of a resize is done.
func Percent(l *wire.Layout) uint32 {
	if l.GetMove() == nil {
		return 100
	}
	if l.GetPlanned() == 0 {
		return 0 // the move under way has to be undone
	}
	return uint32(max(0, min(99, 100-100*left(l)/int(l.GetPlanned()))))
}

// plan chooses the next move. With none left, it drops the shards that are not wanted.
func plan(l *wire.Layout) {
	if l.Move = cmp.Or(followKeys(l), balance(l, wire.SlotKind_KEYS, l.GetWantedShards()), balance(l, wire.SlotKind_NAMES, l.GetWantedDeciders())); l.GetMove() == nil {
		l.Shards = l.Shards[:l.GetWantedShards()]
		return
	}
	l.Moves++
	l.Move.Number = l.GetMoves()
}

// followKeys takes runs to where the keys of their slots are.
func followKeys(l *wire.Layout) *wire.Move {
	keys, runs := l.GetOwners()[wire.SlotKind_KEYS], l.GetOwners()[wire.SlotKind_RUNS]
	for first := range fsm.Slots {
		if giver, receiver := runs[first], keys[first]; giver != receiver {
			return newMove(l, wire.SlotKind_RUNS, int(giver), int(receiver), fsm.SlotsWhere(func(slot uint32) bool { return runs[slot] == giver && keys[slot] == receiver }))
		}
	}
	return nil
}

// balance takes slots from the first group with too many to the first with too few. So no slot moves twice.
func balance(l *wire.Layout, kind wire.SlotKind, wanted uint32) *wire.Move {
	surplus := surplusOf(l.GetOwners()[kind], wanted)
	giver, receiver := slices.IndexFunc(surplus, func(n int) bool { return n > 0 }), slices.IndexFunc(surplus, func(n int) bool { return n < 0 })
	if giver < 0 {
		return nil
	}
	count := min(surplus[giver], -surplus[receiver])
	return newMove(l, kind, giver, receiver, fsm.SlotsWhere(func(slot uint32) bool {
		if int(l.GetOwners()[kind][slot]) != giver {
			return false
		}
		count--
		return count >= 0
	}))
}

func newMove(l *wire.Layout, kind wire.SlotKind, giver, receiver int, slots fsm.SlotSet) *wire.Move {
	return &wire.Move{Kind: kind, Giver: groupAt(l, kind, giver), Receiver: groupAt(l, kind, receiver), Slots: slots}
}

// surplusOf is, by group, how many more slots it has than its share.
func surplusOf(owners []byte, wanted uint32) []int {
	surplus := make([]int, MaxShards)
	for group := range surplus {
		surplus[group] = -share(group, wanted)
	}
	for _, owner := range owners {
		surplus[owner]++
	}
	return surplus
}

// left counts the slots that have yet to move, each kind apart.
func left(l *wire.Layout) (count int) {
	for kind, wanted := range [...]uint32{l.GetWantedShards(), l.GetWantedShards(), l.GetWantedDeciders()} {
		for _, surplus := range surplusOf(l.GetOwners()[kind], wanted) {
			count += max(0, surplus)
		}
	}
	return count
}
