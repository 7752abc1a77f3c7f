package sim

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// resource is the name of the one SQL resource, which passes between two databases.
const resource = "orders"

var identities = []string{"east", "west"}

// databases hold branches that clients prepare themselves, and no data: the
// audit judges how each one ends. The cluster's mutex guards them.
type databases struct {
	cluster *cluster
	replication
	window time.Duration // the nodes' fail-over window
	// moving and failing tell whether the name moves in this run, and whether primaries are replaced.
	moving, failing bool

	pairs map[string]*pair // by identity
	// wanted is the identity to which nodes bind the name when it is free.
	wanted string
	// A repair brings back databases that are down, but not those that are lost.
	down, lost bool

	fates []*fate
	// doubt is the latest expiry that a commit could have had that was forgotten before a change of server.
	doubt time.Duration
	// byHand is the attempt whose end the operator has taken on.
	byHand fsm.ID
}

func newDatabases(c *cluster, l luck, moving bool) *databases {
	d := &databases{cluster: c, moving: moving, failing: !moving || l.oneIn(2), wanted: identities[0],
		window: pick(l, 200*time.Millisecond, 200*time.Millisecond, time.Second), pairs: map[string]*pair{}}
	if d.synchronous = d.failing && l.oneIn(2); d.synchronous {
		d.lag = l.between(100*time.Microsecond, 20*time.Millisecond)
	} else {
		d.lag, d.blind = l.between(time.Millisecond, pick(l, 20*time.Millisecond, d.window, 4*time.Second)), l.oneIn(5)
	}
	for _, identity := range identities {
		d.pairs[identity] = &pair{identity: identity, servers: map[string]*instance{}}
		// One record is there from the start, since a fork of 0 means that it is not known.
		d.pairs[identity].start(&instance{wal: []walRecord{{}}, shipped: 1, branches: map[fsm.BranchID]status{}})
	}
	return d
}

func (d *databases) up() bool { return !d.down && !d.lost }

func (d *databases) fateOf(id fsm.BranchID) *fate {
	return d.fates[slices.IndexFunc(d.fates, func(f *fate) bool { return f.id == id })]
}

// finish returns the number of the record that ends a branch, or 0 if that is not prepared on this server.
func (d *databases) finish(s *instance, id fsm.BranchID, commit bool) int {
	if s.branches[id] != prepared {
		return 0
	}
	f, audit := d.fateOf(id), d.cluster.audit
	if audit.prepared[f.branch] {
		f.ended = audit.coordinator.Now()
	}
	// The audit takes note of the first end only, and a fail-over can bring a branch back.
	if err := cmp.Or(audit.finish(f.branch, commit), audit.mayEnd(f.branch, commit)); err != nil && id.Attempt != d.byHand {
		d.cluster.fail("%v", err)
	}
	if commit {
		return d.write(s, id, committed)
	}
	return d.write(s, id, rolledBack)
}

// bound is the identity that has the name in the log, or is empty.
func (d *databases) bound() string {
	return append(d.cluster.audit.coordinator.Bindings(), nil)[0].GetIdentity()
}

// tend binds the name whenever it is free, as a node's catalog does with its agents.
func (d *databases) tend(p *process, l luck) {
	for pace.Pause(p.life, l.between(100*time.Millisecond, time.Second)) {
		reply, err := p.service.Catalog.Refresh(p.life)
		if err != nil || len(reply.GetBindings()) > 0 {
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
	var s *instance
	var record int
	c.cluster.locked(func() {
		identity := d.bound()
		if identity == "" || c.oneIn(6) {
			identity = pick(c.luck, identities...)
		}
		if !d.up() {
			return
		}
		f := &fate{branch: branch{resource, id}, pair: d.pairs[identity], exempt: c.cluster.upgrading}
		d.fates, c.cluster.audit.prepared[f.branch] = append(d.fates, f), true
		s = d.connect(f.pair, c.luck)
		record = d.write(s, id, prepared)
		votes = []*api.Branch{{Resource: resource, Identity: identity, Number: id.Number,
			Server: s.name, Position: strconv.Itoa(record - 1), Xid: uint64(record)}}
	})
	if s == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.between(1, time.Second))
	defer cancel()
	// A node looks for a branch that is not certain, and so refuses a stranger before the log has to.
	votes[0].Certain = d.acknowledged(ctx, s, record) && !c.oneIn(4)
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
			s := d.connect(d.fateOf(id).pair, c.luck)
			if answer.GetVerdict() == api.Verdict_wait || s.branches[id] != prepared {
				return
			}
			commit := answer.GetVerdict() == api.Verdict_commit
			if err := c.cluster.audit.mayEnd(branch{resource, id}, commit); err != nil {
				c.cluster.fail("%v, if its client does as it is told", err)
			} else if d.up() && !c.oneIn(3) {
				d.finish(s, id, commit)
			}
		})
	}
}
