package monitor

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
)

var (
	runCount    = describe("decree_workflow_runs", "The runs on record.", "type", "state")
	runsEnded   = describe("decree_workflow_runs_ended_total", "The runs that have ended, in the whole cluster.", "type", "state")
	oldestRun   = describe("decree_workflow_oldest_seconds", "The age of the oldest run that has not ended, or 0.", "type")
	queuedRuns  = describe("decree_workflow_queued_runs", "Runs that wait for a worker.", "type")
	stalled     = describe("decree_workflow_stalled_seconds", "For how long a queue has been seen with the same run at its head.", "type")
	waitingRuns = describe("decree_workflow_waiting_runs", "Runs that wait for their turn, under their key or their type's limit.", "type")
	workerCount = describe("decree_workflow_workers", "The live workers that serve the type.", "type")
)

func (s *Survey) collectWorkflows(out sink) {
	for _, each := range s.Workflows.GetTypes() {
		kind := each.GetType()
		for state, count := range each.GetCounts() {
			out.gauge(runCount, float64(count), kind, state)
		}
		out.counter(runsEnded, each.GetCompleted(), kind, api.SagaCompleted)
		out.counter(runsEnded, each.GetCompensated(), kind, api.SagaCompensated)
		out.gauge(oldestRun, seconds(each.GetOldestMs()), kind)
		out.gauge(queuedRuns, float64(each.GetQueued()), kind)
		out.gauge(stalled, seconds(each.GetStalledMs()), kind)
		out.gauge(waitingRuns, float64(each.GetAwaitingTurn()), kind)
		out.gauge(workerCount, float64(each.GetWorkers()), kind)
	}
}

// Runs returns one page of a search.
func (m *Monitor) Runs(ctx context.Context, request *api.ListWorkflowsRequest) (*api.ListWorkflowsResponse, error) {
	node, err := m.node()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	return node.Service.ListWorkflows(ctx, request)
}

// run returns a run with the first page of its history, or nil if the name has none.
func (m *Monitor) run(ctx context.Context, name string) (*api.WorkflowHistory, error) {
	node, err := m.node()
	if err != nil || node.Service.Router.Level() < fsm.Level2 || api.ValidateWorkflowText("run's name", name) != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	history, err := node.Service.GetWorkflowHistory(ctx, &api.GetWorkflowHistoryRequest{Name: name})
	if status.Code(err) == codes.NotFound {
		err = nil
	}
	return history, err
}
