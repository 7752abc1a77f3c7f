package coordinator

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/btree"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

// sagaPart has the sagas of level 1, encoded, until they have moved to the shards. Nothing moves them on meanwhile, and none joins them.
//
// Each leaves in the entry that commits its adoption by a shard. So it is in exactly one place, in a backup too.
type sagaPart struct {
	*common
	tcc *tccPart
	// Those with work left are apart, so that they can go first.
	active, final btree.Map[string, []byte]
	size          int64
}

// apply has the commands that were on their way at the raise count for nothing.
func (p *sagaPart) apply(command *wire.Command) (*wire.Result, error) {
	switch kind := command.GetSaga().GetKind().(type) {
	case *wire.SagaCommand_Start, *wire.SagaCommand_Steer:
		if name := command.GetSaga().GetSteer().GetName(); strings.HasPrefix(name, api.ReservationPrefix) {
			return &wire.Result{Saga: sagas.NoSuchSaga(name)}, nil
		}
		return &wire.Result{Saga: &wire.SagaAnswer{Objection: wire.SagaAnswer_MOVED}}, nil
	case *wire.SagaCommand_Report, *wire.SagaCommand_LeaderTerm:
		return &wire.Result{}, nil
	default:
		if command.GetSaga() != nil {
			return nil, fmt.Errorf("the saga command %T is %w", kind, fsm.ErrUnreadable)
		}
		return nil, nil
	}
}

func (p *sagaPart) bytes() int64 { return p.size }

func (p *sagaPart) get(name string) (encoded []byte) {
	if encoded, _ = p.active.Get(name); encoded == nil {
		encoded, _ = p.final.Get(name)
	}
	return encoded
}

func (p *sagaPart) remove(name string) {
	p.size -= int64(len(p.get(name)))
	p.active.Delete(name)
	p.final.Delete(name)
}

func (p *sagaPart) put(saga *wire.Saga, encoded []byte) {
	name, index := saga.GetStart().GetName(), &p.active
	if sagas.Final(saga.GetProgress()) {
		index = &p.final
	}
	p.remove(name)
	index.Set(name, encoded)
	p.size += int64(len(encoded))
}

func inOrder[T any](part func(name string, encoded []byte) T, indexes ...*btree.Map[string, []byte]) iter.Seq[T] {
	return func(yield func(T) bool) {
		more := true
		for _, index := range indexes {
			index.Scan(func(name string, encoded []byte) bool { more = more && yield(part(name, encoded)); return more })
		}
	}
}

func unpacked(encoded []byte) *wire.Saga {
	saga, _ := sagas.Unpack(encoded) // restore has checked it
	return saga
}

func (p *sagaPart) snapshot() []iter.Seq[*chunk] {
	frozen := inOrder(func(_ string, encoded []byte) []byte { return encoded }, p.active.Copy(), p.final.Copy())
	batches := fsm.Batches(frozen, func(saga []byte) int { return len(saga) })
	return []iter.Seq[*chunk]{fsm.Map(batches, func(b [][]byte) *chunk { return &chunk{Sagas: &wire.SagaChunk{Sagas: b}} })}
}

// restore passes on the TCC reservations, which level 1 kept among the sagas.
func (p *sagaPart) restore(from *chunk) error {
	for _, encoded := range from.GetSagas().GetSagas() {
		switch saga, ok := sagas.Unpack(encoded); {
		case !ok:
			return fmt.Errorf("a saga is %w", fsm.ErrUnreadable)
		case saga.GetStart().GetReservation() != nil:
			p.tcc.machine.Restore(0, []*wire.Saga{saga})
		default:
			p.put(saga, encoded)
		}
	}
	return nil
}

// suspendAll is for a state from a backup. It returns those that are under way.
func (p *sagaPart) suspendAll() (names []string) {
	for _, encoded := range p.active.Values() {
		if saga := unpacked(encoded); !sagas.Ended(saga.GetProgress()) {
			saga = sagas.Suspend(saga)
			p.put(saga, fsm.Pack(nil, saga))
			names = append(names, saga.GetStart().GetName())
		}
	}
	return names
}

// voteOnSagas is for an attempt that is a step of a saga at level 1, or that moves sagas.
func (a *attempts) voteOnSagas(attempt *wire.Attempt, command *wire.Vote) *wire.Attempt {
	// A shard does not hear of a step that commits here, and would run it again.
	if command.GetSaga() != nil || slices.ContainsFunc(command.GetMovedSagas(), func(name string) bool { return a.leaving.get(name) == nil }) {
		return a.abort(&wire.Abort{Attempt: command.GetAttempt(), Request: command.GetRequest(),
			Refusal: &wire.Refusal{Cause: api.Cause_check_failed, Reason: "the saga has moved on"}})
	}
	if attempt = a.vote(attempt, command); attempt.GetState() == wire.Attempt_COMMITTED {
		for _, name := range command.GetMovedSagas() {
			a.leaving.remove(name)
		}
	}
	return attempt
}

// Leaving yields the names of the sagas that have yet to move, those with work left first.
func (s *State) Leaving() iter.Seq[string] {
	return inOrder(func(name string, _ []byte) string { return name }, &s.sagas.active, &s.sagas.final)
}

// Sagas returns the reservations, and by their names the sagas that have yet to move.
func (s *State) Sagas() Sagas { return s.sagas }

// Get implements Sagas.
func (p *sagaPart) Get(name string) *wire.Saga {
	if encoded := p.get(name); encoded != nil {
		return unpacked(encoded)
	}
	return p.tcc.machine.Get(name)
}

// List implements Sagas.
func (p *sagaPart) List(request *api.ListSagasRequest, now time.Duration) *api.ListSagasResponse {
	page := sagas.NewPage()
	for _, r := range p.tcc.machine.All() {
		if page.Counts[sagas.State(r.GetProgress())]++; len(page.GetSagas()) < sagas.Limit(request) && sagas.Matches(r, request) {
			page.Sagas = append(page.Sagas, sagas.Summarize(r, now))
		}
	}
	return sagas.Merge(request, page)
}
