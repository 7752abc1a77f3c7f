package explore

import (
	"fmt"
	"math/bits"
	"strconv"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
)

// The bounds of a case, which keep a world small.
const (
	maxShards   = 3
	maxRequests = 3
	maxAttempts = 4
	maxBranches = 8
	// maxUnbinds lets a name go away, come back and go again. Each is a new epoch, and so a new state.
	maxUnbinds = 3
)

// set holds branches, attempts or requests, a bit for each.
type set uint8

func (s set) has(other set) bool { return s&other == other }
func (s set) size() int          { return bits.OnesCount8(uint8(s)) }

// world is one state of the whole system. Its sets only grow.
type world struct {
	coordinator stateNumber
	shards      [maxShards]stateNumber
	listings    [maxShards]uint64 // the Swept messages under way, by listingBit

	// Branches.
	votedYes, failedCheck  set
	mayCommit, mayRollBack set // someone has read this verdict, and may send it
	committed, rolledBack  set // it was prepared, and has applied this outcome

	// Attempts.
	decidedCommit, decidedAbort set
	staged, fenced              set // someone has heard so
	answered, voting            set // the driver does one or the other

	// Requests.
	toldCommitted, toldAborted set
	// The cluster time until which the case's name must stay used up, and whether by a commit.
	nameHeldUntil Seconds
	nameCommitted bool
	nameAborted   bool
}

// system is a case, laid out as state machines and the steps between them.
type system struct {
	Case
	coordinator *group[*coordinator.State, coordinatorView]
	shards      []*group[*shard.State, shardView]
	requests    []*request
	attempts    []*attempt
	branches    []*branch
	steps       []step
}

type request struct {
	Request
	label    string
	index    int
	bit      set
	stored   *wire.Request
	attempts set
}

type attempt struct {
	label    string
	bit      set
	id       fsm.ID
	request  *request
	branches []*branch
	all      set // of its branches
}

type branch struct {
	participant
	label   string
	bit     set
	id      fsm.BranchID
	attempt *attempt
	shard   int
	ops     []*wire.Op
	writes  bool
}

func shardName(index int) string { return "shard-" + strconv.Itoa(index) }

// resource is the name that a case's databases share.
const resource = "orders"

// participant is how the coordinator knows a shard. Only a database has an identity.
type participant struct{ name, identity string }

func (s *system) participant(shard int) participant {
	if shard < s.Shards-s.Databases {
		return participant{name: shardName(shard)}
	}
	return participant{resource, shardName(shard)}
}

// counter is the key to which a request's writing branches add 1.
func (r *request) counter() string { return "count/" + r.label }

func newSystem(c Case) (*system, error) {
	s := &system{Case: c}
	for _, r := range c.Requests {
		s.addRequest(r)
	}
	if c.Shards > maxShards || len(s.requests) > maxRequests || len(s.attempts) > maxAttempts || len(s.branches) > maxBranches {
		return nil, fmt.Errorf("the case %q is too large", c.Name)
	}
	clusterConfig := &wire.ClusterConfig{Plan: &wire.Plan{Quota: 1 << 30, NameRetention: int64(c.NameRetention.duration())}}
	var err error
	if s.coordinator, err = newGroup("the coordinator", clusterConfig, coordinator.New, s.lookAtCoordinator); err != nil {
		return nil, err
	}
	for i := range c.Shards {
		g, err := newGroup(shardName(i), clusterConfig, shard.New, func(state *shard.State) shardView { return s.lookAtShard(i, state) })
		if err != nil {
			return nil, err
		}
		s.shards = append(s.shards, g)
	}
	s.addSteps()
	return s, nil
}

