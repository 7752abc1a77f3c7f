package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/internal/wire"
)

// fate is what the cluster has promised about a branch in a database.
type fate struct {
	branch
	pair *pair
	// ended is the cluster time at which a server first finished it.
	ended time.Duration
	// outlived means that its commit was on the logged primary at a heartbeat after its window had passed.
	outlived bool
	// exempt means that it dates from level 1, or that its database has lost the name
	// since its commit. It may be held or lost unnoticed, but still must not end wrongly.
	exempt bool
	// voted means that the log has had its vote.
	voted bool
}

func (d *databases) member(f *fate) bool { return d.cluster.audit.members[f.branch] }

func (d *databases) verdict(f *fate) coordinator.Verdict {
	return d.cluster.audit.coordinator.Verdict(resource, f.id)
}

func (d *databases) remembered(f *fate) bool { return d.verdict(f) == coordinator.Commit }

// inReach reports whether a branch is prepared where recovery looks.
func (d *databases) inReach(f *fate) bool {
	return f.pair.primary.branches[f.id] == prepared && f.pair.identity == d.bound()
}

// observe follows the coordinator's log. It requires each branch that is owed a commit to be in reach.
func (d *databases) observe(command *wire.Command) error {
	state, bound := d.cluster.audit.coordinator, d.bound()
	now, primary, report := state.Now(), state.Primary(resource), command.GetAudited()
	var logged *instance
	if p := d.pairs[bound]; p != nil {
		logged = p.servers[primary.GetServer()]
		for _, vote := range command.GetVote().GetVotes() {
			if s := p.servers[vote.GetServer()]; vote.GetIdentity() == bound && s != nil && s != p.primary && s != logged {
				d.cluster.counts[VoteFromDeposed]++
			}
		}
	}
	if err := d.checkVotes(command.GetVote(), primary); err != nil {
		return err
	}
	if command.GetRaise() != nil {
		d.doubt = max(d.doubt, now)
	}
	heartbeat := report.GetHeartbeat() != 0 && report.GetEpoch() == primary.GetEpoch() && logged != nil
	for _, f := range d.fates {
		if !d.member(f) {
			continue
		}
		expires := f.id.Attempt.Expires
		f.exempt = f.exempt || bound == ""
		if !f.exempt && expires <= now && now < expires+d.window && !d.remembered(f) {
			return fmt.Errorf("forgetting: the commit of %v is forgotten within its window", f)
		}
		f.outlived = f.outlived || heartbeat && logged.branches[f.id] == committed && max(f.ended, expires)+d.window <= now
		if command.GetFailover() != nil && (f.exempt || expires+d.window <= now) {
			d.doubt = max(d.doubt, expires)
		}
		if f.pair.identity != bound && d.cluster.audit.prepared[f.branch] && f.pair.primary.branches[f.id] == prepared {
			return fmt.Errorf("atomic: %v is owed a commit in %s, which does not have the name", f, f.pair.identity)
		}
	}
	return nil
}

// checkVotes requires a branch that commits with its first vote to be on the logged primary.
func (d *databases) checkVotes(command *wire.Vote, primary *wire.Primary) error {
	for _, vote := range command.GetVotes() {
		if vote.GetParticipant() != resource || vote.GetServer() == "" {
			continue
		}
		f := d.fateOf(fsm.BranchID{Attempt: fsm.IDOf(command.GetAttempt()), Number: vote.GetNumber()})
		if !f.voted && !f.exempt && d.member(f) && vote.GetServer() != primary.GetServer() {
			return fmt.Errorf("durable: %v commits on the server %s, and the logged primary is %q", f, vote.GetServer(), primary.GetServer())
		}
		f.voted = true
	}
	return nil
}

// inDoubt counts what recovery still has to do: to log the primary, to finish branches, and to audit them.
func (d *databases) inDoubt() int {
	state := d.cluster.audit.coordinator
	count := len(state.Audits(resource))
	if p := d.pairs[d.bound()]; p == nil || p.primary.name != state.Primary(resource).GetServer() {
		count++
	}
	for _, f := range d.fates {
		if d.inReach(f) && d.verdict(f) != coordinator.Hold {
			count++
		}
	}
	return count
}

