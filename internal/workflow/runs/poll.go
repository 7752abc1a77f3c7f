package runs

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

const (
	// lookAgain finds a run that was locked, and so passed over.
	lookAgain = 100 * time.Millisecond
	// maxPlaces bounds what the builds of a long term leave behind. Without its place, a queue is only slower to read once.
	maxPlaces = 1 << 14
)

func (t *term) poll(ctx context.Context, request *api.PollWorkflowsRequest) (*api.PollWorkflowsResponse, error) {
	queued, leave := t.watchers.watch(queues, anyChange)
	defer leave()
	defer t.census.polling(request)()
	until, response := time.Now().Add(time.Duration(request.GetWaitMs())*time.Millisecond), &api.PollWorkflowsResponse{}
	for {
		pause, err := t.take(ctx, request, response)
		if response.NowMs = time.Now().UnixMilli(); err != nil || len(response.GetTasks()) > 0 || response.GetAvailable() || !time.Now().Before(until) {
			return response, err
		}
		if response.Tasks, err = t.offer(ctx, request, queued, time.Now().Add(min(pause, time.Until(until)))); err != nil || len(response.GetTasks()) > 0 {
			response.NowMs = time.Now().UnixMilli()
			return response, err
		}
	}
}

// take fills the response in with the runs that wait now. It returns how soon there may be others, even if none joins a queue.
func (t *term) take(ctx context.Context, request *api.PollWorkflowsRequest, response *api.PollWorkflowsResponse) (pause time.Duration, _ error) {
	select {
	case t.claiming <- struct{}{}:
		defer func() { <-t.claiming }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	names, unreached := t.choose(request)
	if response.Available = request.GetLimit() == 0 && len(names) > 0; response.GetAvailable() || len(names) == 0 {
		if unreached {
			return lookAgain, nil
		}
		return api.MaxPollWait, nil
	}
	result, err := t.Log.Propose(ctx, &wire.Command{Kind: &wire.Command_RunClaim{
		RunClaim: &wire.RunClaim{Worker: request.GetWorker(), Build: request.GetBuild(), Names: names, Limits: request.GetLimits()}}})
	room := workflow.PageBytes
	t.view(func(s *workflow.State) {
		for _, lease := range result.GetRun().GetClaimed() {
			if task := s.Task(lease, &room); task != nil {
				response.Tasks = append(response.Tasks, task)
			}
		}
	})
	return 0, err // those that it has not got now wait for their turn
}

// choose begins at any of the worker's queues, so that a long one does not starve the others.
func (t *term) choose(request *api.PollWorkflowsRequest) (names []string, unreached bool) {
	if len(t.places) > maxPlaces {
		clear(t.places)
	}
	types, limit := request.GetTypes(), max(1, int(request.GetLimit()))
	t.view(func(s *workflow.State) {
		for i, first := 0, rand.N(2*len(types)); i < 2*len(types) && len(names) < limit; i++ {
			queue := workflow.Queue{Type: types[(first+i)/2%len(types)]}
			if (first+i)%2 == 1 {
				queue.Build = request.GetBuild()
			}
			some, place, rest := s.Waiting(queue, t.places[queue], limit-len(names))
			names, t.places[queue], unreached = append(names, some...), place, unreached || rest
		}
	})
	return names, unreached
}
