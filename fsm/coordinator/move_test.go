package coordinator

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/wire"
)

// Three deciding groups pass slots round between random requests, and must answer as one group that has them all.
func TestNamesThatMoveAnswerAsIfTheyHadNot(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			d := &deciders{Random: fsmtest.Random{Rand: rand.New(rand.NewPCG(seed, 0))}, t: t, seen: seen}
			plan := &wire.Plan{Features: fsm.Level2, NameRetention: seconds(4)}
			for _, plan := range []*wire.Plan{plan, plan, {Features: fsm.Level2, Layout: &wire.Layout{}}, {Features: fsm.Level2, Layout: &wire.Layout{}}} {
				d.groups = append(d.groups, fsmtest.New(t, New, plan))
				d.groups[len(d.groups)-1].Alone = seed >= 2
			}
			d.still, d.groups = d.groups[0], d.groups[1:]
			mover := fsmtest.Mover[*State]{Random: d.Random, Between: d.act, Drain: func(*fsmtest.Twin[*State]) { d.concludeAll() }}
			for range 8 {
				giver := d.owner(layout.NamePlace(fsmtest.Pick(d.Random, movingNames...)))
				slots := fsm.SlotsWhere(func(slot uint32) bool {
					return giver.Machine.slots.Owns(fsm.PlaceOf(wire.SlotKind_NAMES, slot)) && !d.OneIn(3)
				})
				mover.Move(giver, d.groups[(slices.Index(d.groups, giver)+1+d.IntN(2))%len(d.groups)], wire.SlotKind_NAMES, slots)
				d.checkNames()
			}
			d.checkBytes()
		})
	}
	for _, want := range []string{"reply", "frozen", "claimed", "superseded"} {
		if seen[want] == 0 {
			t.Errorf("no seed brought this about: %s", want)
		}
	}
}

var movingNames = []string{"a", "b", "c", "d", "e", "f"}

type deciders struct {
	fsmtest.Random
	t        *testing.T
	seen     map[string]int
	still    *fsmtest.Twin[*State]
	groups   []*fsmtest.Twin[*State]
	now      time.Duration
	ids      uint64
	requests []*wire.Request
	staged   []stagedIn
}

type stagedIn struct {
	group *fsmtest.Twin[*State]
	id    *wire.Id
}

// owner is nil between the hand-over and the activation.
func (d *deciders) owner(place fsm.Place) *fsmtest.Twin[*State] {
	if i := slices.IndexFunc(d.groups, func(g *fsmtest.Twin[*State]) bool { return g.Machine.slots.Owns(place) }); i >= 0 {
		return d.groups[i]
	}
	return nil
}

func (d *deciders) id() *wire.Id {
	d.ids++
	return &wire.Id{Expires: int64(d.now) + seconds(1+d.Int64N(5)), High: d.ids, Coordinator: 1}
}

func (d *deciders) request() *wire.Request {
	if len(d.requests) == 0 || d.OneIn(2) {
		d.requests = append(d.requests, &wire.Request{Id: d.id(), Name: fsmtest.Pick(d.Random, append(movingNames, "", "", "")...), Body: []byte{byte(d.IntN(4) / 3)},
			Reply: fsmtest.Pick(d.Random, nil, fsm.Pack(nil, &api.Answer{Name: fmt.Sprint(d.ids)}))})
	}
	return fsmtest.Pick(d.Random, d.requests[max(0, len(d.requests)-8):]...)
}

// both compares a group's answer with that of the one that never moves.
func (d *deciders) both(group *fsmtest.Twin[*State], command *wire.Command) *wire.CoordinatorAnswer {
	command.Now = int64(d.now)
	got, want := group.Apply(command).GetCoordinator(), d.still.Apply(command).GetCoordinator()
	if !proto.Equal(unnumbered(got), unnumbered(want)) {
		d.t.Fatalf("%v gives %v, want %v", command, got, want)
	}
	return got
}

// unnumbered leaves out each group's own count of its commits.
func unnumbered(answer *wire.CoordinatorAnswer) *wire.CoordinatorAnswer {
	answer = proto.CloneOf(answer)
	for _, attempt := range answer.GetAttempts() {
		attempt.Sequence = 0
	}
	return answer
}

