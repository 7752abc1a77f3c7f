package explore

import (
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/wire"
)

// NamesCase has the coordinator, another deciding group, and a name that may move between them. Every shard and database votes yes.
type NamesCase struct {
	Name  string
	Tries int
	// Away has the name start in the other group.
	Away bool
	// Voted and Spanning are the coordinator's to decide. OneShot has an attempt in each group, and so has Abort.
	Voted, Spanning, OneShot, Abort bool
	// Unnamed leaves the OneShot to its id.
	Unnamed bool
	// Expires lets the coordinator's attempts expire, and be forgotten.
	Expires bool
	Expect  Milestones
}

// NamesCases take seconds together, and LongNamesCases minutes.
var (
	NamesCases = []NamesCase{
		{Name: "a name's branch, and forgetting", Away: true, Voted: true, OneShot: true, Expires: true, Expect: Commits | RollsBack | Replays | Forgets},
		{Name: "two branches of a name, and its abort", Away: true, Voted: true, Spanning: true, Abort: true, Expect: Commits | RollsBack | Replays | AbortsName},
		{Name: "a name that leaves the coordinator", Tries: 1, Spanning: true, OneShot: true, Expect: Moves | Commits | Replays},
		{Name: "a name that comes to the coordinator", Tries: 1, Away: true, Voted: true, Abort: true, Expect: Moves | Commits | AbortsName},
		{Name: "a request's id and two tries", Tries: 2, OneShot: true, Unnamed: true, Expect: Moves | StartsOver | Replays},
	}
	LongNamesCases = []NamesCase{
		{Name: "all who use a name that leaves", Tries: 1, Voted: true, Spanning: true, OneShot: true, Expect: Moves | Commits | RollsBack | Replays},
		{Name: "a name that comes, and forgetting", Tries: 1, Away: true, Voted: true, OneShot: true, Expires: true, Expect: Moves | Commits | Replays | Forgets},
		{Name: "a name's branch and two tries", Tries: 2, Voted: true, Abort: true, Expect: Moves | StartsOver | Commits | AbortsName},
	}
)

const (
	theName = "n"
	// The attempts, of which the first two may have a branch of the name.
	voted, spanning, oneShot, nameAbort = 0, 1, 2, 4
	nameAttempts                        = 6
)

var keeperName = layout.Decider(1)

func nameAttempt(index int) fsm.ID {
	if index < oneShot {
		return fsm.ID{Expires: time.Second, High: uint64(index)}
	}
	return fsm.ID{Expires: time.Hour, High: uint64(index)}
}

type namesSeen struct {
	// decided has the attempts that have committed, or whose abort has consumed the name.
	decided                         set
	claimed, mayCommit, mayRollBack set
	// superseded is the coordinator's word of an earlier outcome, by attempt.
	superseded [oneShot]message
	swept      bool
}

type namesView struct {
	now                       time.Duration
	commits                   uint64
	holds, commit, rollBack   set // branches of the name
	forgotten                 set
	committed, aborted, taken bool // the name; taken is by a claim
}

func lookAtNames(s *coordinator.State) namesView {
	answer := s.Lookup(&wire.Lookup{Name: theName})
	decision := answer.GetDecision()
	view := namesView{now: s.Now(), commits: s.Commits(), taken: answer.GetLatest().GetStaged() != nil,
		committed: decision != nil && decision.GetRefusal() == nil, aborted: decision.GetRefusal() != nil}
	for _, branch := range s.Survey().GetPrepared() {
		view.holds |= 1 << branch.GetId().GetAttempt().GetHigh()
	}
	for index := range oneShot {
		switch s.Verdict(keeperName, fsm.BranchID{Attempt: nameAttempt(index)}) {
		case coordinator.Commit:
			view.commit |= 1 << index
		case coordinator.RollBack:
			view.rollBack |= 1 << index
		}
		if s.Attempt(nameAttempt(index)).GetState() == wire.Attempt_FORGOTTEN {
			view.forgotten |= 1 << index
		}
	}
	return view
}

type (
	namesWorld = moving[namesSeen]
	names      struct {
		*mover[*coordinator.State, namesView, namesSeen]
		NamesCase
		// first is which of the two groups is the coordinator, and keeper the other.
		first, keeper int
	}
)

