package coordinator

import (
	"fmt"
	"iter"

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
}

// assign picks the least timestamp that every member has agreed to.
func (t *timestamps) assign(attempt *wire.Attempt) uint64 {
	at := max(t.floor+1, uint64(t.now))
	for _, vote := range attempt.GetVotes() {
		if vote.GetMember() {
			at = max(at, vote.GetProposal())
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
		answer.Mark += r.commits + r.primary.GetEpoch()
		answer.Bindings, answer.Primaries = append(answer.Bindings, binding), append(answer.Primaries, r.primary)
	}
	return answer
}

// snapshot has nothing, since the header has the two timestamps.
func (*timestamps) snapshot() []iter.Seq[*chunk] { return nil }

func (t *timestamps) restore(from *chunk) error {
	if header := from.GetHeader(); header != nil {
		t.clock, t.floor = header.GetClock(), header.GetFloor()
	}
	return nil
}
