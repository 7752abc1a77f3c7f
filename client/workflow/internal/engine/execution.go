package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
)

const (
	// A run that waits stays in memory for a time that grows with its history, so that replays cost a bounded share of it.
	lingerPerEvent, minLinger, maxLinger = 2 * time.Millisecond, 30 * time.Millisecond, 20 * time.Second
	// shortTimer is waited for in memory, however short the history.
	shortTimer = 150 * time.Millisecond
	// lazyDelay is how long a step runs before the run shows that.
	lazyDelay = 200 * time.Millisecond
	newsWait  = 2 * time.Second
)

// Host is a cluster, or what stands for one in a test.
type Host interface {
	Try(context.Context, *Try) Outcome
	// Commit applies operations, all or nothing. Its errors, and those below, are as package client's.
	Commit(context.Context, []*api.WorkflowOperation) error
	History(context.Context, *api.GetWorkflowHistoryRequest) (*api.WorkflowHistory, error)
	// News returns nil if there is none within the wait.
	News(_ context.Context, _ *api.RenewWorkflowsRequest_Lease, wait time.Duration) (*api.WorkflowNews, error)
	Finish(_ context.Context, transaction string) error
}

// Config is one lease on a run.
type Config struct {
	Host       Host
	Definition Definition
	Task       *api.WorkflowTask
	// Now is the cluster's calendar time, in milliseconds.
	Now func() int64
	// Linger lets a run wait in memory for a little.
	Linger bool
	Logger *slog.Logger
}

// Execution takes a run as far as it can go under one lease.
type Execution struct {
	Config
	run *run
	// life ends with the lease, or a little after the worker. The tries' context ends first.
	life, working     context.Context
	lose, stopWorking context.CancelCauseFunc
	done              <-chan struct{}

	messages chan message
	backlog  []message
	// leaving means that the end of working has been noticed.
	watching, leaving bool

	inbox     []*api.WorkflowEvent // fetched, and not heard yet
	cancel    string
	received  atomic.Uint64
	cancelled atomic.Bool

	position  int // of the logged history's end
	cancels   []*api.WorkflowOperation
	idleSince time.Time
}

var (
	errLost    = errors.New("the worker has lost the run")
	errLeaving = errors.New("the worker is stopping")
)

// New returns an execution that leaves its run to other workers when the context ends.
func New(ctx context.Context, config Config) *Execution {
	const room = 16
	x := &Execution{Config: config, messages: make(chan message, room), cancel: config.Task.GetWorkflow().GetCancel(),
		position: int(config.Task.GetWorkflow().GetEvents())}
	x.run = &run{info: config.Task.GetWorkflow(), now: config.Now, logger: config.Logger, accepted: config.Task.GetAccepted()}
	x.life, x.lose = context.WithCancelCause(context.WithoutCancel(ctx))
	x.working, x.stopWorking = context.WithCancelCause(ctx)
	x.received.Store(config.Task.GetAccepted())
	x.cancelled.Store(x.cancel != "")
	return x
}

// Lease is what to renew. It may be called from any goroutine, and so may Hear.
func (x *Execution) Lease() *api.RenewWorkflowsRequest_Lease {
	return &api.RenewWorkflowsRequest_Lease{Name: x.Task.GetWorkflow().GetName(), Fence: x.Task.GetFence(), Received: x.received.Load(), Cancelled: x.cancelled.Load()}
}

// Hear takes the news of a renewal. What it has no room for comes again with the next.
func (x *Execution) Hear(news *api.WorkflowNews) {
	if news.GetLost() {
		x.stopWorking(errLost)
		x.lose(errLost)
	} else {
		x.offer(message{news: news})
	}
}

// Stretch numbers what the function is doing between two waits, and is 0 while it waits. It may be called from any goroutine, and so may Abandon.
func (x *Execution) Stretch() uint64 {
	switches := x.run.switches.Load()
	return switches * (switches % 2)
}

