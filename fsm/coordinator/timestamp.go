package coordinator

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/decree/decree/internal/wire"
)

// timestamps is the part that gives each commit its timestamp, and cuts the order of commits for readers of SQL databases.
//
// A reader logs a hold, waits until the databases show every commit so far, fixes its snapshots there, and logs
// a release. The leader keeps votes back meanwhile, but nothing rests on that: the cut counts only if the release
// finds that nothing has committed in those databases since the hold, and that none of them has failed over.
type timestamps struct {
	*common
	clock uint64 // no commit has a greater one
	floor uint64 // that of the last cut; later commits are above it
	// branches counts the commits in each database, by its identity, since it may have several names.
	branches map[string]uint64
}

// assign picks the least timestamp that every member has agreed to.
func (t *timestamps) assign(attempt *wire.Attempt) uint64 {
	at := max(t.floor+1, uint64(t.now))
	if attempt.GetId().GetCoordinator() != 0 {
		at = 0 // a snapshot asks the shards and the coordinator for their clocks, and no other group
	}
	for _, vote := range attempt.GetVotes() {
		if vote.GetMember() {
			at = max(at, vote.GetProposal())
		}
		if binding := t.state.bindings[vote.GetParticipant()]; binding != nil && vote.GetMember() && vote.GetValue() == wire.BranchVote_PREPARED {
			t.branches[binding.GetIdentity()]++
		}
	}
	t.clock = max(t.clock, at)
	return at
}

// Clock is a timestamp of the present, at or above every commit's.
func (t *timestamps) Clock() uint64 { return max(t.clock, uint64(t.now), 1) }

func (t *timestamps) apply(command *wire.Command) (*wire.Result, error) {
	switch kind := command.GetKind().(type) {
	case *wire.Command_Hold:
		return t.answer(t.mark(kind.Hold))
	case *wire.Command_Release:
		answer := t.mark(kind.Release)
		if answer.GetObjection() == "" && answer.GetMark() == kind.Release.GetMark() {
			t.clock = max(t.Clock(), kind.Release.GetTimestamp())
			t.floor, answer.Timestamp = t.clock, t.clock
		}
		return t.answer(answer)
	default:
		return nil, nil
	}
}

// mark sums counters that only grow, so the same sum means that none has moved.
func (t *timestamps) mark(hold *wire.Hold) *wire.CoordinatorAnswer {
	answer := &wire.CoordinatorAnswer{}
	for _, name := range hold.GetResources() {
		binding, r := t.state.bindings[name], t.state.byName[name]
		if binding == nil {
			return &wire.CoordinatorAnswer{Objection: fmt.Sprintf("the cluster knows no resource %q", name)}
		}
		answer.Mark += t.branches[binding.GetIdentity()] + r.primary.GetEpoch()
		answer.Bindings, answer.Primaries = append(answer.Bindings, binding), append(answer.Primaries, r.primary)
	}
	for _, binding := range OtherNames(t.state.Bindings(), hold.GetResources()) {
		answer.Bindings, answer.Primaries = append(answer.Bindings, binding), append(answer.Primaries, t.state.Primary(binding.GetResource()))
	}
	return answer
}

// OtherNames picks the bindings of the same databases as some resources', but not those themselves.
func OtherNames(all []*wire.Binding, resources []string) (others []*wire.Binding) {
	named := func(b *wire.Binding) bool { return slices.Contains(resources, b.GetResource()) }
	for _, other := range all {
		if !named(other) && slices.ContainsFunc(all, func(b *wire.Binding) bool { return b.GetIdentity() == other.GetIdentity() && named(b) }) {
			others = append(others, other)
		}
	}
	return others
}

// snapshot leaves the two timestamps to the header.
func (t *timestamps) snapshot() []iter.Seq[*chunk] {
	counts := &chunk{}
	for _, identity := range slices.Sorted(maps.Keys(t.branches)) {
		counts.DatabaseCommits = append(counts.DatabaseCommits, &wire.DatabaseCommits{Identity: identity, Count: t.branches[identity]})
	}
	return []iter.Seq[*chunk]{oneChunk(counts)}
}

func (t *timestamps) restore(from *chunk) error {
	for _, each := range from.GetDatabaseCommits() {
		t.branches[each.GetIdentity()] = each.GetCount()
	}
	if header := from.GetHeader(); header != nil {
		t.clock, t.floor = header.GetClock(), header.GetFloor()
	}
	return nil
}
