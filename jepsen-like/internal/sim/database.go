package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/fsm"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/route"
	"github.com/decree/decree/internal/wire"
)

// resource is the name of the one SQL resource, which passes between two databases.
const resource = "orders"

var identities = []string{"east", "west"}

// databases hold branches that clients prepare themselves, and no data: the
// audit judges how each one ends. The cluster's mutex guards them.
type databases struct {
	cluster *cluster
	// wanted is the identity to which nodes bind the name when it is free.
	wanted string
	// A repair brings back databases that are down, but not those that are lost.
	down, lost bool
	prepared   map[fsm.BranchID]string // to the identity of its database
}

var errDatabaseDown = errors.New("the database is down")

func (d *databases) up() bool { return !d.down && !d.lost }

// Serve implements route.Server, as a node's agent does.
func (d *databases) Serve(_ context.Context, call *wire.Call) (*wire.Result, error) {
	d.cluster.mu.Lock()
	defer d.cluster.mu.Unlock()
	if !d.up() {
		return nil, errDatabaseDown
	}
	errand, report := call.GetErrand(), &wire.Errand_Report{}
	if finish := errand.GetFinish(); finish != nil {
		if d.finish(errand.GetIdentity(), fsm.BranchIDOf(finish.GetBranch()), finish.GetCommit()) && finish.GetCommit() {
			d.cluster.counts[NodeCommitsBranch]++
		}
		return &wire.Result{Report: report}, nil
	}
	for id, identity := range d.prepared {
		if identity == errand.GetIdentity() {
			report.Prepared = append(report.Prepared, &wire.PreparedBranch{Id: id.Wire()})
		}
	}
	slices.SortFunc(report.Prepared, func(a, b *wire.PreparedBranch) int {
		return fsm.BranchIDOf(a.GetId()).Compare(fsm.BranchIDOf(b.GetId()))
	})
	return &wire.Result{Report: report}, nil
}

// finish reports whether the branch was prepared in that database.
func (d *databases) finish(identity string, id fsm.BranchID, commit bool) bool {
	if d.prepared[id] != identity {
		return false
	}
	delete(d.prepared, id)
	if err := d.cluster.audit.finish(branch{resource, id}, commit); err != nil {
		d.cluster.fail("%v", err)
	}
	return true
}

// bound is the identity that has the name in the log, or is empty.
func (d *databases) bound() string {
	return append(d.cluster.audit.coordinator.Bindings(), nil)[0].GetIdentity()
}

// checkReach requires each branch that is owed a commit to be where recovery looks.
func (d *databases) checkReach() error {
	for _, id := range slices.SortedFunc(maps.Keys(d.prepared), fsm.BranchID.Compare) {
		if b := (branch{resource, id}); d.cluster.audit.members[b] && d.prepared[id] != d.bound() {
			return fmt.Errorf("atomic: %v is owed a commit in %s, which does not have the name", b, d.prepared[id])
		}
	}
	return nil
}

// strays counts the branches that the cluster owes nothing: they are in a
// database that has lost the name, and are no member of a commit.
func (d *databases) strays() (count int) {
	for id, identity := range d.prepared {
		if identity != d.bound() && !d.cluster.audit.members[branch{resource, id}] {
			count++
		}
	}
	return count
}

// tend binds the name whenever it is free, as a node's catalog does with its agents.
func (d *databases) tend(p *process, l luck) {
	for pace.Pause(p.life, l.between(100*time.Millisecond, time.Second)) {
		ruling, err := p.service.Catalog.Refresh(p.life)
		if err != nil || len(ruling.GetBindings()) > 0 {
			continue
		}
		binding := &wire.Binding{Resource: resource}
		d.cluster.locked(func() { binding.Identity = d.wanted })
		_, _ = p.service.Router.Command(p.life, route.Coordinator, &wire.Command{Kind: &wire.Command_Bind{Bind: binding}}) // the next round sees
	}
}

// enlist may prepare a branch of an attempt in a database, and then returns its vote.
func (c *client) enlist(attempt fsm.ID) (votes []*api.Branch) {
	d := c.cluster.databases
	if d == nil || c.calm || !c.oneIn(2) {
		return nil
	}
	id := fsm.BranchID{Attempt: attempt, Number: c.Uint64()}
	c.cluster.locked(func() {
		identity := d.bound()
		if identity == "" || c.oneIn(6) {
			identity = pick(c.luck, identities...)
		}
		if d.up() {
			d.prepared[id], c.cluster.audit.prepared[branch{resource, id}] = identity, true
			// A node looks for a branch that is not certain, and so refuses a stranger before the log has to.
			votes = []*api.Branch{{Resource: resource, Identity: identity, Number: id.Number, Certain: !c.oneIn(4)}}
		}
	})
	if c.oneIn(10) {
		time.Sleep(c.between(1, 2*time.Second)) // recovery may find the branch before its vote
	}
	return votes
}

// obey holds an answer against the log, and applies its verdict unless the client dies first.
func (c *client) obey(attempt fsm.ID, votes []*api.Branch, answer *api.Answer) {
	d := c.cluster.databases
	for _, vote := range votes {
		id := fsm.BranchID{Attempt: attempt, Number: vote.GetNumber()}
		c.cluster.locked(func() {
			member, outcome := c.cluster.audit.members[branch{resource, id}], answer.GetOutcome()
			if member && outcome == api.Outcome_aborted || !member && outcome == api.Outcome_committed && !answer.GetReplayed() {
				c.cluster.fail("honest: %v is told {%v}, and the log says otherwise", branch{resource, id}, answer)
			}
			if answer.GetCause() == api.Cause_wrong_resource {
				c.cluster.counts[WrongDatabase]++
			}
			if answer.GetVerdict() == api.Verdict_wait || d.prepared[id] == "" {
				return
			}
			commit := answer.GetVerdict() == api.Verdict_commit
			if err := c.cluster.audit.mayEnd(branch{resource, id}, commit); err != nil {
				c.cluster.fail("%v, if its client does as it is told", err)
			} else if d.up() && !c.oneIn(3) {
				d.finish(vote.GetIdentity(), id, commit)
			}
		})
	}
}
