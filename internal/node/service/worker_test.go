package service

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// poll returns once a poll waits on the first shard. Its result is the names that it gets.
func (c *cluster) poll(ctx context.Context, request *api.PollWorkflowsRequest) (result func() string) {
	request.Worker, request.Build, request.Types, request.WaitMs = "w", "v1", []string{"order"}, 1000
	got := make(chan string, 1)
	go func() {
		response, _ := c.other.PollWorkflows(ctx, request)
		var names []string
		for _, task := range response.GetTasks() {
			names = append(names, fmt.Sprint(task.GetWorkflow().GetName(), " with ", len(task.GetEvents())))
		}
		got <- fmt.Sprint(names)
	}()
	synctest.Wait()
	return func() string { return <-got }
}

// startOnFirst starts a run on the first shard, and returns its name and its worker.
func (c *cluster) startOnFirst(prefix, kind string) (name, worker string) {
	for name = prefix; c.node.Store.LocateRun(name) != firstShard; {
		name += "x"
	}
	run, err := c.node.StartWorkflow(c.t.Context(), &api.StartWorkflowRequest{Name: name, Type: kind})
	c.must(err)
	return name, run.GetWorker()
}

func TestAPollThatWaitsGetsARunInTheEntryThatStartsIt(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		c.runChores()
		claims := 0
		c.logs[firstShard].see = func(command *wire.Command) {
			if command.GetRunClaim() != nil {
				claims++
			}
		}
		result := c.poll(c.t.Context(), &api.PollWorkflowsRequest{Limit: 1})
		_, other := c.startOnFirst("other", "refund")
		synctest.Wait()
		name, worker := c.startOnFirst("a", "order")
		c.expect(fmt.Sprint(other, worker, result(), claims), "w["+name+" with 1]0")

		// A poll that has left, has no room or names a limit gets none.
		gone, leave := context.WithCancel(c.t.Context())
		c.poll(gone, &api.PollWorkflowsRequest{Limit: 1})
		leave()
		full, limited := c.poll(c.t.Context(), &api.PollWorkflowsRequest{}), c.poll(c.t.Context(), &api.PollWorkflowsRequest{Limit: 1, Limits: map[string]uint32{"order": 1}})
		c.logs[firstShard].see = func(command *wire.Command) {
			if ops := command.GetExecute().GetOps(); len(ops) > 0 && ops[0].GetRun().GetClaim() != nil {
				t.Errorf("it logs %v", command)
			}
		}
		c.startOnFirst("b", "order")
		full()
		limited()
	})
}

// It was the attempt's fault alone, so that the request was tried until its time was up.
func TestARefusalAboutARunEndsARequestAcrossShardsAtOnce(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		c.runChores()
		name, _ := c.startOnFirst("a", "order")
		for cause, operation := range map[api.Cause]*api.WorkflowOperation{
			api.Cause_no_run: {Name: name + "{" + name + "}", Kind: &api.WorkflowOperation_Signal_{Signal: &api.WorkflowOperation_Signal{Name: "go"}}},
			api.Cause_fenced: {Name: name, Kind: &api.WorkflowOperation_Record_{Record: &api.WorkflowOperation_Record{Fence: 99}}},
		} {
			for _, key := range []string{"", cause.String()} {
				operations := []*api.Operation{{Kind: &api.Operation_Workflow{Workflow: operation}}, {Kind: &api.Operation_Scan{Scan: &api.Scan{}}}}
				began := time.Now()
				answer, err := c.node.Execute(c.t.Context(), c.request(key, operations...))
				if c.must(err); answer.GetOutcome() != api.Outcome_aborted || answer.GetCause() != cause || time.Since(began) > time.Second {
					t.Errorf("after %v the answer is %v, want %v", time.Since(began), answer, cause)
				}
			}
		}
	})
}

func TestAnAbortByNameConsumesItWhateverItsCause(t *testing.T) {
	for _, level := range []uint32{fsm.Level1, fsm.Level2} {
		inCluster(t, "", level, func(c *cluster) {
			for _, cause := range []api.Cause{api.Cause_no_record, api.Cause_no_run, api.Cause_fenced, api.Cause_conflict, api.Cause_check_failed} {
				_, err := c.node.Abort(c.t.Context(), &api.AbortRequest{Subject: &api.AbortRequest_Name{Name: cause.String()}, Cause: cause})
				c.must(err)
				answer, err := c.node.Execute(c.t.Context(), c.request(cause.String(), &api.Operation{Kind: &api.Operation_Scan{Scan: &api.Scan{}}}))
				if answer.GetOutcome() != api.Outcome_aborted || answer.GetCause() == api.Cause_fenced {
					t.Errorf("at level %d, after an abort for %v, a request gets %v: %v", level, cause, answer, err)
				}
			}
		})
	}
}
