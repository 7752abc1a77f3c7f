package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/pace"
)

// A record ends at whichever of these comes first. A history may end anywhere, so one turn's events can take several.
const recordBytes, recordEvents = 1 << 20, 1024

var retryPause = pace.Backoff{First: 20 * time.Millisecond, Max: 2 * time.Second, Jitter: 0.2}

// unloggable reports whether the cluster refuses the record itself, whoever sends it.
func unloggable(err error) bool {
	outcome, answered := errors.AsType[*client.OutcomeError](err)
	return errors.Is(err, client.ErrInvalid) || answered && outcome.Permanent()
}

// insist makes a call until it is answered for good.
func (x *Execution) insist(call func(context.Context) error) error {
	for tries := 0; ; tries++ {
		err := call(x.life)
		outcome, answered := errors.AsType[*client.OutcomeError](err)
		if err == nil || unloggable(err) || answered && outcome.Cause == api.Cause_fenced ||
			errors.Is(err, client.ErrDenied) || errors.Is(err, client.ErrNotFound) {
			return err
		}
		if tries == 3 && x.life.Err() == nil {
			x.Logger.Warn("a run waits for the cluster", "error", err)
		}
		if !pace.Pause(x.life, retryPause.Delay(tries)) {
			return context.Cause(x.life)
		}
	}
}

// finish waits until the databases show a transaction, which may be none. The next step would not find its rows before.
func (x *Execution) finish(transaction string) error {
	if transaction == "" {
		return nil
	}
	return x.insist(func(ctx context.Context) error { return x.Host.Finish(ctx, transaction) })
}

// load fetches what the task lacks, and replays it.
func (x *Execution) load() error {
	info, history := x.Task.GetWorkflow(), &api.WorkflowHistory{NextPage: x.Task.GetNextPage()}
	events := x.Task.GetEvents()
	x.Task.Events = nil // the function lets go of each as it passes
	for len(events) < x.position {
		request := &api.GetWorkflowHistoryRequest{Name: info.GetName(), Page: history.GetNextPage()}
		if err := x.insist(func(ctx context.Context) (err error) { history, err = x.Host.History(ctx, request); return err }); err != nil {
			return err
		}
		if now := history.GetWorkflow(); now.GetId() != info.GetId() || now.GetGeneration() != info.GetGeneration() || now.GetEvents() != info.GetEvents() {
			return errLost
		}
		events = append(events, history.GetEvents()...)
	}
	// An operator may have resolved the very step that is next.
	for x.received.Load() < x.Task.GetReceived() && x.life.Err() == nil {
		if err := x.insist(func(ctx context.Context) error {
			news, err := x.Host.News(ctx, x.Lease(), 0)
			if x.learn(news); news == nil && err == nil {
				return errors.New("the shard's leader has yet to catch up")
			}
			return err
		}); err != nil {
			return err
		}
	}
	// Only an atomic step and a start share their record with SQL.
	if last := events[len(events)-1].GetKind(); last == api.WorkflowEvent_done || last == api.WorkflowEvent_started {
		if err := x.finish(x.Task.GetTransaction()); err != nil {
			return err
		}
	}
	if err := context.Cause(x.life); err != nil {
		return err
	}
	replay(x.run, x.Definition, events, x.cancel)
	x.idleSince = time.Now()
	return nil
}

// record puts the first so many unlogged events into one, and returns it with what commits beside it.
func (x *Execution) record(stands *api.WorkflowOperation_Record, count int) []*api.WorkflowOperation {
	record := &api.WorkflowOperation_Record{Fence: x.Task.GetFence(), Position: uint32(x.position), Then: stands.GetThen(),
		WakeMs: stands.GetWakeMs(), Step: stands.GetStep(), AwaitedSignal: stands.GetAwaitedSignal(), Error: line(stands.GetError())}
	operations := []*api.WorkflowOperation{{Name: x.Task.GetWorkflow().GetName(), Kind: &api.WorkflowOperation_Record_{Record: record}}}
	for _, e := range x.run.unlogged[:count] {
		if record.Events, record.Accepted = append(record.Events, e.event), e.accepted; e.with != nil {
			operations = append(operations, e.with)
		}
	}
	return operations
}

func (x *Execution) logged(count int) {
	x.run.unlogged, x.position, x.idleSince = slices.Delete(x.run.unlogged, 0, count), x.position+count, time.Now()
}