// MoveNames visits every state of a case.
func MoveNames(c NamesCase) (Report, error) {
	n := names{NamesCase: c, first: giver, keeper: receiver}
	if c.Away {
		n.first, n.keeper = receiver, giver
	}
	request := &wire.Request{Id: fsm.ID{Expires: time.Hour, High: nameAttempts}.Wire(), Name: theName}
	if c.Unnamed {
		request.Name = ""
	}
	slot := layout.RequestPlace(fsm.IDOf(request.GetId()), request.GetName()).Slot()
	var err error
	if n.mover, err = newMover[*coordinator.State, namesView, namesSeen](&wire.Plan{Features: fsm.Level2, NameRetention: int64(time.Hour)},
		&wire.Move{Number: 1, Kind: wire.SlotKind_NAMES, Slots: fsm.SlotsWhere(func(each uint32) bool { return each == slot })}, c.Tries, coordinator.New, lookAtNames); err != nil {
		return Report{}, err
	}
	if c.Voted {
		n.addVoted()
	}
	if c.Spanning {
		n.addSpanning()
	}
	for at := range n.groups {
		if c.OneShot {
			n.addOneShot(at, request)
		}
		if c.Abort {
			n.addAbort(at)
		}
	}
	if c.Expires {
		n.addExpiry()
	}
	return n.explore(n.listen, n.check)
}

// decide is for a command that may commit an attempt.
func (n names) decide(index int) func(*namesWorld, *wire.Result) error {
	return func(w *namesWorld, result *wire.Result) error {
		answer := result.GetCoordinator()
		attempt := answer.GetAttempts()[0]
		if attempt.GetState() == wire.Attempt_COMMITTED {
			w.seen.decided |= 1 << index
		}
		for _, told := range [...]*wire.Decision{answer.GetDecision(), attempt.GetSupersededBy()} {
			if told != nil && told.GetRefusal() == nil && w.seen.decided%(1<<nameAbort) == 0 {
				return errors.New("honest: a client is told committed, and nothing has")
			}
		}
		n.note(Replays, attempt.GetSupersededBy() != nil)
		return nil
	}
}

func vote(index int, request *wire.Request, votes ...*wire.BranchVote) *wire.Command {
	return &wire.Command{Kind: &wire.Command_Vote{Vote: &wire.Vote{Attempt: nameAttempt(index).Wire(), Close: true, Request: request, Votes: votes}}}
}

// addBranch adds the claim of the name for one of the coordinator's attempts, and all that may follow.
func (n names) addBranch(index int, label string, elsewhere *wire.Request, supersede func(earlier *wire.Decision) *wire.Command) {
	id, bit := nameAttempt(index), set(1)<<index
	n.send(n.keeper, "the claim of "+label, &wire.Command{Kind: &wire.Command_Stage{Stage: &wire.Stage{Attempt: id.Wire(), Request: &wire.Request{Name: theName}}}}, nil,
		func(w *namesWorld, result *wire.Result) error {
			if answer := result.GetCoordinator(); answer.GetDecision() != nil {
				w.seen.superseded[index] = n.intern(supersede(answer.GetDecision()))
			} else if answer.GetAttempts()[0].GetStaged() != nil {
				w.seen.claimed |= bit
			}
			return nil
		})
	n.send(n.first, "the votes of "+label+" with its name's", vote(index, elsewhere, &wire.BranchVote{Participant: keeperName, Value: wire.BranchVote_PREPARED, Member: true}),
		func(w *namesWorld) bool { return w.seen.claimed.has(bit) }, n.decide(index))
	n.relay(n.first, "word that the name of "+label+" is consumed", func(w *namesWorld) message { return w.seen.superseded[index] }, n.decide(index))
	n.send(n.first, "an abort of "+label, &wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: id.Wire()}}}, nil, n.decide(index))
	n.send(n.keeper, "the commit of "+label, conclusion(id, nil), func(w *namesWorld) bool { return w.seen.mayCommit.has(bit) }, nil)
	n.send(n.keeper, "the roll-back of "+label, conclusion(id, coordinator.Cancelled), func(w *namesWorld) bool { return w.seen.mayRollBack.has(bit) }, nil)
}

func (n names) addVoted() {
	const label = "the voted request"
	id := nameAttempt(voted).Wire()
	n.send(n.first, "the votes of "+label, vote(voted, &wire.Request{Id: id, Name: theName}), nil, n.decide(voted))
	n.addBranch(voted, label, &wire.Request{Id: id, Name: theName, NameElsewhere: true}, func(earlier *wire.Decision) *wire.Command {
		return vote(voted, &wire.Request{Id: id, Name: theName, NameElsewhere: true, SupersededBy: earlier})
	})
}

