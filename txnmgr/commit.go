package txnmgr

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

const (
	// firstWindow is how long an attempt holds some locks while it waits for
	// others. It doubles for a request that a participant did not answer in time.
	firstWindow = 3 * time.Second
	// voteMargin is the part of an attempt's life that is left for logging its votes.
	voteMargin = 4 * time.Second
	// A driver that is slow, but alive, takes a lease before recovery's grace is over.
	leaseAfter  = grace * 2 / 5
	driverLease = 1500 * time.Millisecond
	// retryPause keeps an attempt that is refused at once from spinning.
	retryPause = 5 * time.Millisecond
)

// Request is a transaction that is known in full before it starts.
type Request struct {
	Work
	ID   fsm.ID
	Name string
	// Body is the hash of the operations, if requests that share the name must match.
	Body []byte
	Age  time.Duration
	// Reply, if set, gives what the name keeps for later sends, once the parts have voted. It and Frees need level 2; see wire.Request.
	Reply func() []byte
	Frees bool
	// Blind means that the Reply needs nothing from the parts, so that it can be logged while they prepare.
	Blind bool
	// Last, if set, gives one more part once the others have said yes, so that it can depend on what they have read.
	Last func() rm.Part
	// MovedSagas is as in wire.Vote.
	MovedSagas []string
}

// record is the request for an entry that has a refusal, or else may commit it.
func (r Request) record(refusal *wire.Refusal) *wire.Request {
	record := &wire.Request{Id: r.ID.Wire(), Name: r.Name, Body: r.Body, Frees: r.Frees, NameElsewhere: r.MovedSagas != nil}
	if r.Reply != nil && refusal == nil {
		record.Reply = r.Reply()
	}
	return record
}

// Commit makes attempts until the request has a recorded outcome, or its time is up.
func (m *Manager) Commit(ctx context.Context, request Request) rm.Result {
	trying, logging, cancel := rm.Budget(ctx)
	defer cancel()
	d := driver{Manager: m, Request: request, window: firstWindow}
	for try := 0; ; try++ {
		if result, over := d.attempt(trying, logging); over {
			return result
		}
		if trying.Err() != nil || try > 0 && !pace.Pause(trying, retryPause) {
			break
		}
		metrics.Retries.Inc()
	}
	// Another send under the same name might commit, so "aborted" would be a
	// lie. And a caller that has left may be sending this request elsewhere.
	if request.Name != "" || ctx.Err() != nil {
		return rm.Unknown(d.obstacle)
	}
	return d.giveUp(logging)
}

// driver is the state that one request keeps from attempt to attempt.
type driver struct {
	*Manager
	Request
	window   time.Duration
	lead     string        // the participant that refused last time
	obstacle *wire.Refusal // why the last attempt failed
}

func (d *driver) newAttempt() fsm.ID {
	id := d.router.Clock().NewID(2*d.window + voteMargin)
	if id.Expires = min(id.Expires, d.ID.Expires); d.MovedSagas == nil {
		id.Coordinator = d.decider(layout.RequestPlace(d.ID, d.Name))
	}
	return id
}

// decider is the number of the group that has a place.
func (m *Manager) decider(place fsm.Place) uint32 {
	return uint32(layout.Index(m.router.Layout(), place))
}

func (d *driver) attempt(trying, logging context.Context) (_ rm.Result, over bool) {
	id := d.newAttempt()
	faults.At(faults.BeforePrepare)
	p := newPoll(d.Work, rm.PrepareOptions{Branch: fsm.BranchID{Attempt: id}, Age: d.Age})
	staged := d.stage(trying, p)
	d.prepare(trying, p)
	votes, refusal, refuser := p.tally()
	if <-staged && refusal == nil {
		return d.commitStaged(id, votes), true
	}
	if refusal == nil && d.Last != nil {
		var last []*wire.BranchVote
		last, refusal = d.prepareLast(trying, id)
		votes = append(votes, last...)
	}
	for _, vote := range votes {
		vote.Member = true
	}
	if refusal == nil {
		faults.At(faults.AllPrepared)
	}
	attempt, reply, err := d.decide(logging, id, &wire.Command{Kind: &wire.Command_Vote{Vote: &wire.Vote{
		Attempt: id.Wire(), Votes: votes, Close: true, Refusal: refusal, Request: d.record(refusal), MovedSagas: d.MovedSagas}}})
	if err != nil {
		return rm.Unknown(rm.Unavailable(err)), true
	}
	faults.At(faults.Decided)
	d.finish(logging, attempt, votes)

	switch decision := reply.GetDecision(); {
	case decision != nil:
		// Recovery may have found a staged attempt prepared where this driver has heard no reads.
		return rm.Decided(decision, fsm.IDOf(decision.GetAttempt()) != id || refusal != nil && decision.GetRefusal() == nil), true
	case reply.GetDeferred() && attempt.GetState() == wire.Attempt_COMMITTED && refusal == nil:
		return ResultOf(attempt), true
	case d.ID.Expired(time.Duration(reply.GetNow())):
		return rm.Unknown(rm.Expired()), true
	case d.Name != "" && attempt.GetRefusal().GetCause() == api.Cause_quota:
		return rm.Unknown(attempt.GetRefusal()), true // the coordinator has no room for the name
	case reply.GetDeferred():
		d.router.AwaitLayout(trying)
		refusal = attempt.GetRefusal()
	}
	d.noteObstacle(refusal, trying.Err() != nil)
	d.lead = refuser
	return rm.Result{}, false
}

