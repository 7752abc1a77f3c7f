package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

const keyHelp = "wait for the runs that were started before with this `KEY` to end"

func (a *app) workflow() *cobra.Command {
	type request = api.SteerWorkflowRequest
	var reason string
	cancel := a.workflowSteer("cancel NAME", "Stop a run and undo its steps, unless it has passed its point of no return", "cancel order-17", 1, 1,
		func([]string) (*request, error) {
			return &request{Action: api.SteerWorkflowRequest_cancel, Reason: reason}, nil
		})
	cancel.Flags().StringVar(&reason, "reason", "", "say why, in `TEXT` that the run keeps")
	return family(&cobra.Command{Use: "workflow", Short: "Start, find and steer the runs of workflows"},
		a.workflowStart(), a.workflowShow(), a.workflowHistory(), a.workflowList(), cancel, a.workflowResolve(), a.workflowStatus(), a.schedule(),
		a.workflowSteer("retry NAME", "Have a stuck or diverged run go on, or end a step's back-off", "retry order-17", 1, 1,
			func([]string) (*request, error) { return &request{Action: api.SteerWorkflowRequest_retry}, nil }),
		a.workflowSteer("signal NAME SIGNAL [VALUE]", "Send a run a signal, which is kept until it awaits that; VALUE is JSON",
			`signal order-17 approved '{"by": "ann"}'`, 2, 3, func(args []string) (*request, error) {
				return &request{Action: api.SteerWorkflowRequest_signal, SignalName: args[1], Value: args[2]}, nil
			}))
}

func (a *app) workflowStart() *cobra.Command {
	request := &api.StartWorkflowRequest{}
	command := &cobra.Command{Use: "start TYPE", Short: "Start a run, unless its name has one",
		Example: `  decree workflow start order --name order-17 --input '{"item": "book"}' --wait`, Args: arguments(1, 1)}
	command.Flags().StringVar(&request.Name, "name", "", "its idempotency key, as `NAME`")
	command.Flags().StringVar(&request.Input, "input", "", "its input, as `JSON`")
	command.Flags().StringArrayVar(&request.Label, "label", nil, "give it the label `KEY=VALUE`; repeatable")
	command.Flags().StringVar(&request.Key, "key", "", keyHelp)
	command.Flags().BoolVar(&request.Wait, "wait", false, waitHelp)
	command.RunE = a.run(func(ctx context.Context, c *client.Client, args []string) error {
		if request.Type = args[0]; request.GetName() == "" {
			return usageError{errors.New("a run needs a --name")}
		}
		ctx, cancel := context.WithTimeout(ctx, a.timeout)
		defer cancel()
		run, err := c.StartWorkflow(ctx, request)
		return a.workflowResult(run, err, a.workflowOutcome)
	})
	return command
}

func (a *app) workflowShow() *cobra.Command {
	var wait bool
	command := &cobra.Command{Use: "show NAME", Short: "Show how a run stands", Example: "  decree workflow show order-17", Args: arguments(1, 1)}
	command.Flags().BoolVar(&wait, "wait", false, waitHelp)
	command.RunE = a.run(func(ctx context.Context, c *client.Client, args []string) error {
		ctx, cancel := context.WithTimeout(ctx, a.timeout)
		defer cancel()
		get := c.GetWorkflow
		if wait {
			get = c.WaitWorkflow
		}
		run, err := get(ctx, args[0])
		return a.workflowResult(run, err, a.workflowDetails)
	})
	return command
}

func (a *app) workflowHistory() *cobra.Command {
	return &cobra.Command{Use: "history NAME", Short: "List a run's events; with --json, for a replay in a test",
		Example: "  decree workflow history order-17 --json > testdata/order-17.json", Args: arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			history, err := c.WorkflowHistory(ctx, args[0])
			return a.reply(history, err, func() { a.workflowEvents(history.GetEvents()) })
		})}
}