func (d *deciders) act() {
	for range d.IntN(5) {
		id, request := d.id(), d.request()
		place, group := placeOf(fsm.IDOf(id), request), fsmtest.Pick(d.Random, d.groups...)
		if owner := d.owner(place); owner != nil && !d.OneIn(5) {
			group = owner
		}
		command := fsmtest.Pick(d.Random,
			&wire.Command{Kind: &wire.Command_Vote{Vote: &wire.Vote{Attempt: id, Request: request, Close: true,
				Votes: []*wire.BranchVote{{Participant: "A", Member: true, Value: wire.BranchVote_PREPARED, Proposal: d.ids}}}}},
			&wire.Command{Kind: &wire.Command_Stage{Stage: &wire.Stage{Attempt: id, Request: request, Members: []string{"A"}}}},
			&wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: id, Request: request, Refusal: &wire.Refusal{Cause: fsmtest.Pick(d.Random, api.Cause_refused, api.Cause_conflict)}}}})
		switch {
		case d.OneIn(10):
			d.now += time.Second
		case d.OneIn(6):
			d.concludeAll()
		case !group.Machine.slots.Serves(place):
			if answer := group.Apply(command).GetCoordinator(); !answer.GetDeferred() || answer.GetDecision() != nil {
				d.t.Fatalf("a group that does not serve its slot answers %v with %v", command, answer)
			}
			if group == d.owner(place) {
				d.seen["frozen"]++
			}
		default:
			d.note(group, d.both(group, command))
		}
	}
}

func (d *deciders) note(group *fsmtest.Twin[*State], answer *wire.CoordinatorAnswer) {
	switch attempt := answer.GetAttempts()[0]; {
	case attempt.GetStaged() != nil:
		d.staged = append(d.staged, stagedIn{group, attempt.GetId()})
	case answer.GetDeferred():
		d.seen["claimed"]++
	case answer.GetDecision().GetReply() != nil:
		d.seen["reply"]++
	case attempt.GetSupersededBy() != nil:
		d.seen["superseded"]++
	}
}

func (d *deciders) concludeAll() {
	for _, each := range d.staged {
		d.both(each.group, &wire.Command{Kind: &wire.Command_Conclude{Conclude: &wire.Conclude{Outcomes: []*wire.Conclude_Outcome{
			{Attempt: each.id, Timestamp: d.ids, Refusal: fsmtest.Pick(d.Random, nil, nil, Silent)}}}}})
	}
	d.staged = nil
}

func (d *deciders) tick(group *fsmtest.Twin[*State]) {
	group.Apply(&wire.Command{Now: int64(d.now), Kind: &wire.Command_Tick{Tick: &wire.Tick{}}})
}

func (d *deciders) checkNames() {
	d.tick(d.still)
	for _, name := range movingNames {
		lookup, owner := &wire.Lookup{Name: name}, d.owner(layout.NamePlace(name))
		d.tick(owner)
		for _, group := range d.groups {
			got, want := group.Machine.Lookup(lookup), d.still.Machine.Lookup(lookup).GetDecision()
			if group != owner {
				want = nil
			}
			if got.GetDeferred() == (group == owner) || !proto.Equal(got.GetDecision(), want) {
				d.t.Fatalf("the name %s gives %v, want %v", name, got, want)
			}
		}
	}
}

// checkBytes compares the names' quota after the purge, and has all of them expire.
func (d *deciders) checkBytes() {
	d.tick(d.still)
	count, bytes := d.still.Machine.requests.names.count, d.still.Machine.requests.names.bytes
	for _, group := range d.groups {
		fsmtest.Purge(group)
		d.tick(group)
		count, bytes = count-group.Machine.requests.names.count, bytes-group.Machine.requests.names.bytes
	}
	if count != 0 || bytes != 0 {
		d.t.Fatalf("the groups count %d names and %d bytes too few", int64(count), bytes)
	}
	d.now += time.Hour
	for _, group := range d.groups {
		d.tick(group)
		d.tick(group) // the sweep may have to go round
		for key := range fsm.RowsOf(group.Machine.rows.Snapshot()) {
			d.t.Fatalf("the row %q is left", key)
		}
		if names := group.Machine.requests.names; names.count != 0 || names.stale != 0 || names.bytes != 0 {
			d.t.Fatalf("with no row a group counts %v", names.totals())
		}
	}
}

func TestAFullCoordinatorLeavesAnotherGroupsNameUnused(t *testing.T) {
	group := fsmtest.New(t, New, &wire.Plan{Features: fsm.Level2, Layout: &wire.Layout{}})
	group.Apply(&wire.Command{Kind: &wire.Command_Configure{Configure: &wire.Settings{Version: 1, Quota: 8}}})
	for i := range uint64(2) {
		begin := &wire.Begin{Attempt: &wire.Id{High: i + 1, Expires: seconds(9)}, Name: "a", Timeout: seconds(5)}
		attempt := group.Apply(&wire.Command{Kind: &wire.Command_Begin{Begin: begin}}).GetCoordinator().GetAttempts()[0]
		if full := attempt.GetRefusal() != nil; full == attempt.GetNameElsewhere() || i == 1 && !full {
			t.Errorf("attempt %d is %v", i, attempt)
		}
	}
}
