package txnmgr

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

const (
	sweepInterval = 200 * time.Millisecond
	sweepTimeout  = 3 * time.Second
	// grace is how long a branch may be prepared before recovery takes its
	// driver for dead. A wrong guess costs that driver an attempt.
	grace = time.Second
	// parallelFinishes lets a sweep's outcomes share log entries.
	parallelFinishes = 256
	// alarmingFailures in a row are more than an election explains.
	alarmingFailures = 3
)

// sweeper finishes one participant's branches whatever became of their drivers.
type sweeper struct {
	*Leader
	Recovery
	participant rm.Participant
	identity    string                     // of its database, if it is a SQL resource
	since       map[fsm.BranchID]time.Time // when each prepared branch was first listed
	held        map[fsm.BranchID]bool      // those that have been reported as such
}

// run sweeps until the context ends.
func (s *sweeper) run(ctx context.Context, sweep func(context.Context) error) {
	for failures := 0; ctx.Err() == nil; pace.Pause(ctx, sweepInterval) {
		try, cancel := context.WithTimeout(ctx, sweepTimeout)
		if err := sweep(try); err == nil {
			failures = 0
		} else if failures++; failures == alarmingFailures && ctx.Err() == nil {
			s.logger.Warn("recovery keeps failing, and keeps trying", "participant", s.participant.Name(), "error", err)
		}
		cancel()
	}
}

// sweep reads the local state without confirming it: an outcome never changes,
// so an old state can only be silent, not wrong.
func (s *sweeper) sweep(ctx context.Context) error {
	commits := replica.Local(s.state, coordinator.Machine.Commits)
	branches, err := s.participant.Prepared(ctx)
	if err != nil {
		return err
	}
	// Another group's attempt has no record here, which would pass for an abort.
	return s.recover(ctx, commits, slices.DeleteFunc(branches, func(b rm.Branch) bool { return b.ID.Attempt.Coordinator != s.Group }))
}

// recover acts on a listing that began after so many commits.
func (s *sweeper) recover(ctx context.Context, commits uint64, branches []rm.Branch) (err error) {
	report := &wire.Swept{Participant: s.participant.Name(), Identity: s.identity, Commits: commits}
	lingering, late := s.age(branches)
	if err := s.presumeAbort(ctx, late); err != nil {
		return err
	}

	outcomes, held := map[fsm.BranchID]rm.Outcome{}, map[fsm.BranchID]bool{}
	var reported bool
	s.state.View(func(state coordinator.Machine) {
		for _, id := range lingering {
			if verdict := state.Verdict(s.participant.Name(), id); verdict == coordinator.Hold {
				held[id] = true
			} else if verdict != coordinator.Wait {
				outcomes[id] = rm.Outcome{Commit: verdict == coordinator.Commit, Timestamp: state.Attempt(id.Attempt).GetTimestamp()}
			}
		}
		for _, branch := range branches {
			if sequence := state.Attempt(branch.ID.Attempt).GetSequence(); 0 < sequence && sequence <= report.GetCommits() {
				report.Unfinished = append(report.Unfinished, branch.ID.Attempt.Wire())
			}
		}
		last := state.LastSweep(s.participant.Name())
		reported = proto.Equal(last, report) || last == nil && report.GetCommits() == 0
	})
	if !reported {
		_, err = s.log.Propose(ctx, &wire.Command{Kind: &wire.Command_Swept{Swept: report}})
	}
	s.reportHeld(held)
	return errors.Join(err, s.finish(ctx, outcomes))
}

func (s *sweeper) reportHeld(held map[fsm.BranchID]bool) {
	for id := range held {
		if !s.held[id] {
			s.logger.Error("a branch has come back whose outcome is forgotten, and is held; see decree txns",
				"resource", s.participant.Name(), "transaction", id.Attempt)
		}
	}
	s.held = held
}

// age picks the branches that the last listing showed too, and of those the
// ones past their grace. The rest are most likely about to be finished anyway.
func (s *sweeper) age(branches []rm.Branch) (lingering, late []fsm.BranchID) {
	since, now := make(map[fsm.BranchID]time.Time, len(branches)), time.Now()
	if s.since == nil {
		now = now.Add(-grace / 2) // what a new leader finds has most likely sat through an election
	}
	for _, branch := range branches {
		if branch.HasVerdict {
			continue
		}
		first, known := s.since[branch.ID]
		if !known {
			since[branch.ID] = now
			continue
		}
		since[branch.ID] = first
		lingering = append(lingering, branch.ID)
		if faults.Since(first) >= grace {
			late = append(late, branch.ID)
		}
	}
	s.since = since
	return lingering, late
}

// presumeAbort logs "abort unless decided" for attempts that the log has not heard of.
func (s *sweeper) presumeAbort(ctx context.Context, late []fsm.BranchID) error {
	var resolve wire.Resolve
	s.state.View(func(state coordinator.Machine) {
		for _, id := range late {
			if state.Attempt(id.Attempt).GetState() == wire.Attempt_ABSENT && !s.gate.keeps(id.Attempt) {
				resolve.Attempts = append(resolve.Attempts, id.Attempt.Wire())
			}
		}
	})
	if len(resolve.GetAttempts()) == 0 {
		return nil
	}
	_, err := s.log.Propose(ctx, &wire.Command{Kind: &wire.Command_Resolve{Resolve: &resolve}})
	return err
}

func (s *sweeper) finish(ctx context.Context, outcomes map[fsm.BranchID]rm.Outcome) error {
	if len(outcomes) == 0 {
		return nil
	}
	faults.At(faults.Recovering)
	var finishes errgroup.Group
	finishes.SetLimit(parallelFinishes)
	commits := 0
	for id, outcome := range outcomes {
		if outcome.Commit {
			commits++
		}
		finishes.Go(func() error { return s.participant.Finish(ctx, id, outcome) })
	}
	err := finishes.Wait()
	if err == nil {
		metrics.Recovered(s.participant.Name(), commits, len(outcomes)-commits)
		s.logger.Info("recovered branches", "participant", s.participant.Name(),
			"committed", commits, "rolled_back", len(outcomes)-commits)
	}
	return err
}
