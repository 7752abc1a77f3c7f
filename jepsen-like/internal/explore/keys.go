package explore

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
)

// KeysCase moves one key between two shards. Its clients write to either at any time, as by any layout.
type KeysCase struct {
	Name  string
	Tries int
	// Resent is a request in the key's place, and Apart one that also has a key which stays. Branch is a branch on each shard.
	Resent, Apart, Branch bool
	// Expires lets the giver see the requests' ids expire.
	Expires bool
	Expect  Milestones
}

// KeysCases take seconds together, and LongKeysCases minutes.
var (
	KeysCases = []KeysCase{
		{Name: "a resent request and two tries", Tries: 2, Resent: true, Expect: Moves | StartsOver | Replays},
		{Name: "branches and two tries", Tries: 2, Branch: true, Expect: Moves | StartsOver | Commits | RollsBack},
		{Name: "branches beside a resent request", Tries: 1, Resent: true, Branch: true, Expect: Moves | Replays | Commits | RollsBack},
		{Name: "a request that comes apart, and expiry", Tries: 1, Resent: true, Apart: true, Expires: true, Expect: Moves | Replays | Forgets},
	}
	LongKeysCases = []KeysCase{
		{Name: "all writers and two tries", Tries: 2, Resent: true, Apart: true, Branch: true, Expect: Moves | StartsOver | Replays | Commits | RollsBack},
		{Name: "requests, two tries and expiry", Tries: 2, Resent: true, Apart: true, Expires: true, Expect: Moves | StartsOver | Replays | Forgets},
	}
)

const movingKey, stayingKey = "k", "j"

// writers are the requests and the branches. Each adds its bit to the key, and emits an event.
const (
	resent set = 1 << iota
	apart
	firstBranch
)

type keysSeen struct {
	committed set
	// ruledOut has a request that went on to a deciding group, since no shard had decided it.
	ruledOut set
	// latest is the timestamp of the last commit, and proposals those of the prepared branches.
	latest    uint64
	proposals [2]uint64
}

type keysView struct {
	refuses, locked bool
	sum, events     int
	// scanned is how often a scan of all shards finds the key, by the epoch that it is sent with, or -1 if it gets no answer.
	scanned [2]int
	// rulesOut: it says that no shard has decided the request with two keys.
	rulesOut bool
}

func writerID(writer set) fsm.ID { return fsm.ID{Expires: time.Second, High: uint64(writer)} }

func writesOf(writer set) []*wire.Op {
	ops := []*wire.Op{{Kind: wire.Op_ADD, Key: movingKey, Number: int64(writer)},
		{Kind: wire.Op_EMIT, Key: shard.AggregateLock(movingKey), Event: &api.Event{Aggregateid: movingKey}}}
	if writer == apart {
		ops = append(ops, &wire.Op{Kind: wire.Op_PUT, Key: stayingKey})
	}
	return ops
}

func lookAtKeys(s *shard.State) (view keysView) {
	read := s.Read(&wire.Read{Ops: []*wire.Op{{Kind: wire.Op_GET, Key: movingKey}}})
	view.refuses, view.locked = read.GetMoved(), read.GetBlocked() != nil
	for _, found := range read.GetFound() {
		view.sum, _ = strconv.Atoi(string(found.GetItems()[0].GetValue()))
	}
	view.events = len(s.Peek(&wire.OutboxCall_Peek{Limit: 9}).GetEvents())
	for epoch := range view.scanned {
		view.scanned[epoch] = -1
		for _, found := range s.Read(&wire.Read{Ops: []*wire.Op{{Kind: wire.Op_SCAN, Key: movingKey, Epoch: uint64(epoch), PageBytes: 1 << 10}}}).GetFound() {
			view.scanned[epoch] = len(found.GetItems())
		}
	}
	recall := s.Recall(&wire.Recall{Request: writerID(apart).Wire(), Place: uint32(shard.PlaceOf(writesOf(apart)[0]))})
	view.rulesOut = recall.GetDecision() == nil && !recall.GetMoved() && !recall.GetTooOld()
	return view
}

type (
	keysWorld = moving[keysSeen]
	keys      struct {
		*mover[*shard.State, keysView, keysSeen]
	}
)

