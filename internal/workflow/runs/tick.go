package runs

import (
	"context"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

const (
	// tickPause is how late a timer may be. A shard with no timer or lease looks less often.
	tickPause, idlePause = 50 * time.Millisecond, 250 * time.Millisecond
	// leaseGrain is between two looks at the leases.
	leaseGrain = 200 * time.Millisecond
	// maxLapsed bounds one command.
	maxLapsed = 1024
)

// leases is when each was last renewed, by fence. Its time is a count of looks: a leader that was paused has heard nobody.
type leases struct {
	mu    sync.Mutex
	now   time.Duration
	heard map[uint64]time.Duration
}

func (l *leases) renew(all []*api.RenewWorkflowsRequest_Lease) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, lease := range all {
		l.heard[lease.GetFence()] = l.now
	}
}

// lapsed lets some time pass, and lists those that have been silent for too long.
func (l *leases) lapsed(s *workflow.State, passed time.Duration) (lapsed []*wire.RunLease) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.now += passed
	before := l.heard
	l.heard = make(map[uint64]time.Duration, len(before))
	for name, fence := range s.Leases() {
		heard, known := before[fence]
		if !known {
			heard = l.now
		}
		// It was heard up to one grain later than it says.
		if l.heard[fence] = heard; l.now-heard >= api.WorkflowLease+leaseGrain && len(lapsed) < maxLapsed {
			lapsed = append(lapsed, &wire.RunLease{Name: name, Fence: fence})
		}
	}
	return lapsed
}

// tick logs what is due, until the term ends.
func (t *term) tick(ctx context.Context) {
	looked := time.Now()
	var posted, rescheduled uint64
	for pause := tickPause; pace.Pause(ctx, pause); {
		tick, now, due := &wire.RunTick{NowMs: time.Now().UnixMilli()}, t.Now(), false
		if settings := t.Settings(); settings != nil {
			if tick.ForgetBefore = int64(now) - settings.GetNameRetention(); t.Fresh() {
				tick.Retention = settings.GetNameRetention()
			}
		}
		t.view(func(s *workflow.State) {
			if passed := time.Since(looked); passed >= leaseGrain {
				tick.Lapsed, looked = t.leases.lapsed(s, min(passed, 2*leaseGrain)), time.Now()
			}
			if due, pause = len(tick.GetLapsed()) > 0 || s.Due(tick, now), tickPause; s.Idle() {
				pause = idlePause
			}
			nudgeIfChanged(t.posted, &posted, s.Posted())
			nudgeIfChanged(t.rescheduled, &rescheduled, s.Rescheduled())
		})
		if tick.GetNowMs() >= t.nextSchedule.Load() {
			nudge(t.rescheduled)
		}
		if !due {
			continue
		}
		// After an error the same is due again.
		if result, _ := t.Log.Propose(ctx, &wire.Command{Now: int64(now), Kind: &wire.Command_RunTick{RunTick: tick}}); result.GetRun().GetMore() {
			pause = 0
		}
	}
}

// renew needs no confirmed leader: a lease that has ended in any state of the shard stays ended.
func (t *term) renew(ctx context.Context, request *api.RenewWorkflowsRequest) (*api.RenewWorkflowsResponse, error) {
	t.leases.renew(request.GetLeases())
	t.census.renewing(request)
	var touched <-chan struct{}
	if request.GetWaitMs() > 0 && len(request.GetLeases()) == 1 {
		var leave func()
		touched, leave = t.watchers.watch(request.GetLeases()[0].GetName(), anyChange)
		defer leave()
	}
	until, response := time.Now().Add(time.Duration(request.GetWaitMs())*time.Millisecond), &api.RenewWorkflowsResponse{}
	for {
		room := workflow.PageBytes
		for _, lease := range request.GetLeases() {
			t.view(func(s *workflow.State) {
				if news := s.News(lease, &room); news != nil {
					response.News = append(response.News, news)
				}
			})
		}
		if len(response.GetNews()) > 0 || !time.Now().Before(until) {
			return response, nil
		}
		if err := t.await(ctx, touched, until); err != nil {
			return nil, err
		}
	}
}