// Abandon parks a run whose function does not give control back.
func (x *Execution) Abandon(why string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(x.life), api.WorkflowLease)
	defer cancel()
	x.Hear(&api.WorkflowNews{Lost: true})
	x.Logger.Error("a run is parked", "because", why)
	_ = x.Host.Commit(ctx, []*api.WorkflowOperation{{Name: x.Task.GetWorkflow().GetName(), Kind: &api.WorkflowOperation_Record_{
		Record: &api.WorkflowOperation_Record{Fence: x.Task.GetFence(), Then: api.WorkflowOperation_Record_stuck, Error: why}}}}) // or else the lease lapses
}

func (x *Execution) offer(m message) bool {
	select {
	case x.messages <- m:
		return true
	default:
		return false
	}
}

func (x *Execution) post(unless <-chan struct{}, m message) {
	select {
	case x.messages <- m:
	case <-unless:
	}
}

// Drive returns when the run has ended, sleeps or is parked, or else why it was given up. No step is under way then.
func (x *Execution) Drive() error {
	done := make(chan struct{})
	x.done = done
	defer close(done)
	defer x.lose(nil)
	defer x.stopWorking(nil)
	defer context.AfterFunc(x.working, func() { time.AfterFunc(grace+time.Second, func() { x.lose(errLeaving) }) })()
	defer x.run.close()

	err := x.load()
	for over := false; err == nil && !over; {
		over, err = x.turn()
	}
	if err != nil {
		x.giveUp(err)
	}
	return err
}

// turn does what can be done now, or else waits for something to happen.
func (x *Execution) turn() (over bool, _ error) {
	r := x.run
	if err := x.absorb(); err != nil {
		return false, err
	}
	s := x.survey()
	switch {
	case r.halt != nil:
		return true, x.park()
	case r.over:
		return true, x.flush(&api.WorkflowOperation_Record{Then: api.WorkflowOperation_Record_release})
	case x.take():
		return false, nil
	}
	wake, rest := x.plan(s)
	if rest {
		return true, x.flush(s.record)
	}
	if len(x.cancels) > 0 || slices.ContainsFunc(r.unlogged, func(e entry) bool { return !e.lazy }) || len(r.unlogged) > 0 && x.Now() >= r.unlogged[0].event.GetAtMs()+lazyDelay.Milliseconds() {
		if err := x.flush(s.record); err != nil {
			return false, err
		}
	}
	for _, o := range s.startable {
		x.start(o)
	}
	if len(x.backlog) > 0 { // what take has left: an atomic try that wants to commit
		m := x.backlog[0]
		x.backlog = x.backlog[1:]
		return false, x.commit(m)
	}
	return false, x.wait(wake, s.listening)
}

// absorb has the function hear all that is due.
func (x *Execution) absorb() error {
	for r := x.run; r.halt == nil && !r.over; {
		if x.cancel != "" && !r.cancelled {
			if r.noReturn {
				return errors.New("a cancel has come before its point of no return was logged")
			}
			r.hear(&api.WorkflowEvent{Kind: api.WorkflowEvent_cancel, Error: x.cancel})
		} else if event := x.due(); event != nil {
			r.hear(event)
		} else if len(x.inbox) == 0 {
			return nil
		} else if err := x.accept(); err != nil {
			return err
		}
	}
	return nil
}

