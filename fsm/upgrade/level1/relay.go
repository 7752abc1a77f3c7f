package level1

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

// Relays lists the relays by name. The list is replaced, never changed.
func (s *State) Relays() []*wire.RelayPlan { return s.relays }

// RelayObjection tells why a relay cannot be added, or is empty.
func (s *State) RelayObjection(plan *wire.RelayPlan) string {
	for _, other := range s.relays {
		switch {
		case proto.Equal(other, plan):
			return ""
		case other.GetName() == plan.GetName():
			return fmt.Sprintf("the relay %s exists with other settings; remove it first", plan.GetName())
		case other.GetResource() == plan.GetResource() && other.GetTable() == plan.GetTable():
			return DrainedAlready(other)
		}
	}
	if len(s.relays) >= api.MaxRelays {
		return fmt.Sprintf("the cluster has %d relays, which is the limit", len(s.relays))
	}
	return ""
}

func (s *State) findRelay(name string) (int, bool) {
	return slices.BinarySearchFunc(s.relays, name, func(plan *wire.RelayPlan, name string) int { return cmp.Compare(plan.GetName(), name) })
}

func (s *State) addRelay(plan *wire.RelayPlan) (objection string) {
	objection = s.RelayObjection(plan)
	if at, found := s.findRelay(plan.GetName()); objection == "" && !found {
		s.relays = slices.Insert(slices.Clone(s.relays), at, plan)
	}
	return objection
}

func (s *State) removeRelay(name string) (objection string) {
	at, found := s.findRelay(name)
	if !found {
		return NoSuchRelay(name)
	}
	s.relays = slices.Delete(slices.Clone(s.relays), at, at+1)
	return ""
}

// DrainedAlready is the objection to a second relay for one outbox.
func DrainedAlready(by *wire.RelayPlan) string {
	return fmt.Sprintf("the relay %s drains that outbox already, and each of two would miss what the other took", by.GetName())
}

// NoSuchRelay is the objection to an unknown name.
func NoSuchRelay(name string) string { return fmt.Sprintf("the cluster has no relay %.80q", name) }
