package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

const waitHelp = "wait up to --timeout for its end; exit 0 if completed, 3 if compensated, 4 if not yet known"

func (a *app) saga() *cobra.Command {
	var step string
	var compensation, failed bool
	resolve := a.sagaSteer("resolve NAME [RESULT]", "Mark a failing action or compensation as done by hand, or an action as failed; RESULT is JSON",
		"resolve order-17 --step charge\n  decree saga resolve order-17 --step charge --compensation", 1, 2, func(ctx context.Context, c *client.Client, args []string) (*api.Saga, error) {
			switch {
			case (compensation || failed) && args[1] != "" || compensation && failed:
				return nil, usageError{errors.New("give at most one of a result, --compensation and --failed")}
			case compensation:
				return c.ResolveCompensation(ctx, args[0], step)
			case failed:
				return c.ResolveAsFailed(ctx, args[0], step)
			}
			return c.ResolveSaga(ctx, args[0], step, []byte(args[1]))
		})
	resolve.Flags().StringVar(&step, "step", "", "do nothing unless the saga is at `STEP`")
	resolve.Flags().BoolVar(&compensation, "compensation", false, "resolve the step's compensation or Cancel, and not its action or Confirm")
	resolve.Flags().BoolVar(&failed, "failed", false, "the action has not happened: compensate the saga")
	return family(&cobra.Command{Use: "saga", Short: "Run sagas: steps at services, compensated in reverse if one fails"},
		a.sagaStart(), a.sagaValidate(), a.sagaList(), a.sagaShow(), resolve,
		a.sagaSteer("retry NAME", "Retry a saga's current step now", "retry order-17", 1, 1,
			func(ctx context.Context, c *client.Client, args []string) (*api.Saga, error) {
				return c.RetrySaga(ctx, args[0])
			}),
		a.sagaSteer("cancel NAME", "Stop a saga and compensate its steps, unless it has reached its pivot", "cancel order-17", 1, 1,
			func(ctx context.Context, c *client.Client, args []string) (*api.Saga, error) {
				return c.CancelSaga(ctx, args[0])
			}),
		a.sagaSteer("signal NAME SIGNAL [VALUE]", "End a saga's wait for a signal, now or when it gets there; VALUE is JSON",
			`signal order-17 approved '{"by": "ann"}'`, 2, 3, func(ctx context.Context, c *client.Client, args []string) (*api.Saga, error) {
				return c.SignalSaga(ctx, args[0], args[1], []byte(args[2]))
			}))
}

func (a *app) sagaShow() *cobra.Command {
	var wait bool
	command := &cobra.Command{Use: "show NAME", Short: "Show a saga, with each step's tries and result",
		Example: "  decree saga show order-17", Args: arguments(1, 1)}
	command.Flags().BoolVar(&wait, "wait", false, waitHelp)
	command.RunE = a.run(func(ctx context.Context, c *client.Client, args []string) error {
		get := c.GetSaga
		if wait {
			get = c.WaitSaga
		}
		saga, err := get(ctx, args[0])
		return a.sagaResult(saga, err, a.sagaSteps)
	})
	return command
}

func (a *app) sagaList() *cobra.Command {
	var state string
	var labels []string
	command := &cobra.Command{Use: "list [PREFIX]", Short: "List the sagas by name",
		Example: "  decree saga list --state stuck\n  decree saga list order- --label customer=ann", Args: arguments(0, 1)}
	command.Flags().StringVar(&state, "state", "", "only those in `STATE`: "+strings.Join(api.SagaStates, ", "))
	command.Flags().StringArrayVar(&labels, "label", nil, "only those with the label `KEY=VALUE`; repeatable")
	command.RunE = a.run(func(ctx context.Context, c *client.Client, args []string) error {
		var all api.ListSagasResponse
		rows := [][]string{{"NAME", "STATE", "STEP", "AGE", "WHY"}}
		for saga, err := range c.SagasWithLabels(ctx, strings.ToLower(state), append(args, "")[0], labels...) {
			if err != nil {
				return err
			}
			all.Sagas = append(all.Sagas, saga)
			rows = append(rows, []string{saga.GetName(), saga.GetState(), orDash(cmp.Or(saga.GetStep(), saga.GetFailedStep())),
				age(saga.GetAgeMs()).Round(time.Second).String(), orDash(cmp.Or(saga.GetError(), saga.GetReason()))})
		}
		a.object(&all, func() { a.table(rows) })
		return nil
	})
	return command
}

// sagaSteer gives do as many arguments as it may take, with "" for those left out.
func (a *app) sagaSteer(use, short, example string, least, most int, do func(context.Context, *client.Client, []string) (*api.Saga, error)) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Example: "  decree saga " + example, Args: arguments(least, most),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			saga, err := do(ctx, c, append(args, make([]string, most-len(args))...))
			return a.sagaResult(saga, err, a.sagaLine)
		})}
}

// sagaResult prints the saga if there is one, and returns the error.
func (p *printer) sagaResult(saga *api.Saga, err error, text func(*api.Saga)) error {
	if saga != nil {
		p.object(saga, func() { text(saga) })
	}
	return err
}

func (p *printer) sagaLine(saga *api.Saga) {
	line := saga.GetState() + " " + saga.GetName()
	if saga.GetReplayed() {
		line += " (replayed)"
	}
	if saga.GetStep() != "" {
		line += " at " + saga.GetStep()
	}
	if saga.GetAwaitedSignal() != "" {
		line += ", waiting for the signal " + saga.GetAwaitedSignal()
	}
	var why []string
	if saga.GetError() != "" {
		why = append(why, saga.GetError())
	}
	if saga.GetFailedStep() != "" {
		why = append(why, "failed at "+saga.GetFailedStep()+": "+saga.GetReason())
	}
	if len(why) > 0 {
		line += ": " + strings.Join(why, "; ")
	}
	p.printf("%s\n", line)
}

func (p *printer) sagaSteps(saga *api.Saga) {
	p.sagaLine(saga)
	rows := [][]string{{"STEP", "STATE", "TRIES", "COMPENSATIONS", "RESULT", "LAST ERROR"}}
	for _, step := range saga.GetSteps() {
		state := step.GetState()
		if step.GetResolved() {
			state += " (resolved)"
		}
		rows = append(rows, []string{step.GetName(), state, fmt.Sprint(step.GetTries()), fmt.Sprint(step.GetCompensationTries()),
			orDash(show(brief(step.GetResult()))), orDash(step.GetError())})
	}
	p.table(rows)
	for _, key := range slices.Sorted(maps.Keys(saga.GetLabels())) {
		p.printf("label %s=%s\n", key, show(saga.GetLabels()[key]))
	}
	if saga.GetCallback() != "" {
		p.printf("The callback is %s.\n", saga.GetCallback())
	}
}

func brief(result string) string {
	const width = 60
	if runes := []rune(result); len(runes) > width {
		return string(runes[:width-3]) + "..."
	}
	return result
}