// due returns the end of an operation that needs nothing more, or nil. It interrupts what is to be.
func (x *Execution) due() *api.WorkflowEvent {
	// A signal is in time if it was sent in time, however long no worker has looked. The shard refuses the record if one is missing here.
	through := x.Now()
	if len(x.inbox) > 0 {
		through = min(through, x.inbox[0].GetAtMs())
	}
	var first *op
	for _, o := range x.run.ops {
		switch {
		case o.interrupted && o.began.GetKind() == api.WorkflowEvent_child:
			x.cancelChild(o)
		case o.interrupted && o.try != nil && !o.try.hangs:
			o.try.cancel(ErrCancelled)
		case o.interrupted && slices.ContainsFunc(x.inbox, o.resolvedBy): // it has been done by hand, and may have to be undone
		case o.interrupted:
			return &api.WorkflowEvent{Kind: api.WorkflowEvent_failed, Op: o.number, Failure: api.WorkflowEvent_cancelled, Error: "it was cancelled", Tries: o.tries}
		case o.step == nil && o.until != 0 && o.until <= through && (first == nil || o.until < first.until):
			first = o
		}
	}
	switch {
	case first == nil:
		return nil
	case first.began.GetKind() == api.WorkflowEvent_await:
		return &api.WorkflowEvent{Kind: api.WorkflowEvent_failed, Op: first.number, Failure: api.WorkflowEvent_timed_out, Error: ErrTimeout.Error(), UntilMs: first.until}
	default:
		return &api.WorkflowEvent{Kind: api.WorkflowEvent_done, Op: first.number, UntilMs: first.until}
	}
}

// cancelChild leaves the operation waiting: the child has steps to undo, or may have passed its point of no return.
func (x *Execution) cancelChild(o *op) {
	var name string
	if !o.told && json.Unmarshal([]byte(o.began.GetValue()), &name) == nil {
		o.told, x.cancels = true, append(x.cancels, &api.WorkflowOperation{Name: name,
			Kind: &api.WorkflowOperation_Cancel_{Cancel: &api.WorkflowOperation_Cancel{Reason: "its parent has cancelled it", IfPossible: true}}})
	}
}

// accept has the function hear the next message.
func (x *Execution) accept() error {
	r, event := x.run, x.inbox[0]
	if event.GetKind() == api.WorkflowEvent_signal {
		if err := x.finish(event.GetTransaction()); err != nil {
			return err
		}
	}
	x.inbox, event.Transaction = x.inbox[1:], ""
	r.accepted++
	r.unmatched = ""
	if reports := event.GetKind() == api.WorkflowEvent_done || event.GetKind() == api.WorkflowEvent_failed; reports {
		if o := r.find(event.GetOp()); o == nil || o.began.GetKind() != api.WorkflowEvent_child {
			event = &api.WorkflowEvent{Kind: api.WorkflowEvent_retry} // no replay could make sense of it
		}
	}
	if r.hear(event); r.unmatched != "" {
		r.stop(r.unmatched)
	}
	return nil
}

// survey is what the operations under way need.
type survey struct {
	record    *api.WorkflowOperation_Record // says where the run stands
	startable []*op
	// flying means that a try is under way, and listening that a message may end an operation.
	flying, listening, parked bool
}

func (x *Execution) survey() survey {
	r, now := x.run, x.Now()
	s := survey{record: &api.WorkflowOperation_Record{}}
	for _, o := range r.ops {
		name, kind := o.began.GetName(), o.began.GetKind()
		if s.record.GetStep() == "" || o.parked && !s.parked || o.lastError != "" && s.record.GetError() == "" {
			s.record.Step, s.record.Error = name, o.lastError
		}
		if kind == api.WorkflowEvent_await {
			s.record.AwaitedSignal = cmp.Or(s.record.GetAwaitedSignal(), name)
		}
		s.listening = s.listening || kind == api.WorkflowEvent_await || kind == api.WorkflowEvent_child
		switch {
		case o.try != nil:
			s.flying = s.flying || !o.try.hangs
		case o.parked:
			s.parked = true
		case o.step != nil && o.until <= now && x.working.Err() == nil:
			if s.startable = append(s.startable, o); kind != api.WorkflowEvent_undo && o.tries > 0 && r.overLimit() != "" {
				r.stop(r.overLimit())
			}
		case o.until != 0:
			s.record.WakeMs = min(cmp.Or(s.record.GetWakeMs(), o.until), o.until)
		}
	}
	return s
}

