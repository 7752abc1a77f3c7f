package explore

import (
	"fmt"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/txnmgr"
)

// step is the arrival of one message.
type step struct {
	name    string
	enabled func(*world) bool // nil for always
	shard   int               // or toCoordinator
	command *wire.Command     // nil if it only reads
	number  int
	// heard is what the sender makes of the answer, or nil.
	heard func(*world, *wire.Result) error
}

const toCoordinator = -1

var (
	timedOut    = &wire.Refusal{Cause: api.Cause_unavailable}
	failedCheck = &wire.Refusal{Cause: api.Cause_check_failed}
)

func (s *system) add(each step) {
	each.number = len(s.steps)
	s.steps = append(s.steps, each)
}

func (s *system) addSteps() {
	for _, b := range s.branches {
		s.addBranch(b)
	}
	for _, a := range s.attempts {
		if a.request.Spanning {
			s.addSpanning(a)
		} else {
			s.addOneShot(a)
		}
		if a.request.OneRound {
			s.addOneRound(a)
		}
	}
	for _, r := range s.requests {
		if len(r.Attempts) == 0 {
			s.addAlone(r)
		}
	}
	if s.AbortName != "" {
		s.addNameAbort()
	}
	s.addBindings()
	s.addRecovery()
	s.addTime()
}

func (s *system) addBranch(b *branch) {
	at := shardName(b.shard)
	s.add(step{name: fmt.Sprintf("%s gets Prepare %s", at, b.label), shard: b.shard,
		command: &wire.Command{Kind: &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: b.id.Wire(), Ops: b.ops}}},
		heard: func(w *world, result *wire.Result) error {
			switch answer := result.GetEvaluation(); {
			case answer.GetRefusal().GetCause() == api.Cause_check_failed:
				w.failedCheck |= b.bit
			case answer.GetRefusal() == nil && answer.GetBlocked() == nil:
				w.votedYes |= b.bit
			}
			return nil
		}})
	finish := func(commit bool) *wire.Command {
		return &wire.Command{Kind: &wire.Command_Finish{Finish: &wire.Finish{Branch: b.id.Wire(), Commit: commit}}}
	}
	s.add(step{name: fmt.Sprintf("%s is told to commit %s", at, b.label), shard: b.shard, command: finish(true),
		enabled: func(w *world) bool { return w.mayCommit.has(b.bit) }})
	s.add(step{name: fmt.Sprintf("%s is told to roll back %s", at, b.label), shard: b.shard, command: finish(false),
		enabled: func(w *world) bool { return w.mayRollBack.has(b.bit) }})
}

func (b *branch) vote(value wire.BranchVote_Value, member bool) *wire.BranchVote {
	if value == wire.BranchVote_PREPARED && !b.writes {
		value = wire.BranchVote_READ_ONLY
	}
	vote := &wire.BranchVote{Participant: b.name, Number: b.id.Number, Value: value, Member: member}
	if value != wire.BranchVote_NONE { // a receipt names no database
		vote.Identity = b.identity
	}
	return vote
}

func (a *attempt) begin(name string, timeout Seconds) *wire.Command {
	return &wire.Command{Kind: &wire.Command_Begin{Begin: &wire.Begin{Attempt: a.id.Wire(), Name: name,
		Timeout: int64(timeout.duration()), Lease: int64(a.request.Lease.duration())}}}
}