func (s *system) addRequest(given Request) {
	index := len(s.requests)
	r := &request{Request: given, label: string(rune('A' + index)), index: index, bit: 1 << index}
	r.stored = &wire.Request{Id: fsm.ID{Expires: r.Expires.duration(), High: uint64(index + 1)}.Wire(), Name: r.Name, Body: []byte(r.Body)}
	s.requests = append(s.requests, r)
	for n, expires := range r.Attempts {
		a := &attempt{label: r.label + strconv.Itoa(n+1), bit: 1 << len(s.attempts), request: r,
			id: fsm.ID{Expires: expires.duration(), High: uint64(index + 1), Low: uint32(n + 1)}}
		s.attempts = append(s.attempts, a)
		r.attempts |= a.bit
		for number, part := range r.Parts {
			b := &branch{label: fmt.Sprintf("%s/%d", a.label, number), bit: 1 << len(s.branches), attempt: a, participant: s.participant(part.Shard),
				id: fsm.BranchID{Attempt: a.id, Number: uint64(number)}, shard: part.Shard, ops: r.ops(part), writes: !part.ReadOnly}
			if r.OneRound {
				b.id.Number = 0
			}
			s.branches, a.branches = append(s.branches, b), append(a.branches, b)
			a.all |= b.bit
		}
	}
}

func (r *request) ops(part Part) []*wire.Op {
	if part.ReadOnly {
		return part.Ops
	}
	return append([]*wire.Op{{Kind: wire.Op_ADD, Key: r.counter(), Number: 1}}, part.Ops...)
}

// coordinatorView is what the invariants and recovery see of the coordinator.
type coordinatorView struct {
	now                           time.Duration
	commits                       uint64
	sequence                      [maxAttempts]uint64
	committed, aborted, forgotten set    // attempts
	staged                        set    // attempts
	commit, rollBack              set    // branches, by their verdicts
	complete                      set    // attempts with a closed set and a yes from each member
	bound                         string // the identity that has the resource's name
	epoch                         uint64 // of that resource
}

func (s *system) lookAtCoordinator(state *coordinator.State) coordinatorView {
	view := coordinatorView{now: state.Now(), commits: state.Commits(), epoch: state.Primary(resource).GetEpoch()}
	for _, binding := range state.Bindings() {
		view.bound = binding.GetIdentity()
	}
	for i, a := range s.attempts {
		record := state.Attempt(a.id)
		view.sequence[i] = record.GetSequence()
		switch record.GetState() {
		case wire.Attempt_COMMITTED:
			view.committed |= a.bit
		case wire.Attempt_ABORTED:
			view.aborted |= a.bit
		case wire.Attempt_FORGOTTEN:
			view.forgotten |= a.bit
		}
		if record.GetStaged() != nil {
			view.staged |= a.bit
		}
		if isComplete(record) {
			view.complete |= a.bit
		}
		for _, b := range a.branches {
			switch state.Verdict(b.name, b.id) {
			case coordinator.Commit:
				view.commit |= b.bit
			case coordinator.RollBack:
				view.rollBack |= b.bit
			}
		}
	}
	return view
}

func isComplete(record *wire.Attempt) bool {
	for _, vote := range record.GetVotes() {
		if value := vote.GetValue(); vote.GetMember() && value != wire.BranchVote_PREPARED && value != wire.BranchVote_READ_ONLY {
			return false
		}
	}
	return record.GetClosed()
}

// shardView is what the invariants and recovery see of a shard.
type shardView struct {
	prepared set
	unlocked set // branches with a key that a stranger could write
	counts   [maxRequests]int
}

func (s *system) lookAtShard(index int, state *shard.State) shardView {
	var view shardView
	for _, listed := range state.Survey().GetPrepared() {
		for _, b := range s.branches {
			if b.shard != index || !b.is(listed.GetId()) {
				continue
			}
			view.prepared |= b.bit
			for _, op := range b.ops {
				if state.Blocked(fsm.ID{}, shard.FootprintOf([]*wire.Op{{Kind: wire.Op_PUT, Key: op.GetKey()}})) == nil {
					view.unlocked |= b.bit
				}
			}
		}
	}
	// Locks would block a read.
	for chunk := range state.Snapshot() {
		for _, item := range chunk.GetShard().GetItems() {
			for _, r := range s.requests {
				if item.GetKey() == r.counter() {
					view.counts[r.index], _ = strconv.Atoi(string(item.GetValue()))
				}
			}
		}
	}
	return view
}

func (s *system) coordinatorIn(w *world) *coordinatorView {
	return &s.coordinator.states[w.coordinator].view
}

func (s *system) shardIn(w *world, index int) *shardView {
	return &s.shards[index].states[w.shards[index]].view
}

func (b *branch) is(id *wire.BranchId) bool { return b.id == fsm.BranchIDOf(id) }