// fitting counts the unlogged events that go into the next record. The start of a new history is not split.
func (x *Execution) fitting() int {
	all, bytes := x.run.unlogged, 0
	for i, e := range all {
		if (bytes >= recordBytes || i == recordEvents) && all[0].event.GetKind() != api.WorkflowEvent_started {
			return i
		}
		bytes += proto.Size(e.event) + proto.Size(e.with)
	}
	return len(all)
}

// flush logs all that is unlogged, and then does with the run as the record says.
func (x *Execution) flush(stands *api.WorkflowOperation_Record) error {
	for {
		count := x.fitting()
		operations, last := x.record(stands, count), count == len(x.run.unlogged)
		if last {
			operations, x.cancels = append(operations, x.cancels...), nil
		} else {
			operations[0].GetRecord().Then = api.WorkflowOperation_Record_keep
		}
		// If a send whose answer was lost has committed, the next is fenced, and a replay goes on from there.
		if err := x.insist(func(ctx context.Context) error { return x.Host.Commit(ctx, operations) }); err != nil {
			return err
		}
		if x.logged(count); last {
			return nil
		}
	}
}

// commit lets an atomic try log its result. Nothing else is logged until its outcome.
func (x *Execution) commit(m message) error {
	r, o := x.run, m.try.op
	if o.interrupted || x.working.Err() != nil {
		return nil // its context has ended
	}
	done := &api.WorkflowEvent{Kind: api.WorkflowEvent_done, Op: o.number, Value: m.value, Tries: o.tries + 1, AtMs: x.Now()}
	count := len(r.unlogged) // these are lazy, and so have nothing beside them
	operation := x.record(&api.WorkflowOperation_Record{Step: o.began.GetName()}, count)[0]
	record := operation.GetRecord()
	record.Events, record.Accepted = append(record.Events, done), r.accepted
	m.record <- operation

	outcome := x.outcomeOf(m.try)
	if outcome.Err != nil {
		x.conclude(m.try, outcome)
		return nil
	}
	o.try = nil
	if err := x.finish(outcome.Unfinished); err != nil {
		return err
	}
	r.add(entry{event: done})
	x.logged(count + 1)
	r.apply(done)
	r.advance()
	return nil
}

// outcomeOf waits for the end of a try. What else comes is left in the backlog.
func (x *Execution) outcomeOf(t *try) Outcome {
	for {
		if at := slices.IndexFunc(x.backlog, func(m message) bool { return m.try == t && m.outcome != nil }); at >= 0 {
			outcome := x.backlog[at].outcome
			x.backlog = slices.Delete(x.backlog, at, at+1)
			return *outcome
		}
		x.backlog = append(x.backlog, <-x.messages)
	}
}

// drain ends the tries, so that none is still at work when the next worker undoes its step.
func (x *Execution) drain(why error) {
	x.stopWorking(why)
	for _, o := range x.run.ops {
		if o.try != nil && !o.try.hangs {
			x.outcomeOf(o.try)
		}
		o.try = nil
	}
}

// park logs what the function has heard. What it did after that is dropped, since other code may do otherwise.
func (x *Execution) park() error {
	r := x.run
	stands := x.survey().record
	stands.Then, stands.Error = r.halt.then, r.halt.why
	x.drain(errors.New(r.halt.why))
	for len(r.unlogged) > 0 && !r.unlogged[len(r.unlogged)-1].heard {
		r.unlogged = r.unlogged[:len(r.unlogged)-1]
	}
	x.cancels = nil
	x.Logger.Warn("a run is parked", "state", stands.GetThen(), "because", stands.GetError())
	return x.flush(stands)
}

// giveUp spares the next worker the wait for the lease, if it can.
func (x *Execution) giveUp(why error) {
	x.drain(why)
	stands := &api.WorkflowOperation_Record{Then: api.WorkflowOperation_Record_release}
	if unloggable(why) {
		stands.Then, stands.Error = api.WorkflowOperation_Record_stuck, fmt.Sprintf("its events cannot be logged: %v", why)
	}
	ctx, cancel := context.WithTimeout(x.life, api.WorkflowLease)
	defer cancel()
	_ = x.Host.Commit(ctx, x.record(stands, 0)) // or else the lease lapses
}