func (a *app) workflowList() *cobra.Command {
	var olderThan, newerThan time.Duration
	var limit uint
	request := &api.ListWorkflowsRequest{}
	command := &cobra.Command{Use: "list", Short: "List the runs, oldest first", Args: arguments(0, 0),
		Example: "  decree workflow list --state stuck\n  decree workflow list --type order --label customer=ann --older-than 1h"}
	command.Flags().StringVar(&request.Type, "type", "", "only those of `TYPE`")
	command.Flags().StringVar(&request.State, "state", "", "only those in `STATE`: "+strings.Join(api.WorkflowStates, ", "))
	command.Flags().StringArrayVar(&request.Label, "label", nil, "only those with the label `KEY=VALUE`; repeatable")
	command.Flags().StringVar(&request.Key, "key", "", "only those with `KEY`")
	command.Flags().DurationVar(&olderThan, "older-than", 0, "only those that were started longer ago than this")
	command.Flags().DurationVar(&newerThan, "newer-than", 0, "only those that were started less long ago")
	command.Flags().UintVar(&limit, "limit", api.MaxListedRuns, "list at most `N`, or all with 0")
	command.RunE = a.run(func(ctx context.Context, c *client.Client, _ []string) error {
		if olderThan < 0 || newerThan < 0 {
			return usageError{errors.New("an age cannot be negative")}
		}
		request.State, request.StartedBeforeMs, request.StartedSinceMs = strings.ToLower(request.GetState()), ago(olderThan), ago(newerThan)
		all, rows := &api.ListWorkflowsResponse{}, [][]string{{"NAME", "TYPE", "STATE", "STEP", "AGE", "WHY"}}
		for run, err := range c.Workflows(ctx, request) {
			if err != nil {
				return err
			}
			if uint(len(all.GetWorkflows())) == limit && limit > 0 {
				fmt.Fprintf(a.errs, "there are more than these %d; narrow the search, or raise --limit\n", limit)
				break
			}
			all.Workflows = append(all.Workflows, run)
			rows = append(rows, []string{run.GetName(), run.GetType(), run.GetState(), orDash(run.GetStep()),
				time.Since(time.UnixMilli(run.GetStartedMs())).Round(time.Second).String(), orDash(cmp.Or(run.GetError(), run.GetReason()))})
		}
		a.object(all, func() { a.table(rows) })
		return nil
	})
	return command
}

func (a *app) workflowStatus() *cobra.Command {
	return &cobra.Command{Use: "status", Short: "Count the runs of each type, and list the live workers", Example: "  decree workflow status", Args: arguments(0, 0),
		RunE: a.run(func(ctx context.Context, c *client.Client, _ []string) error {
			summary, err := c.SummarizeWorkflows(ctx)
			return a.reply(summary, err, func() { a.workflowSummary(summary) })
		})}
}

// ago is 0 for no age.
func ago(age time.Duration) int64 {
	if age == 0 {
		return 0
	}
	return max(1, time.Now().Add(-age).UnixMilli())
}

func (a *app) workflowResolve() *cobra.Command {
	var failed bool
	var step, end, reason string
	ends := map[string]api.SteerWorkflowRequest_Action{
		api.SagaCompleted: api.SteerWorkflowRequest_end_completed, api.SagaCompensated: api.SteerWorkflowRequest_end_compensated}
	command := a.workflowSteer("resolve NAME [RESULT]", "Mark a stuck run's step or undo as done by hand or as failed, or end the run; RESULT is JSON",
		"resolve order-17 --step refund\n  decree workflow resolve order-17 --end compensated", 1, 2, func(args []string) (*api.SteerWorkflowRequest, error) {
			request := &api.SteerWorkflowRequest{Action: api.SteerWorkflowRequest_resolve, Step: step, Value: args[1], Reason: reason}
			switch {
			case end != "" && (failed || step != ""):
				return nil, usageError{errors.New("--end is for the whole run; give neither --step nor --failed with it")}
			case end != "" && ends[end] == api.SteerWorkflowRequest_unspecified:
				return nil, usageError{errors.New("--end takes completed or compensated")}
			case end != "":
				request.Action = ends[end]
			case failed:
				request.Action = api.SteerWorkflowRequest_resolve_failed
			}
			return request, nil
		})
	command.Flags().StringVar(&step, "step", "", "resolve `STEP` (default the one that the run is at)")
	command.Flags().BoolVar(&failed, "failed", false, "the step has not happened, and is to return a refusal")
	command.Flags().StringVar(&end, "end", "", "end a stuck, diverged or queued run in `STATE`, completed or compensated, and run no more of its code")
	command.Flags().StringVar(&reason, "reason", "", "with --failed or --end compensated: say why, in `TEXT` that the run keeps")
	return command
}

// workflowSteer gives ask as many arguments as it may take, with "" for those left out.
func (a *app) workflowSteer(use, short, example string, least, most int, ask func([]string) (*api.SteerWorkflowRequest, error)) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Example: "  decree workflow " + example, Args: arguments(least, most),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			request, err := ask(append(args, make([]string, most-len(args))...))
			if err != nil {
				return err
			}
			request.Name = args[0]
			run, err := c.SteerWorkflow(ctx, request)
			return a.workflowResult(run, err, a.workflowLine)
		})}
}