// plan says when to look again, or 0. Or else it has the survey's record give the run up.
func (x *Execution) plan(s survey) (wake int64, rest bool) {
	wake = s.record.GetWakeMs()
	if s.flying || len(s.startable) > 0 {
		return wake, false
	}
	linger := min(time.Duration(x.run.length)*lingerPerEvent, maxLinger)
	left := linger
	if len(x.run.unlogged) == 0 {
		left -= time.Since(x.idleSince)
	}
	switch {
	case x.working.Err() != nil:
		s.record.Then = api.WorkflowOperation_Record_release
	case s.parked:
		s.record.Then = api.WorkflowOperation_Record_stuck
	case len(x.run.ops) == 0:
		s.record.Then, s.record.Error = api.WorkflowOperation_Record_stuck, "its branches wait for each other"
	case x.Linger && wake != 0 && wake-x.Now() <= max(linger, shortTimer).Milliseconds():
		return wake, false
	case x.Linger && s.listening && linger >= minLinger && left > 0:
		return x.Now() + left.Milliseconds() + 1, false
	default:
		s.record.Then = api.WorkflowOperation_Record_suspend
	}
	return 0, true
}

// take handles one message that has come, unless it is a request for a record. Those stay in the backlog.
func (x *Execution) take() bool {
	for len(x.messages) > 0 {
		x.backlog = append(x.backlog, <-x.messages)
	}
	at := slices.IndexFunc(x.backlog, func(m message) bool { return m.record == nil || !m.current() })
	if at < 0 {
		return false
	}
	m := x.backlog[at]
	switch x.backlog = slices.Delete(x.backlog, at, at+1); {
	case m.try == nil:
		x.watching = x.watching && !m.watched
		x.learn(m.news)
	case !m.current():
	case m.outcome != nil:
		x.conclude(m.try, *m.outcome)
	default:
		x.hearProgress(m.try.op, m.value)
	}
	return true
}

// current is false for a try that was given up, or whose step an operator has resolved.
func (m message) current() bool { return m.try.op.try == m.try && m.try.op.outcome == nil }

func (x *Execution) learn(news *api.WorkflowNews) {
	if news.GetLost() {
		x.Hear(news)
	}
	if x.cancel = cmp.Or(x.cancel, news.GetCancel()); x.cancel != "" {
		x.cancelled.Store(true)
	}
	if known := x.received.Load() - news.GetSkipped(); known < uint64(len(news.GetMessages())) {
		x.inbox = append(x.inbox, news.GetMessages()[known:]...)
		x.received.Store(news.GetSkipped() + uint64(len(news.GetMessages())))
	}
}

func (x *Execution) wait(wake int64, listening bool) error {
	if listening && !x.watching {
		x.watching = true
		go x.watch(x.Lease())
	}
	if len(x.run.unlogged) > 0 {
		shown := x.run.unlogged[0].event.GetAtMs() + lazyDelay.Milliseconds()
		wake = min(cmp.Or(wake, shown), shown)
	}
	var alarm <-chan time.Time
	if wake != 0 {
		const longest = time.Hour // a Duration has less range than a timer
		timer := time.NewTimer(time.Duration(min(wake-x.Now(), longest.Milliseconds())) * time.Millisecond)
		defer timer.Stop()
		alarm = timer.C
	}
	stopping := x.working.Done()
	if x.leaving {
		stopping = nil
	}
	select {
	case m := <-x.messages:
		x.backlog = append(x.backlog, m)
	case <-alarm:
	case <-stopping:
		x.leaving = true
	case <-x.life.Done():
	}
	return context.Cause(x.life)
}

func (x *Execution) watch(lease *api.RenewWorkflowsRequest_Lease) {
	news, err := x.Host.News(x.life, lease, newsWait)
	if err != nil {
		pace.Pause(x.life, newsWait) // the renewals bring it meanwhile
	}
	x.post(x.done, message{news: news, watched: true})
}
