package saga

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
)

// linger keeps a worker, whose stack has grown, for the next try on its lane.
const linger = time.Second

// reign is a runner's state for one spell as the leader.
type reign struct {
	*Runner
	Means
	ctx     context.Context
	workers sync.WaitGroup
	// inherited is the last turn from before the reign.
	inherited uint64
	callbacks *semaphore.Weighted

	mu    sync.Mutex
	lanes map[string]*lane // by laneOf
	// calling has the sagas with a try under way, and for each the next, if one is due already.
	// It waits, so that a compensation does not overtake the action that it undoes.
	calling map[string]*wire.Saga
	waiters map[string][]chan struct{} // by saga
}

// lane is the tries that are due at one service, or at one set of shards.
type lane struct {
	queue   []*wire.Saga
	workers int
	// Each worker that rests is counted here, or has a token in wake.
	resting int
	wake    chan struct{}
}

func newReign(ctx context.Context, runner *Runner, means Means) *reign {
	return &reign{Runner: runner, Means: means, ctx: ctx, callbacks: semaphore.NewWeighted(callbackBytes),
		lanes: map[string]*lane{}, calling: map[string]*wire.Saga{}, waiters: map[string][]chan struct{}{}}
}

func (g *reign) take(turns []sagas.Turn) {
	for _, turn := range turns {
		if turn.Ended {
			g.release(turn.Name)
		}
		if turn.Final != "" && turn.Number > g.inherited {
			metrics.SagaEnded(turn.Final)
		}
		if turn.Due != nil {
			g.enqueue(turn.Due)
		}
	}
}

// laneOf names what a saga's due try may have to wait for.
func (g *reign) laneOf(saga *wire.Saga) string {
	task, _ := taskOf(saga)
	if task.GetUrl() != "" {
		return callout.Service(task.GetUrl())
	}
	plan, err := g.plan(saga, task)
	if err != nil {
		return "" // the try fails at once, and reports why
	}
	return strings.Join(plan.Shards(), " ")
}

func (g *reign) enqueue(saga *wire.Saga) {
	key := g.laneOf(saga)
	g.mu.Lock()
	defer g.mu.Unlock()
	l := g.lanes[key]
	if l == nil {
		l = &lane{wake: make(chan struct{}, g.Caller.Calls())}
		g.lanes[key] = l
	}
	switch l.queue = append(l.queue, saga); {
	case l.resting > 0:
		l.resting--
		l.wake <- struct{}{}
	case l.workers < g.Caller.Calls():
		l.workers++
		g.workers.Go(func() {
			idle := time.NewTimer(linger)
			for saga := g.next(key, l, idle); saga != nil; saga = g.next(key, l, idle) {
				g.run(saga)
			}
		})
	}
}

// next gives a worker its next try, or nil if it is to end.
func (g *reign) next(key string, l *lane, idle *time.Timer) *wire.Saga {
	g.mu.Lock()
	defer g.mu.Unlock()
	for woken := true; woken && len(l.queue) == 0; {
		woken = g.rest(l, idle)
	}
	if len(l.queue) == 0 || g.ctx.Err() != nil {
		if l.workers--; l.workers == 0 {
			delete(g.lanes, key)
		}
		return nil
	}
	saga := l.queue[0]
	l.queue[0], l.queue = nil, l.queue[1:]
	return saga
}

// rest gives up g.mu until a try is queued, and reports false if none is for a while.
func (g *reign) rest(l *lane, idle *time.Timer) bool {
	l.resting++
	g.mu.Unlock()
	idle.Reset(linger)
	select {
	case <-l.wake:
		g.mu.Lock()
		return true
	case <-idle.C:
	case <-g.ctx.Done():
	}
	g.mu.Lock()
	select {
	case <-l.wake:
	default:
		l.resting--
	}
	return false
}

// run makes one try, unless its turn has passed in the queue, and logs how it went.
func (g *reign) run(saga *wire.Saga) {
	name, turn, wanted := saga.GetStart().GetName(), saga.GetProgress().GetTurn(), false
	var members *wire.Roster
	g.state.View(func(s coordinator.Machine) {
		wanted = s.Sagas().Awaits(turn)
		members, _ = s.Roster()
	})
	if !wanted || !g.claim(saga) {
		return
	}
	report := g.observedTry(saga)
	g.unclaim(name)
	if report == nil {
		return
	}
	if report.Turn = turn; report.GetOutcome() != wire.SagaReport_DONE {
		report.Jitter = rand.Uint32()
		g.note(saga, report)
	}
	if roster.Level(members) < fsm.Level2 {
		report.Inert, report.Final, report.RetryAfter = false, false, 0
	}
	// An entry goes unanswered only when the leadership ends, and so the reign.
	command := logged(&wire.SagaCommand{Kind: &wire.SagaCommand_Report{Report: report}})
	for _, err := g.log.Propose(g.ctx, command); err != nil && pace.Pause(g.ctx, proposeRetry); {
		_, err = g.log.Propose(g.ctx, command)
	}
	// A reservation that is delivered is dropped, and so has no last turn.
	if saga.GetStart().GetReservation() != nil {
		g.release(name)
	}
}

func (g *reign) claim(saga *wire.Saga) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	name := saga.GetStart().GetName()
	next, busy := g.calling[name]
	if !busy {
		g.calling[name] = nil
	} else if saga.GetProgress().GetTurn() > next.GetProgress().GetTurn() {
		g.calling[name] = saga
	}
	return !busy
}

func (g *reign) unclaim(name string) {
	g.mu.Lock()
	next := g.calling[name]
	delete(g.calling, name)
	g.mu.Unlock()
	if next != nil {
		g.enqueue(next)
	}
}

// note warns once of a saga that fails so often that it is stuck.
func (g *reign) note(saga *wire.Saga, report *wire.SagaReport) {
	start, p := saga.GetStart(), saga.GetProgress()
	if report.GetOutcome() != wire.SagaReport_WORKING && p.GetFailures()+1 == sagas.RetryOf(start, p).GetStuckAfter() && g.ctx.Err() == nil {
		g.logger.Warn("a saga keeps failing; see decree saga show", "saga", start.GetName(), "error", report.GetError())
	}
}