// closeDatabases judges how the branches have ended, once the cluster has settled.
func (c *client) closeDatabases() {
	d := c.cluster.databases
	var held []*fate
	c.cluster.locked(func() {
		heuristics := d.cluster.audit.coordinator.Lookup(&wire.Lookup{Resources: true}).GetHeuristics()
		for _, f := range d.fates {
			var report *wire.Audit
			if i := slices.IndexFunc(heuristics, func(a *wire.Audit) bool { return fsm.BranchIDOf(a.GetBranch()) == f.id }); i >= 0 {
				report = heuristics[i]
			}
			d.checkReport(f, report)
			if d.checkEnd(f, report != nil); d.inReach(f) {
				held = append(held, f)
			}
		}
	})
	for _, f := range held {
		c.finishHeld(f)
	}
	if c.oneIn(16) {
		time.Sleep(outage)
	}
	var now time.Duration
	c.cluster.locked(func() { now = d.cluster.audit.coordinator.Now() })
	if !c.cluster.await(settleLimit, func() bool {
		return !slices.ContainsFunc(d.fates, func(f *fate) bool { return f.id.Expired(now) && d.remembered(f) })
	}) {
		c.cluster.locked(func() { c.cluster.fail("bounded: an expired commit is remembered after %v of calm", settleLimit) })
	}
}

// checkReport requires a heuristic outcome to be true. Nobody here finishes a branch against its outcome.
func (d *databases) checkReport(f *fate, report *wire.Audit) {
	switch kind, status := report.GetKind(), f.pair.primary.branches[f.id]; {
	case report == nil:
	case kind != api.Heuristic_by_hand && d.member(f) && status == absent:
		d.cluster.counts[LossReported]++
	case kind != api.Heuristic_maybe_lost || !d.blind && !f.exempt && !strings.HasPrefix(report.GetPosition(), coordinator.UpperBound):
		d.cluster.fail("honest: %v is reported as %v, and its primary has it as %q: {%v}", f, kind, status, report)
	}
}

func (d *databases) checkEnd(f *fate, reported bool) {
	switch status := f.pair.primary.branches[f.id]; {
	case !d.member(f):
		if d.inReach(f) && f.id.Attempt.Expires > d.doubt {
			d.cluster.fail("non-blocking: %v is left prepared, and is newer than any commit that could be forgotten", f)
		}
	case status == committed || f.exempt:
	case d.synchronous:
		d.cluster.fail("durable: %v has committed, and despite a synchronous standby its primary has it as %q", f, status)
	case !f.outlived && (status == prepared || !reported):
		d.cluster.fail("durable: %v has committed within the window, is not reported, and its primary has it as %q", f, status)
	case status == prepared:
		d.cluster.counts[HeldCommit]++
	}
}

// finishHeld plays an operator who finds a branch listed as held, and knows its outcome from elsewhere.
func (c *client) finishHeld(f *fate) {
	d, request, want := c.cluster.databases, &api.FinishHeldRequest{Verdict: api.Verdict_roll_back}, rolledBack
	var done bool
	c.cluster.locked(func() {
		if d.byHand, done = f.id.Attempt, !d.inReach(f); d.member(f) { // it may have ended with another of its attempt
			request.Verdict, want = api.Verdict_commit, committed
		}
	})
	if done {
		return
	}
	// While the audit of another of its branches is left, the transaction shows as committed.
	for end := c.cluster.now() + settleLimit; request.GetTransaction() == "" && c.cluster.now() < end; time.Sleep(c.between(1, 200*time.Millisecond)) {
		list, _ := ask(c, (*service.Service).ListTransactions, &api.ListTransactionsRequest{}) // the next round sees
		for _, t := range list.GetTransactions() {
			if t.GetState() == api.StateHeld && strings.HasPrefix(t.GetId(), f.id.Attempt.String()) {
				request.Transaction = t.GetId()
			}
		}
	}
	_, err := ask(c, (*service.Service).FinishHeld, request)
	c.cluster.locked(func() {
		if status := f.pair.primary.branches[f.id]; err != nil || status != want {
			c.cluster.fail("non-blocking: %v is left prepared, and after FinishHeld {%v} it is %q: %v", f, request, status, err)
		}
	})
}
