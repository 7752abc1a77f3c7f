// Package layout says which group owns each slot, and which slots move next. It is part of the roster.
//
// Invariants:
//   - A layout is replaced, never changed.
//   - It shows a move only once the receiver serves the slots. So an old layout
//     leads to a former owner, which refuses, and never to a group that knows nothing of them.
//   - One move is under way at a time, and is never called off.
//   - A shard's name is never given out again.
package layout

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// These keep a node's Raft groups, each with its own files, few.
const (
	MaxShards   = 64
	MaxDeciders = 16
)

// Coordinator is the name of deciding group 0.
const Coordinator = "coordinator"

const shardPrefix = "shard-"

// Shard names the shard that was founded after so many others.
func Shard(number uint32) string { return shardPrefix + strconv.Itoa(int(number)) }

// IsShard reports whether a group is a shard.
func IsShard(group string) bool { return strings.HasPrefix(group, shardPrefix) }

// Decider names a deciding group. No SQL resource has a dot in its name.
func Decider(number uint32) string {
	if number == 0 {
		return Coordinator
	}
	return fmt.Sprintf("%s.%d", Coordinator, number)
}

// DeciderNumber undoes Decider.
func DeciderNumber(group string) (number uint32, ok bool) {
	digits, found := strings.CutPrefix(group, Coordinator+".")
	parsed, err := strconv.ParseUint(digits, 10, 32)
	return uint32(parsed), found && err == nil || group == Coordinator
}

// DecidersFor is how many deciding groups a coordinator of so many voters has by default.
// A fourth voter mostly stands in for one that is about to leave, and so gets no second group.
func DecidersFor(voters, replicas int) uint32 { return uint32(max(1, (voters+1)/max(3, replicas))) }

// Founding is the layout of a new cluster: each group has an equal range.
func Founding(shards, deciders uint32) *wire.Layout {
	l := &wire.Layout{Deciders: deciders, WantedShards: shards, WantedDeciders: deciders, Founded: shards}
	for i := range shards {
		l.Shards = append(l.Shards, &wire.Layout_Shard{Group: Shard(i)})
	}
	for _, groups := range [...]uint32{shards, shards, deciders} {
		owners := make([]byte, 0, fsm.Slots)
		for i := range groups {
			owners = append(owners, slices.Repeat([]byte{byte(i)}, share(int(i), groups))...)
		}
		l.Owners = append(l.Owners, owners)
	}
	return l
}

// share is how many slots a group has in the end, if so many are wanted.
func share(group int, wanted uint32) int {
	if group >= int(wanted) {
		return 0
	}
	return (group+1)*fsm.Slots/int(wanted) - group*fsm.Slots/int(wanted)
}

// Index is that of a place's shard, or the number of its deciding group.
func Index(l *wire.Layout, place fsm.Place) int {
	return int(l.GetOwners()[place.Kind()][place.Slot()])
}

// Owner names the group that has a place.
func Owner(l *wire.Layout, place fsm.Place) string { return groupAt(l, place.Kind(), Index(l, place)) }

func groupAt(l *wire.Layout, kind wire.SlotKind, index int) string {
	if kind == wire.SlotKind_NAMES {
		return Decider(uint32(index))
	}
	return l.GetShards()[index].GetGroup()
}

// Owned returns a group's slots of one kind.
func Owned(l *wire.Layout, group string, kind wire.SlotKind) fsm.SlotSet {
	if int(kind) >= len(l.GetOwners()) {
		return nil
	}
	index := indexOf(l, kind, group)
	return fsm.SlotsWhere(func(slot uint32) bool { return int(l.GetOwners()[kind][slot]) == index })
}

// indexOf is -1 for a group that can have no such slots.
func indexOf(l *wire.Layout, kind wire.SlotKind, group string) int {
	if kind != wire.SlotKind_NAMES {
		return slices.IndexFunc(l.GetShards(), func(s *wire.Layout_Shard) bool { return s.GetGroup() == group })
	}
	if number, ok := DeciderNumber(group); ok {
		return int(number)
	}
	return -1
}

// Removed names the shards that there have been, and are no more. None has a slot or a branch.
func Removed(l *wire.Layout) (groups []string) {
	for number := range l.GetFounded() {
		if indexOf(l, wire.SlotKind_KEYS, Shard(number)) < 0 {
			groups = append(groups, Shard(number))
		}
	}
	return groups
}

// NamePlace is where a name lies.
func NamePlace(name string) fsm.Place { return fsm.PlaceOf(wire.SlotKind_NAMES, fsm.Slot(name)) }

// RequestPlace is where a request across shards is decided: with its name, or else by its id.
func RequestPlace(id fsm.ID, name string) fsm.Place {
	if name != "" {
		return NamePlace(name)
	}
	return fsm.PlaceOf(wire.SlotKind_NAMES, uint32(id.High%fsm.Slots))
}