// addOneShot adds what the driver of an attempt may send. It brings all votes at once.
func (s *system) addOneShot(a *attempt) {
	r := a.request
	send := func(what string, command *wire.Command, enabled func(*world) bool) {
		s.add(step{name: fmt.Sprintf("the coordinator hears of %s that %s", a.label, what), shard: toCoordinator,
			command: command,
			enabled: func(w *world) bool {
				return (enabled == nil || enabled(w)) && (command.GetVote() == nil || !w.answered.has(a.bit))
			},
			heard: func(w *world, result *wire.Result) error {
				if r.OneRound && command.GetVote() != nil {
					w.voting |= a.bit
				}
				return s.tellDecision(w, r, result.GetCoordinator().GetDecision())
			}})
	}
	vote := func(refusal *wire.Refusal, votes ...*wire.BranchVote) *wire.Command {
		return &wire.Command{Kind: &wire.Command_Vote{Vote: &wire.Vote{
			Attempt: a.id.Wire(), Votes: votes, Close: true, Refusal: refusal, Request: r.stored}}}
	}
	var yes []*wire.BranchVote
	for _, b := range a.branches {
		yes = append(yes, b.vote(wire.BranchVote_PREPARED, true))
		send(b.label+" failed a check", vote(failedCheck, b.vote(wire.BranchVote_REFUSED, true)),
			func(w *world) bool { return w.failedCheck.has(b.bit) })
	}
	send("all voted yes", vote(nil, yes...), func(w *world) bool { return w.votedYes.has(a.all) })
	send("a branch did not answer", vote(timedOut, a.branches[0].vote(wire.BranchVote_REFUSED, true)), nil)
	if r.Lease > 0 {
		send("its driver is alive", a.begin("", r.Expires), nil)
	}
	if r.Name == "" {
		// A driver gives up under a new id, so it may as well be one that never prepared.
		send("its driver gives the request up", &wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{
			Attempt: a.id.Wire(), Refusal: timedOut, Request: r.stored}}}, nil)
	}
}

// addSpanning adds what the owner and the participants of an open transaction may send.
func (s *system) addSpanning(a *attempt) {
	r := a.request
	send := func(what string, command *wire.Command, enabled func(*world) bool) {
		s.add(step{name: fmt.Sprintf("the coordinator hears of %s that %s", a.label, what), shard: toCoordinator,
			command: command, enabled: enabled,
			heard: func(w *world, result *wire.Result) error {
				return s.tell(w, r, txnmgr.ResultOf(result.GetCoordinator().GetAttempts()[0]))
			}})
	}
	vote := func(vote *wire.Vote) *wire.Command {
		vote.Attempt = a.id.Wire()
		return &wire.Command{Kind: &wire.Command_Vote{Vote: vote}}
	}
	send("it begins", a.begin(r.Name, r.Expires), nil)
	send("its lease is renewed", &wire.Command{Kind: &wire.Command_Renew{Renew: &wire.Renew{Attempt: a.id.Wire()}}}, nil)
	send("its owner aborts", &wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: a.id.Wire()}}}, nil)
	var members []*wire.BranchVote
	for _, b := range a.branches {
		refused := []*wire.BranchVote{b.vote(wire.BranchVote_REFUSED, false)}
		send(b.label+" votes yes", vote(&wire.Vote{Votes: []*wire.BranchVote{b.vote(wire.BranchVote_PREPARED, false)}}),
			func(w *world) bool { return w.votedYes.has(b.bit) })
		send(b.label+" failed a check", vote(&wire.Vote{Votes: refused, Refusal: failedCheck}),
			func(w *world) bool { return w.failedCheck.has(b.bit) })
		send(b.label+" did not answer", vote(&wire.Vote{Votes: refused, Refusal: timedOut}), nil)
		members = append(members, b.vote(wire.BranchVote_NONE, true))
	}
	// The owner may leave the last branch out, and may change its mind.
	for count := max(1, len(members)-1); count <= len(members); count++ {
		send(fmt.Sprintf("its owner closes it over the first %d of its branches", count),
			vote(&wire.Vote{Votes: members[:count], Close: true}), nil)
	}
}

// addAlone adds the sends of a request that one shard decides.
func (s *system) addAlone(r *request) {
	part := r.Parts[0]
	send := func(what string, execute *wire.Execute) {
		execute.Request = r.stored.GetId()
		s.add(step{name: fmt.Sprintf("%s %s %s", shardName(part.Shard), what, r.label), shard: part.Shard,
			command: &wire.Command{Kind: &wire.Command_Execute{Execute: execute}},
			heard: func(w *world, result *wire.Result) error {
				return s.tellDecision(w, r, result.GetEvaluation().GetDecision())
			}})
	}
	send("gets Execute", &wire.Execute{Ops: r.ops(part)})
	send("hears that a driver gives up", &wire.Execute{GiveUp: timedOut})
}

