package txnmgr

import (
	"context"
	"slices"
	"sync"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// Work is what a request asks of its participants.
type Work struct {
	// Parts gives them by the latest layout.
	Parts func() []rm.Part
	// Voted is the branches that the caller has prepared itself.
	Voted []*wire.BranchVote
	// Optimistic work was computed from reads that its parts validate.
	Optimistic bool
	// Review, if set, may still refuse once every part has said yes.
	Review func() *wire.Refusal
}

// Only is the Parts of some work that has one.
func Only(part rm.Part) func() []rm.Part { return func() []rm.Part { return []rm.Part{part} } }

// poll gathers the votes on one try of some work.
type poll struct {
	work    Work
	parts   []rm.Part
	options rm.PrepareOptions
	votes   []*rm.Vote // by part; nil if not asked
}

func newPoll(work Work, options rm.PrepareOptions) *poll {
	parts := work.Parts()
	return &poll{work, parts, options, make([]*rm.Vote, len(parts))}
}

// ask prepares one part, and reports whether it said yes.
func (p *poll) ask(ctx context.Context, part int, options rm.PrepareOptions) bool {
	vote := prepare(ctx, p.parts[part], options)
	p.votes[part] = &vote
	return vote.Refusal == nil
}

// askRest prepares the parts that have not been asked, all at once.
func (p *poll) askRest(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ask := func(part int) {
		if p.ask(ctx, part, p.options) {
			return
		}
		// The others might wait for locks, to no end. After a failed check they
		// go on, so that the first operation at fault is the one reported.
		if cause := p.votes[part].Refusal.GetCause(); cause == api.Cause_conflict || cause == api.Cause_stale_read {
			cancel()
		}
	}
	first := slices.Index(p.votes, nil)
	if first < 0 {
		return
	}
	var others sync.WaitGroup
	for part := first + 1; part < len(p.votes); part++ {
		if p.votes[part] == nil {
			others.Go(func() { pace.GrowStack(); ask(part) })
		}
	}
	ask(first)
	others.Wait()
}

// tally returns the votes of the parts that were asked, and behind them the caller's. If one refused, it
// also returns the refusal that counts, and whose it is.
func (p *poll) tally() (votes []*wire.BranchVote, refusal *wire.Refusal, refuser string) {
	refusals := make([]*wire.Refusal, len(p.votes))
	for part, cast := range p.votes {
		switch {
		case cast == nil:
			continue
		case cast.Instead != nil:
			votes = append(votes, cast.Instead...)
		default:
			votes = append(votes, cast.Logged(p.parts[part].Participant().Name(), p.options.Branch.Number))
		}
		refusals[part] = cast.Refusal
	}
	votes = append(votes, p.work.Voted...)
	if refusal = rm.Weightiest(refusals, p.work.Optimistic); refusal != nil {
		return votes, refusal, p.parts[slices.Index(refusals, refusal)].Participant().Name()
	}
	if p.work.Review == nil {
		return votes, nil, ""
	}
	if refusal = p.work.Review(); refusal != nil {
		votes[0].Value = wire.BranchVote_REFUSED
	}
	return votes, refusal, ""
}
