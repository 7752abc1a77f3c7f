package coordinator

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

// relays is the part that has the outbox relays' settings.
type relays struct {
	*common
	plans []*wire.RelayPlan // by name
}

func (r *relays) apply(command *wire.Command) (*wire.Result, error) {
	switch kind := command.GetKind().(type) {
	case *wire.Command_AddRelay:
		return r.answer(&wire.CoordinatorAnswer{Objection: r.addRelay(kind.AddRelay)})
	case *wire.Command_RemoveRelay:
		return r.answer(&wire.CoordinatorAnswer{Objection: r.removeRelay(kind.RemoveRelay)})
	default:
		return nil, nil
	}
}

func (r *relays) snapshot() []iter.Seq[*chunk] {
	return []iter.Seq[*chunk]{oneChunk(&chunk{Relays: r.plans})}
}

func (r *relays) restore(from *chunk) error {
	r.plans = append(r.plans, from.GetRelays()...)
	return nil
}

// Relays lists the relays by name. The list is replaced, never changed.
func (r *relays) Relays() []*wire.RelayPlan { return r.plans }

// RelayObjection tells why a relay cannot be added, or is empty.
func (r *relays) RelayObjection(plan *wire.RelayPlan) string {
	for _, other := range r.plans {
		switch {
		case proto.Equal(other, plan):
			return ""
		case other.GetName() == plan.GetName():
			return fmt.Sprintf("the relay %s exists with other settings; remove it first", plan.GetName())
		case other.GetResource() == plan.GetResource() && other.GetTable() == plan.GetTable():
			return DrainedAlready(other)
		}
	}
	if len(r.plans) >= api.MaxRelays {
		return fmt.Sprintf("the cluster has %d relays, which is the limit", len(r.plans))
	}
	return ""
}

func (r *relays) findRelay(name string) (int, bool) {
	return slices.BinarySearchFunc(r.plans, name, func(plan *wire.RelayPlan, name string) int { return cmp.Compare(plan.GetName(), name) })
}

func (r *relays) addRelay(plan *wire.RelayPlan) (objection string) {
	objection = r.RelayObjection(plan)
	if at, found := r.findRelay(plan.GetName()); objection == "" && !found {
		r.plans = slices.Insert(slices.Clone(r.plans), at, plan)
	}
	return objection
}

func (r *relays) removeRelay(name string) (objection string) {
	at, found := r.findRelay(name)
	if !found {
		return NoSuchRelay(name)
	}
	r.plans = slices.Delete(slices.Clone(r.plans), at, at+1)
	return ""
}

// DrainedAlready is the objection to a second relay for one outbox.
func DrainedAlready(by *wire.RelayPlan) string {
	return fmt.Sprintf("the relay %s drains that outbox already, and each of two would miss what the other took", by.GetName())
}

// NoSuchRelay is the objection to an unknown name.
func NoSuchRelay(name string) string { return fmt.Sprintf("the cluster has no relay %.80q", name) }
