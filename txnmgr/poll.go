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
	Parts []rm.Part
	// Voted is the branches that the caller has prepared itself.
	Voted []*wire.BranchVote
	// Optimistic work was computed from reads that its parts validate.
	Optimistic bool
	// Review may still refuse once every part has said yes.
	Review func() *wire.Refusal
}

// poll gathers the votes on one try of some work.
type poll struct {
	work    Work
	options rm.PrepareOptions
	votes   []*rm.Vote // by part; nil if not asked
}

func newPoll(work Work, options rm.PrepareOptions) *poll {
	return &poll{work, options, make([]*rm.Vote, len(work.Parts))}
}

// ask prepares one part, and reports whether it said yes.
func (p *poll) ask(ctx context.Context, part int, options rm.PrepareOptions) bool {
	vote := prepare(ctx, p.work.Parts[part], options)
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
func (p *poll) tally() (votes []*wire.BranchVote, refusal *wire.Refusal, refuser int) {
	refusals := make([]*wire.Refusal, len(p.votes))
	for part, cast := range p.votes {
		if cast == nil {
			continue
		}
		vote := &wire.BranchVote{Participant: p.work.Parts[part].Participant().Name(), Number: p.options.Branch.Number, Proposal: cast.Proposal}
		switch refusals[part] = cast.Refusal; {
		case cast.Refusal != nil:
			vote.Value = wire.BranchVote_REFUSED
		case cast.ReadOnly:
			vote.Value = wire.BranchVote_READ_ONLY
		default:
			vote.Value = wire.BranchVote_PREPARED
		}
		votes = append(votes, vote)
	}
	votes = append(votes, p.work.Voted...)
	if refusal = rm.Weightiest(refusals, p.work.Optimistic); refusal != nil {
		return votes, refusal, slices.Index(refusals, refusal)
	}
	if refusal = p.work.Review(); refusal != nil {
		votes[0].Value = wire.BranchVote_REFUSED
	}
	return votes, refusal, -1
}
