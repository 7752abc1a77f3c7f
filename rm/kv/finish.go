package kv

import (
	"context"
	"slices"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// Finish implements rm.Participant.
func (s *Shard) Finish(ctx context.Context, branch fsm.BranchID, outcome rm.Outcome) error {
	return s.finish(ctx, []*wire.Finish{finishOf(branch, outcome)})
}

func finishOf(branch fsm.BranchID, outcome rm.Outcome) *wire.Finish {
	return &wire.Finish{Branch: branch.Wire(), Commit: outcome.Commit, Timestamp: outcome.Timestamp}
}

// Tell implements rm.Listener. A deciding group's entry decides many attempts at once, and they share a call.
func (s *Shard) Tell(ctx context.Context, timeout time.Duration, branch fsm.BranchID, outcome rm.Outcome) {
	s.outcomes.Add(finishOf(branch, outcome), func(all []*wire.Finish) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		_ = s.finish(ctx, all) // recovery finds what is missed
	})
}

func (s *Shard) finish(ctx context.Context, all []*wire.Finish) error {
	_, err := s.router.Call(ctx, &wire.Call{Group: s.Name(), Kind: &wire.Call_Outcomes_{
		Outcomes: &wire.Call_Outcomes{Now: int64(s.router.Clock().Seen()), Finishes: all}}})
	return err
}

// finish logs outcomes. Unless a call is waiting for a lock, or a run for its next step, they may ride with the next command.
func (l *Leader) finish(ctx context.Context, outcomes *wire.Call_Outcomes) error {
	commands := make([]*wire.Command, len(outcomes.GetFinishes()))
	for i, each := range outcomes.GetFinishes() {
		commands[i] = &wire.Command{Now: outcomes.GetNow(), Kind: &wire.Command_Finish{Finish: each}}
	}
	return l.log.Record(ctx, commands, !l.queue.empty() || l.awaiting.Load() > 0 || replica.Local(l.state, func(s *shard.State) bool {
		return slices.ContainsFunc(outcomes.GetFinishes(), func(each *wire.Finish) bool { return s.ChangesRuns(fsm.BranchIDOf(each.GetBranch())) })
	}))
}