func (s *system) addBindings() {
	if s.Databases == 0 {
		return
	}
	s.add(step{name: "an operator unbinds " + resource, shard: toCoordinator,
		command: &wire.Command{Kind: &wire.Command_Unbind{Unbind: &wire.Unbind{Resource: resource}}},
		enabled: func(w *world) bool { return s.coordinatorIn(w).epoch < maxUnbinds }})
	for shard := s.Shards - s.Databases; shard < s.Shards; shard++ {
		identity := s.participant(shard).identity
		s.add(step{name: fmt.Sprintf("a node binds %s to %s", resource, identity), shard: toCoordinator,
			command: &wire.Command{Kind: &wire.Command_Bind{Bind: &wire.Binding{Resource: resource, Identity: identity}}}})
	}
}

func (s *system) addRecovery() {
	for _, a := range s.attempts {
		s.add(step{name: "recovery resolves " + a.label, shard: toCoordinator,
			command: &wire.Command{Kind: &wire.Command_Resolve{Resolve: &wire.Resolve{Attempts: []*wire.Id{a.id.Wire()}}}},
			enabled: func(w *world) bool { return w.votedYes&a.all != 0 }})
	}
	for shard := range s.Shards {
		for commits := uint64(1); commits <= uint64(len(s.requests)); commits++ {
			s.addListing(shard, commits)
		}
	}
}

func listingBit(commits uint64, unfinished set) uint64 {
	return 1 << ((commits-1)<<maxAttempts | uint64(unfinished))
}

// addListing adds a listing that began after a number of commits, which may be
// long ago, and the reports that can come of it.
func (s *system) addListing(shard int, commits uint64) {
	s.add(step{name: fmt.Sprintf("recovery lists %s, having seen %d commits", shardName(shard), commits),
		enabled: func(w *world) bool { return commits <= s.coordinatorIn(w).commits },
		heard: func(w *world, _ *wire.Result) error {
			var unfinished set
			for i, a := range s.attempts {
				if sequence := s.coordinatorIn(w).sequence[i]; s.shardIn(w, shard).prepared&a.all != 0 && 0 < sequence && sequence <= commits {
					unfinished |= a.bit
				}
			}
			w.listings[shard] |= listingBit(commits, unfinished)
			return nil
		}})
	for unfinished := range set(1) << len(s.attempts) {
		report := &wire.Swept{Participant: s.participant(shard).name, Identity: s.participant(shard).identity, Commits: commits}
		var labels []string
		for _, a := range s.attempts {
			if unfinished.has(a.bit) {
				report.Unfinished, labels = append(report.Unfinished, a.id.Wire()), append(labels, a.label)
			}
		}
		s.add(step{name: fmt.Sprintf("the coordinator hears that of %d commits, %s has not finished %v", commits, shardName(shard), labels),
			shard: toCoordinator, command: &wire.Command{Kind: &wire.Command_Swept{Swept: report}},
			enabled: func(w *world) bool { return w.listings[shard]&listingBit(commits, unfinished) != 0 }})
	}
}

func (s *system) addTime() {
	for now := Seconds(1); now <= s.Horizon; now++ {
		s.add(step{name: fmt.Sprintf("cluster time advances to %d s", now), shard: toCoordinator,
			command: &wire.Command{Kind: &wire.Command_Tick{Tick: &wire.Tick{To: int64(now.duration())}}},
			enabled: func(w *world) bool { return s.coordinatorIn(w).now >= (now - 1).duration() }})
		for shard := range s.Shards {
			// Any command carries the time. This one is about no branch.
			s.add(step{name: fmt.Sprintf("%s learns that cluster time has reached %d s", shardName(shard), now), shard: shard,
				command: &wire.Command{Now: int64(now.duration()), Kind: &wire.Command_Finish{Finish: &wire.Finish{Branch: fsm.BranchID{}.Wire()}}},
				enabled: func(w *world) bool { return s.coordinatorIn(w).now >= now.duration() }})
		}
	}
}