// noteObstacle keeps the reason to give if time runs out.
func (d *driver) noteObstacle(refusal *wire.Refusal, cutShort bool) {
	switch {
	case refusal == nil || coordinator.EndsRequest(refusal.GetCause()):
		// Recovery got there first, so these votes were not counted.
		refusal = &wire.Refusal{Cause: api.Cause_abandoned, Reason: "its attempts were too slow, and recovery aborted them"}
	case refusal.GetCause() != api.Cause_unavailable:
	case cutShort && d.obstacle != nil:
		return // the last moments of a request say less than what went before
	default:
		d.window *= 2
	}
	d.obstacle = refusal
}

// prepare asks all parts at once. After a refusal it first asks that part
// alone: holding nothing yet, it may wait its turn there however young it is.
func (d *driver) prepare(ctx context.Context, p *poll) {
	defer metrics.PhasePrepare.Since(time.Now())
	lead := slices.IndexFunc(p.parts, func(part rm.Part) bool { return len(p.parts) == 1 || part.Participant().Name() == d.lead })
	if lead >= 0 {
		options := p.options
		options.Patience = d.window
		alone, cancel := context.WithTimeout(ctx, d.window)
		defer cancel()
		// A failed check in optimistic work counts only once the other parts have validated their reads.
		if !p.ask(alone, lead, options) && (!d.Optimistic || !coordinator.ConsumesName(p.votes[lead].Refusal.GetCause())) {
			return
		}
	}
	d.askLeased(ctx, p, d.window)
}

// prepareLast makes a branch with a number of its own, since its participant may have one already.
func (d *driver) prepareLast(ctx context.Context, id fsm.ID) ([]*wire.BranchVote, *wire.Refusal) {
	p := newPoll(Work{Parts: Only(d.Last())}, rm.PrepareOptions{Branch: fsm.BranchID{Attempt: id, Number: 1}, Age: d.Age})
	d.askLeased(ctx, p, d.window)
	votes, refusal, _ := p.tally()
	return votes, refusal
}

// askLeased asks the remaining parts, and keeps recovery off while they are slow.
func (m *Manager) askLeased(ctx context.Context, p *poll, window time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, window)
	defer cancel()
	defer time.AfterFunc(leaseAfter, func() { m.keepLease(ctx, p.options, window) }).Stop()
	p.askRest(ctx)
}

func (m *Manager) keepLease(ctx context.Context, options rm.PrepareOptions, window time.Duration) {
	begin := &wire.Begin{Attempt: options.Branch.Attempt.Wire(), Age: int64(options.Age), Timeout: int64(window + voteMargin), Lease: int64(driverLease)}
	for deadline, _ := ctx.Deadline(); time.Now().Before(deadline); { // the context's own timer may be due at this instant
		if _, _, err := m.log(ctx, options.Branch.Attempt, &wire.Command{Kind: &wire.Command_Begin{Begin: begin}}); err != nil || !pace.Pause(ctx, leaseAfter) {
			return
		}
	}
}

// giveUp records "aborted", unless another send has decided the request.
func (d *driver) giveUp(ctx context.Context) rm.Result {
	for {
		id := d.newAttempt()
		switch reply, err := d.abortRequest(ctx, id, d.record(d.obstacle), d.obstacle); {
		case reply.GetDecision() != nil:
			return rm.Decided(reply.GetDecision(), fsm.IDOf(reply.GetDecision().GetAttempt()) != id)
		case err != nil || !reply.GetDeferred() || !d.router.AwaitLayout(ctx):
			return rm.Unknown(d.obstacle)
		}
	}
}

// abortRequest logs a request's abort under a new attempt, and finishes the attempts that were open under its name.
func (m *Manager) abortRequest(ctx context.Context, id fsm.ID, request *wire.Request, refusal *wire.Refusal) (*wire.CoordinatorAnswer, error) {
	_, reply, err := m.decide(ctx, id, &wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: id.Wire(), Refusal: refusal, Request: request}}})
	if err != nil {
		return nil, err
	}
	var finishes sync.WaitGroup
	for _, superseded := range reply.GetAttempts()[1:] {
		finishes.Go(func() { m.finish(ctx, superseded, superseded.GetVotes()) })
	}
	finishes.Wait()
	return reply, nil
}
