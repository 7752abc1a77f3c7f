package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/pace"
)

// catchUpPoll is how often a newcomer is asked how far it has got.
const catchUpPoll = 10 * time.Millisecond

// HasVoters reports whether the group seems to be just the wanted voters.
func (g *Group) HasVoters(wanted []Member) bool {
	c := g.configuration()
	return len(c) == len(wanted) && len(without(wanted, c.members(raft.Voter)...)) == 0
}

// Reconfigure takes one step toward the wanted voters, on the leader, and reports
// whether the group has committed to just those. An error says what it waits for.
//
// A newcomer follows the log before it votes, and no step leaves the group
// without a majority that answers.
func (g *Group) Reconfigure(ctx context.Context, wanted []Member) (settled bool, _ error) {
	// This commits the latest configuration, or finds that another leads.
	if _, err := g.submit(ctx, 0); err != nil {
		return false, err
	}
	term, c := g.ledTerm.Load(), g.configuration()
	voters, learners := c.members(raft.Voter), c.members(raft.Nonvoter)
	if unwanted := without(learners, wanted...); len(unwanted) > 0 {
		return false, g.change(term, func() raft.Future { return g.raft.RemoveServer(unwanted[0].id(), 0, 0) })
	}
	if missing := without(wanted, slices.Concat(voters, learners)...); len(missing) > 0 {
		return false, g.change(term, func() raft.Future { return g.raft.AddNonvoter(missing[0].id(), missing[0].address(), 0, 0) })
	}
	surplus := without(voters, wanted...)
	if len(learners) == 0 && len(surplus) == 0 {
		return g.leads(term), nil
	}
	ready, err := g.caughtUp(ctx, learners)
	if err != nil {
		return false, err
	}
	silent := g.silent(ctx, without(voters, g.self))
	others := without(surplus, g.self)
	// One that is down goes first: with it, the newcomer would raise the majority and not the votes to spare.
	if at := slices.IndexFunc(others, func(m Member) bool { return slices.Contains(silent, m) }); at >= 0 {
		return false, g.removeVoter(term, others[at], voters, silent)
	}
	switch {
	case len(learners) > 0:
		return false, g.change(term, func() raft.Future { return g.raft.AddVoter(ready.id(), ready.address(), 0, 0) })
	case len(others) > 0:
		return false, g.removeVoter(term, others[0], voters, silent)
	default:
		g.transferToOneOf(ctx, wanted) // the next leader removes it
		return false, nil
	}
}

func (g *Group) removeVoter(term uint64, voter Member, voters, silent []Member) error {
	if rest := without(voters, voter); 2*len(without(rest, silent...)) <= len(rest) {
		return fmt.Errorf("it would have no majority without %s while %s is down", voter.Node, names(silent))
	}
	return g.change(term, func() raft.Future { return g.raft.RemoveServer(voter.id(), 0, 0) })
}

// change makes a change that was chosen in a term, and waits until it is committed.
func (g *Group) change(term uint64, start func() raft.Future) error {
	if !g.leads(term) {
		return ErrNotLeader
	}
	if err := g.await(start()); err != nil {
		return errors.Join(ErrNotLeader, err)
	}
	return nil
}

// caughtUp returns a learner that, within an election time-out, has all that is committed now.
func (g *Group) caughtUp(ctx context.Context, learners []Member) (Member, error) {
	goal := g.raft.CommitIndex()
	ctx, cancel := context.WithTimeout(ctx, g.config.ElectionTimeout)
	defer cancel()
	for len(learners) > 0 {
		for learner, last := range g.probe(ctx, learners) {
			if last >= goal {
				return learner, nil
			}
		}
		if !pace.Pause(ctx, catchUpPoll) {
			return Member{}, fmt.Errorf("%s has not caught up", names(learners))
		}
	}
	return Member{}, nil
}

func (g *Group) silent(ctx context.Context, members []Member) []Member {
	answers := g.probe(ctx, members)
	return slices.DeleteFunc(slices.Clone(members), func(m Member) bool { _, up := answers[m]; return up })
}

// probe returns the last index of each member that answers a heartbeat soon.
func (g *Group) probe(ctx context.Context, members []Member) map[Member]uint64 {
	answers := map[Member]uint64{}
	term := g.ledTerm.Load()
	if !g.leads(term) {
		if !g.barrier() {
			return answers
		}
		term = g.ledTerm.Load()
	}
	type answer struct {
		Member
		last     uint64
		accepted bool
	}
	replies := make(chan answer, len(members))
	for _, member := range members {
		go func() {
			last, accepted := g.heartbeat(member, term)
			replies <- answer{member, last, accepted}
		}()
	}
	ctx, cancel := context.WithTimeout(ctx, g.config.ElectionTimeout/2)
	defer cancel()
	for range members {
		select {
		case reply := <-replies:
			if reply.accepted {
				answers[reply.Member] = reply.last
			}
		case <-ctx.Done():
			return answers
		}
	}
	return answers
}

func names(members []Member) string {
	nodes := make([]string, len(members))
	for i, member := range members {
		nodes[i] = member.Node
	}
	return strings.Join(nodes, ", ")
}