// MoveKeys visits every state of a case.
func MoveKeys(c KeysCase) (Report, error) {
	m, err := newMover[*shard.State, keysView, keysSeen](&wire.Plan{Features: fsm.Level2},
		&wire.Move{Number: 1, Kind: wire.SlotKind_KEYS, Slots: fsmtest.SlotsOf(movingKey)}, c.Tries, shard.New, lookAtKeys)
	if err != nil {
		return Report{}, err
	}
	k := keys{m}
	for at := range m.groups {
		if c.Resent {
			k.addRequest(at, "the resent request", resent)
		}
		if c.Apart {
			k.addRequest(at, "the request with two keys", apart)
		}
		if c.Branch {
			k.addBranch(at)
		}
	}
	if c.Expires {
		m.send(giver, "the time at which the ids expire", &wire.Command{Now: int64(time.Second), Kind: &wire.Command_Advance{Advance: &wire.Advance{}}}, nil, nil)
	}
	return m.explore(k.recall, k.check)
}

func (keys) noteCommit(w *keysWorld, writer set, at uint64) error {
	switch seen := &w.seen; {
	case seen.committed.has(writer):
		return errors.New("at most once: a request is applied again")
	case at <= seen.latest:
		return fmt.Errorf("ordered: a commit at %d follows one at %d", at, seen.latest)
	default:
		seen.committed, seen.latest = seen.committed|writer, at
		return nil
	}
}

func (k keys) addRequest(at int, what string, writer set) {
	k.send(at, what, &wire.Command{Kind: &wire.Command_Execute{Execute: &wire.Execute{Request: writerID(writer).Wire(), Ops: writesOf(writer)}}}, nil,
		func(w *keysWorld, result *wire.Result) error {
			answer := result.GetEvaluation()
			k.note(Replays, at == receiver && answer.GetReplayed())
			k.note(Forgets, at == receiver && w.seen.committed.has(writer) && answer.GetDecision() == nil && !answer.GetMoved())
			if answer.GetDecision() == nil || answer.GetReplayed() {
				return nil
			}
			return k.noteCommit(w, writer, answer.GetDecision().GetTimestamp())
		})
}

func (k keys) addBranch(at int) {
	writer := firstBranch << at
	id := fsm.BranchID{Attempt: writerID(writer)}.Wire()
	k.send(at, "Prepare", &wire.Command{Kind: &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: id, Ops: writesOf(writer)}}}, nil,
		func(w *keysWorld, result *wire.Result) error {
			w.seen.proposals[at] = max(w.seen.proposals[at], result.GetEvaluation().GetTimestamp())
			return nil
		})
	for _, commit := range [...]bool{true, false} {
		k.relay(at, fmt.Sprint("Finish with commit ", commit), func(w *keysWorld) message {
			if w.seen.proposals[at] == 0 {
				return 0
			}
			return k.intern(&wire.Command{Kind: &wire.Command_Finish{Finish: &wire.Finish{Branch: id, Commit: commit, Timestamp: w.seen.proposals[at]}}})
		}, func(w *keysWorld, _ *wire.Result) error {
			proposal := w.seen.proposals[at]
			k.note(Commits, commit && at == receiver && w.seen.committed.has(firstBranch))
			k.note(RollsBack, !commit)
			if w.seen.proposals[at] = 0; !commit {
				return nil
			}
			return k.noteCommit(w, writer, proposal)
		})
	}
}

// recall is a send by the new layout, which asks the receiver before it goes to a deciding group.
func (k keys) recall(w *keysWorld) {
	if k.view(w, receiver).own.rulesOut {
		w.seen.ruledOut |= apart
	}
}

func (k keys) check(w *keysWorld) error {
	committed := w.seen.committed
	for at, g := range k.groups {
		switch view := k.view(w, at); {
		case !view.owns && (!view.own.refuses || view.own.events > 0):
			return fmt.Errorf("one owner: %s shows what is not its own", g.name)
		case !view.owns && w.seen.proposals[at] != 0:
			return fmt.Errorf("atomic: a branch is prepared on %s, which does not have the key", g.name)
		case view.owns && (!view.own.locked && view.own.sum != int(committed) || view.own.events != committed.size()):
			return fmt.Errorf("whole: %s has the sum %d and %d events, and should have %d and %d", g.name, view.own.sum, view.own.events, committed, committed.size())
		}
	}
	from, to := &k.view(w, giver).own, &k.view(w, receiver).own
	for epoch := range from.scanned {
		if one, other := from.scanned[epoch], to.scanned[epoch]; min(one, other) >= 0 && one+other != min(1, int(committed)) {
			return fmt.Errorf("whole: a scan of both shards finds the key %d times", one+other)
		}
	}
	if w.seen.ruledOut&committed != 0 {
		return errors.New("at most once: a request that a shard has decided goes to a deciding group too")
	}
	return nil
}
