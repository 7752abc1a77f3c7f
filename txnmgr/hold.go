package txnmgr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"google.golang.org/protobuf/proto"
)

const (
	// reachTimeout is for a look at the databases before anything is held.
	reachTimeout = 2 * time.Second
	// ownerTime is what a commit's owner gets to finish its branches. Two that tried at once would fail each other.
	ownerTime = 100 * time.Millisecond
	drainPoll = time.Millisecond
)

// Holder serves the holds and releases by which readers cut the order of commits in SQL databases.
type Holder struct {
	Leader    *Leader
	Resources rm.Resources
}

// Takes implements route.Handler.
func (Holder) Takes(call *wire.Call) bool {
	return call.GetCommand().GetHold() != nil || call.GetCommand().GetRelease() != nil
}

// Serve implements route.Handler.
func (h Holder) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	l, command := h.Leader, call.GetCommand()
	if release := command.GetRelease(); release != nil {
		defer l.gate.release(release.GetId())
		return l.log.Propose(ctx, command)
	}
	known, err := replica.Query(ctx, l.log, l.state, func(s coordinator.Machine) *wire.CoordinatorAnswer {
		return s.Lookup(&wire.Lookup{Resources: true, SkipHeuristics: true})
	})
	if err != nil {
		return nil, err
	}
	hold := proto.CloneOf(command.GetHold())
	for _, other := range coordinator.OtherNames(known.GetBindings(), hold.GetResources()) {
		hold.Resources = append(hold.Resources, other.GetResource())
	}
	// A database that is down must cost the writers nothing.
	err = h.each(ctx, reachTimeout, known, func(ctx context.Context, db rm.Database) (err error) {
		if slices.Contains(hold.GetResources(), db.Name()) {
			_, err = db.List(ctx)
		}
		return err
	})
	if err != nil {
		return objection(err), nil
	}
	if err := l.gate.hold(ctx, hold); err != nil {
		return nil, err
	}
	// Its entry comes behind the votes that have passed the gate.
	result, err := l.log.Propose(ctx, command)
	if answer := result.GetCoordinator(); err == nil && answer.GetObjection() == "" {
		if err := h.each(ctx, api.MaxHold, answer, h.drain); err != nil {
			result = objection(err)
		}
	}
	if err != nil || result.GetCoordinator().GetObjection() != "" {
		l.gate.release(hold.GetId())
	}
	return result, err
}

func objection(err error) *wire.Result {
	return &wire.Result{Coordinator: &wire.CoordinatorAnswer{Objection: err.Error()}}
}

// each runs a step on all of an answer's databases at once.
func (h Holder) each(ctx context.Context, timeout time.Duration, known *wire.CoordinatorAnswer, step func(context.Context, rm.Database) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	steps, ctx := errgroup.WithContext(ctx)
	for i, binding := range known.GetBindings() {
		steps.Go(func() error { return step(ctx, h.Resources.Database(binding, known.GetPrimaries()[i])) })
	}
	return steps.Wait()
}

// drain returns once a database shows every commit that is in the log. A branch
// was prepared before its commit, and is listed until its changes are visible.
func (h Holder) drain(ctx context.Context, db rm.Database) error {
	for start := time.Now(); ; {
		listing, err := db.List(ctx)
		if err != nil {
			return err
		}
		if listing.Failover != nil {
			return fmt.Errorf("%s has another server than the log knows so far", db.Name())
		}
		committed, err := h.committed(db.Name(), listing.Branches)
		if err != nil || len(committed) == 0 {
			return err
		}
		for i := 0; i < len(committed) && time.Since(start) > ownerTime; i++ {
			_ = db.Finish(ctx, committed[i], rm.Outcome{Commit: true}) // the next listing tells
		}
		if !pace.Pause(ctx, drainPoll) {
			return fmt.Errorf("%s has not applied %d commits in time", db.Name(), len(committed))
		}
	}
}

func (h Holder) committed(resource string, listed []rm.Branch) (committed []fsm.BranchID, err error) {
	h.Leader.state.View(func(state coordinator.Machine) {
		for _, branch := range listed {
			if verdict := state.Verdict(resource, branch.ID); verdict == coordinator.Commit {
				committed = append(committed, branch.ID)
			} else if verdict == coordinator.Hold {
				err = errors.New(resource + " has a held branch, whose transaction may be partly visible; see decree txns")
			}
		}
	})
	return committed, err
}
