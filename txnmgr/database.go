package txnmgr

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// DefaultFailoverWindow outlasts the lag of a replica that anyone would promote.
const DefaultFailoverWindow = time.Minute

// orphanPatience bounds the commits that pile up behind a branch that recovery cannot finish.
const orphanPatience = time.Minute

// databaseSweeper is the sweeper of a SQL resource. It also follows the
// database's fail-overs, and checks how each branch has ended.
type databaseSweeper struct {
	sweeper
	binding   *wire.Binding
	resources rm.Resources
	window    time.Duration

	epoch uint64                  // in which the xids were listed
	xids  map[fsm.BranchID]uint64 // of listed branches, until their end is audited
	// orphanedSince is the first of an unbroken series of listings with an expired branch, or zero.
	orphanedSince time.Time
}

func (l *Leader) sweepDatabase(ctx context.Context, binding *wire.Binding, resources rm.Resources, window time.Duration) {
	s := &databaseSweeper{sweeper: sweeper{Leader: l, identity: binding.GetIdentity()},
		binding: binding, resources: resources, window: window, xids: map[fsm.BranchID]uint64{}}
	s.run(ctx, s.sweep)
}

func (s *databaseSweeper) sweep(ctx context.Context) error {
	// All of this is read before the listing, which is evidence only for what came before it.
	var commits uint64
	var primary *wire.Primary
	var due map[fsm.BranchID]*wire.Audit
	var bound bool
	s.state.View(func(state coordinator.Machine) {
		commits, primary, due = state.Commits(), state.Primary(s.binding.GetResource()), state.Audits(s.binding.GetResource())
		bound = slices.ContainsFunc(state.Bindings(), func(b *wire.Binding) bool {
			return b.GetResource() == s.binding.GetResource() && b.GetIdentity() == s.identity
		})
	})
	if !bound {
		return nil // the primary and the audits are another database's, whose server may go by the same id
	}
	if s.since == nil || s.epoch != primary.GetEpoch() {
		clear(s.xids)
		s.orphanedSince = time.Time{} // recovery has had no chance on this server
	}
	db := s.resources.Database(s.binding, primary)
	s.participant, s.epoch = db, primary.GetEpoch()
	listing, err := db.List(ctx)
	switch {
	case err != nil:
		return err
	case listing.Failover != nil:
		return s.failOver(ctx, primary, listing.Failover)
	default:
		return errors.Join(s.recover(ctx, commits, listing.Branches), s.audit(ctx, db, primary, due, listing.Branches))
	}
}

func (s *databaseSweeper) failOver(ctx context.Context, from *wire.Primary, change *wire.Failover) error {
	_, err := s.log.Propose(ctx, &wire.Command{Kind: &wire.Command_Failover{Failover: change}})
	if err == nil && from.GetServer() != "" && !change.GetRestart() {
		s.logger.Warn("a database has failed over", "resource", change.GetResource(), "from", from.GetServer(), "to", change.GetServer())
	}
	return err
}

// audit confirms the commits that have ended, and finds the branches that ended otherwise than they should have.
func (s *databaseSweeper) audit(ctx context.Context, db rm.Database, primary *wire.Primary, due map[fsm.BranchID]*wire.Audit, listed []rm.Branch) error {
	gone := maps.Clone(s.xids)
	for _, branch := range listed {
		delete(due, branch.ID)
		delete(gone, branch.ID)
		if branch.XID != 0 {
			s.xids[branch.ID] = branch.XID
		}
	}
	logged := slices.Collect(maps.Values(due))
	if err := s.presumeAbort(ctx, slices.Collect(maps.Keys(gone))); err != nil {
		return err
	}
	var forget bool
	s.state.View(func(state coordinator.Machine) {
		s.addUnvoted(state, due, gone)
		// A confirmed commit that shows again has been undone by a crash, and must outlast its recovery.
		forget = !s.awaitsOrphans(listed, state.Now()) && state.Forgettable(db.Name(), s.window) &&
			!slices.ContainsFunc(listed, func(branch rm.Branch) bool { return state.Confirmed(db.Name(), branch.ID) })
	})
	if len(due) == 0 && !forget {
		return nil
	}

	heuristics, heartbeat, err := db.Audit(ctx, slices.Collect(maps.Values(due)))
	report := &wire.Audited{Heuristics: heuristics}
	if err == nil {
		for _, audit := range logged {
			report.Agreed = append(report.Agreed, &wire.Audit{Resource: audit.GetResource(), Branch: audit.GetBranch()})
		}
	}
	if primary != nil {
		report.Resource, report.Epoch, report.Heartbeat = db.Name(), primary.GetEpoch(), heartbeat
	}
	if forget {
		report.Window = int64(s.window)
	}
	if len(report.GetAgreed())+len(heuristics) > 0 || forget && err == nil {
		if _, err := s.log.Propose(ctx, &wire.Command{Kind: &wire.Command_Audited{Audited: report}}); err != nil {
			return err
		}
	}
	for _, each := range heuristics {
		s.logger.Error(heuristicMessages[each.GetKind()]+"; see decree txns", "resource", each.GetResource(),
			"transaction", fsm.IDOf(each.GetBranch().GetAttempt()), "name", each.GetName(), "should_commit", each.GetCommit())
		delete(s.xids, fsm.BranchIDOf(each.GetBranch()))
	}
	if err == nil {
		maps.DeleteFunc(s.xids, func(id fsm.BranchID, _ uint64) bool { return gone[id] != 0 })
	}
	return err
}

// awaitsOrphans reports whether forgetting should wait for recovery. If a newer commit were forgotten first,
// the next fail-over could not tell an expired orphan from a forgotten commit, and would have it held.
func (s *databaseSweeper) awaitsOrphans(listed []rm.Branch, now time.Duration) bool {
	switch {
	case !slices.ContainsFunc(listed, func(branch rm.Branch) bool { return branch.ID.Attempt.Expired(now) && !s.held[branch.ID] }):
		s.orphanedSince = time.Time{}
		return false
	case s.orphanedSince.IsZero():
		s.orphanedSince = time.Now()
	}
	return time.Since(s.orphanedSince) < orphanPatience
}

// addUnvoted adds audits for branches that the log does not know, since they never
// voted, but that were listed once. It leaves in gone those that have an outcome.
func (s *databaseSweeper) addUnvoted(state coordinator.Machine, due map[fsm.BranchID]*wire.Audit, gone map[fsm.BranchID]uint64) {
	name := s.binding.GetResource()
	for id, xid := range gone {
		attempt := state.Attempt(id.Attempt)
		if coordinator.Undecided(attempt) {
			delete(gone, id)
		} else if due[id] == nil && coordinator.VerdictOn(attempt, name, id.Number) == coordinator.RollBack {
			due[id] = &wire.Audit{Resource: name, Branch: id.Wire(), Xid: xid, Name: attempt.GetName()}
		}
	}
	// With nothing to audit, nothing else would drop the rest.
	maps.DeleteFunc(s.xids, func(id fsm.BranchID, _ uint64) bool { return gone[id] != 0 && due[id] == nil })
}

var heuristicMessages = map[api.Heuristic_Kind]string{
	api.Heuristic_by_hand:    "a branch was finished by hand against its outcome",
	api.Heuristic_lost:       "a fail-over has lost a committed branch, so its transaction is split",
	api.Heuristic_maybe_lost: "a fail-over may have lost a committed branch, so its transaction may be split",
}