func (n names) addSpanning() {
	const label = "the spanning transaction"
	id := nameAttempt(spanning).Wire()
	n.send(n.first, "the Begin of "+label, &wire.Command{Kind: &wire.Command_Begin{Begin: &wire.Begin{Attempt: id, Name: theName, Timeout: int64(time.Second)}}}, nil, n.decide(spanning))
	n.send(n.first, "the votes of "+label, vote(spanning, nil), nil, n.decide(spanning))
	n.addBranch(spanning, label, nil, func(earlier *wire.Decision) *wire.Command {
		return &wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: id, Request: &wire.Request{Name: theName, NameElsewhere: true, SupersededBy: earlier}}}}
	})
}

func (n names) addOneShot(at int, request *wire.Request) {
	index := oneShot + at
	id := nameAttempt(index)
	n.send(at, "the one-shot request's Stage", &wire.Command{Kind: &wire.Command_Stage{Stage: &wire.Stage{Attempt: id.Wire(), Request: request, Members: []string{shardName(0)}}}}, nil, n.decide(index))
	n.send(at, "the one-shot request's commit", conclusion(id, nil), nil, n.decide(index))
	n.send(at, "the one-shot request's votes", vote(index, request, &wire.BranchVote{Participant: shardName(0), Value: wire.BranchVote_PREPARED, Member: true}), nil, n.decide(index))
}

func (n names) addAbort(at int) {
	id := nameAttempt(nameAbort + at).Wire()
	n.send(at, "an abort of the name", &wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: id, Refusal: &wire.Refusal{Cause: api.Cause_refused},
		Request: &wire.Request{Id: nameAttempt(nameAbort).Wire(), Name: theName}}}}, nil,
		func(w *namesWorld, result *wire.Result) error {
			if result.GetCoordinator().GetDecision().GetRefusal() != nil {
				w.seen.decided |= 1 << nameAbort
			}
			return nil
		})
}

func (n names) addExpiry() {
	expired := &wire.Command{Now: int64(time.Second), Kind: &wire.Command_Tick{Tick: &wire.Tick{}}}
	n.send(n.first, "the time at which its attempts expire", expired, nil, nil)
	n.send(n.keeper, "the time at which those attempts expire", expired, func(w *namesWorld) bool { return n.view(w, n.first).own.now > 0 }, nil)
	n.send(n.first, "a listing without the name's branch", &wire.Command{Kind: &wire.Command_Swept{Swept: &wire.Swept{Participant: keeperName, Commits: 1}}},
		func(w *namesWorld) bool { return w.seen.swept }, nil)
}

func (n names) check(w *namesWorld) error {
	seen, first, keeper := &w.seen, &n.view(w, n.first).own, &n.view(w, n.keeper).own
	n.note(Commits, seen.mayCommit != 0 && keeper.committed)
	n.note(RollsBack, seen.claimed&seen.mayRollBack&^keeper.holds != 0 && seen.decided == 0)
	n.note(Forgets, first.forgotten&seen.mayCommit != 0)
	n.note(AbortsName, seen.decided.has(1<<nameAbort))
	if seen.decided.size() > 1 {
		return fmt.Errorf("at most once: the attempts %06b have all decided one name or request", seen.decided)
	}
	for at, g := range n.groups {
		view, aborted := n.view(w, at), seen.decided.has(1<<nameAbort)
		switch committed := seen.decided != 0 && !aborted; {
		case !view.owns && (view.own.committed || view.own.aborted || view.own.taken):
			return fmt.Errorf("one owner: %s answers for a name that is not its own", g.name)
		case view.owns && !n.Unnamed && (view.own.aborted != aborted || view.own.committed != committed && (!committed || !view.own.taken)):
			return fmt.Errorf("honest: %s tells another outcome of the name than it has had", g.name)
		}
	}
	return nil
}

// listen has recovery read the coordinator's verdicts and list the keeper's branches, which it may act on at any later time.
func (n names) listen(w *namesWorld) {
	first, keeper := &n.view(w, n.first).own, &n.view(w, n.keeper).own
	w.seen.mayCommit |= first.commit & w.seen.claimed
	w.seen.mayRollBack |= first.rollBack & w.seen.claimed
	w.seen.swept = w.seen.swept || n.Expires && first.commits > 0 && keeper.holds&first.commit == 0
}
