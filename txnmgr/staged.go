package txnmgr

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"golang.org/x/sync/errgroup"
)

// One round: the set of branches is logged while the shards prepare, and the attempt has committed once all of those entries
// are. Only the client's answer comes that early. No branch is finished until the deciding group has logged the outcome.
//
// The driver alone may give that answer, so it may also abort an attempt for which it has not. Anybody else has to fence a member first.

var unstaged = func() <-chan bool {
	closed := make(chan bool)
	close(closed)
	return closed
}()

// stage logs the poll's set of branches in the background, if the attempt can take one round. The channel tells whether that has happened.
func (d *driver) stage(ctx context.Context, p *poll) <-chan bool {
	// After a refusal the parts are asked in turn, which takes two rounds in any case.
	if !d.Blind || d.obstacle != nil || d.router.Level() < fsm.Level2 {
		return unstaged
	}
	id := p.options.Branch.Attempt
	group, members := layout.Decider(id.Coordinator), make([]string, len(p.parts))
	for i, part := range p.parts {
		// Recovery will need a majority of each. With other voters, a shard that is down could keep the rest in doubt.
		if members[i] = part.Participant().Name(); !d.router.SameVoters(group, members[i]) {
			return unstaged
		}
	}
	if d.Reply != nil && d.Review() != nil { // that pays for logging the reply
		return unstaged
	}
	stage, staged := &wire.Stage{Attempt: id.Wire(), Request: d.record(nil), Members: members, Age: int64(d.Age)}, make(chan bool, 1)
	go func() {
		pace.GrowStack()
		attempt, _, _ := d.decide(ctx, id, &wire.Command{Kind: &wire.Command_Stage{Stage: stage}}) // or else the votes take a second round
		staged <- attempt.GetStaged() != nil
	}()
	return staged
}

// commitStaged answers for an attempt whose set and votes are all logged, and has the outcome logged in the background.
func (m *Manager) commitStaged(id fsm.ID, votes []*wire.BranchVote) rm.Result {
	faults.At(faults.AllPrepared)
	faults.At(faults.Decided) // by the same entries
	outcome := &wire.Conclude_Outcome{Attempt: id.Wire()}
	for _, vote := range votes {
		outcome.Timestamp = max(outcome.GetTimestamp(), vote.GetProposal())
	}
	m.conclusions[id.Coordinator].Add(outcome, func(all []*wire.Conclude_Outcome) {
		ctx, cancel := context.WithTimeout(m.life, finishTimeout)
		defer cancel()
		answer, err := command(ctx, m.router, id.Coordinator, conclusion(all...))
		if err != nil {
			return // recovery comes to the same outcome
		}
		for _, attempt := range answer.GetAttempts() {
			m.finish(ctx, attempt, attempt.GetVotes())
		}
	})
	return rm.Result{Outcome: api.Outcome_committed, Timestamp: outcome.GetTimestamp()}
}

func conclusion(outcomes ...*wire.Conclude_Outcome) *wire.Command {
	return &wire.Command{Kind: &wire.Command_Conclude{Conclude: &wire.Conclude{Outcomes: outcomes}}}
}

// fence finds a staged attempt's outcome without its driver: a commit if every member has prepared, and otherwise an abort for the given reason.
func fence(ctx context.Context, shards rm.Shards, attempt *wire.Attempt, why *wire.Refusal) (*wire.Conclude_Outcome, error) {
	members := attempt.GetVotes()
	votes, errs := make([]rm.Vote, len(members)), make([]error, len(members))
	var fences sync.WaitGroup
	for i, member := range members {
		fences.Go(func() {
			votes[i], errs[i] = shards.Shard(member.GetParticipant()).Fence(ctx, fsm.BranchID{Attempt: fsm.IDOf(attempt.GetId())})
		})
	}
	fences.Wait()
	if slices.ContainsFunc(votes, func(vote rm.Vote) bool { return vote.Refusal != nil }) {
		return &wire.Conclude_Outcome{Attempt: attempt.GetId(), Refusal: why}, nil
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	last := slices.MaxFunc(votes, func(a, b rm.Vote) int { return cmp.Compare(a.Proposal, b.Proposal) })
	return &wire.Conclude_Outcome{Attempt: attempt.GetId(), Timestamp: last.Proposal}, nil
}

// abortStaged aborts a staged attempt unless it has committed, and returns its record.
func (m *Manager) abortStaged(ctx context.Context, attempt *wire.Attempt, why *wire.Refusal) (*wire.Attempt, error) {
	outcome, err := fence(ctx, m.shards, attempt, why)
	if err == nil {
		attempt, _, err = m.decide(ctx, fsm.IDOf(attempt.GetId()), conclusion(outcome))
	}
	return attempt, err
}

// concludeStaged is recovery for the staged attempts whose drivers have gone silent. The sweeps then finish their branches.
func (s *sweeper) concludeStaged(ctx context.Context) error {
	if s.since == nil { // the first listing shortens the grace, so it should have what the last leader left
		if err := s.log.ReadBarrier(ctx); err != nil {
			return err
		}
	}
	var answer *wire.CoordinatorAnswer
	s.state.View(func(state coordinator.Machine) { answer = state.Lookup(&wire.Lookup{Staged: true}) })
	staged, listing := map[fsm.ID]*wire.Attempt{}, []rm.Branch{}
	for _, attempt := range answer.GetAttempts() {
		id := fsm.IDOf(attempt.GetId())
		staged[id], listing = attempt, append(listing, rm.Branch{ID: fsm.BranchID{Attempt: id}})
	}
	_, late := s.age(listing)
	var conclusions errgroup.Group
	conclusions.SetLimit(parallelFinishes)
	for _, branch := range late {
		if attempt := staged[branch.Attempt]; attempt.GetLeaseEnds() <= answer.GetNow() {
			conclusions.Go(func() error {
				outcome, err := fence(ctx, s.Shards, attempt, coordinator.Silent)
				if err == nil {
					_, err = s.log.Propose(ctx, conclusion(outcome))
				}
				return err
			})
		}
	}
	return conclusions.Wait()
}

// settleFor outlasts a backup's try and the pause behind it.
const settleFor = 5 * time.Second

// settle has commits take two rounds for a while, and returns once no attempt is staged.
func (l *Leader) settle(ctx context.Context) error {
	until := time.Now().Add(settleFor)
	l.settling.Store(&until)
	for replica.Local(l.state, func(s coordinator.Machine) bool { return len(s.Lookup(&wire.Lookup{Staged: true}).GetAttempts()) > 0 }) {
		if !pace.Pause(ctx, drainPoll) {
			return errors.New("commits are still under way")
		}
	}
	return nil
}
