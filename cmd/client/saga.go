package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/textfile"
)

const waitHelp = "wait up to --timeout for its end; exit 0 if completed, 3 if compensated, 4 if not yet known"

func (a *app) saga() *cobra.Command {
	var step string
	var compensation bool
	resolve := a.sagaSteer("resolve NAME [RESULT]", "Take a failing action or compensation as done by hand; RESULT is JSON",
		"resolve order-17 --step charge\n  decree saga resolve order-17 --step charge --compensation", 1, 2, func(ctx context.Context, c *client.Client, args []string) (*api.Saga, error) {
			if !compensation {
				return c.ResolveSaga(ctx, args[0], step, []byte(args[1]))
			}
			if args[1] != "" {
				return nil, usageError{errors.New("a compensation has no result")}
			}
			return c.ResolveCompensation(ctx, args[0], step)
		})
	resolve.Flags().StringVar(&step, "step", "", "do nothing unless the saga is at `STEP`")
	resolve.Flags().BoolVar(&compensation, "compensation", false, "resolve the step's compensation or Cancel, and not its action or Confirm")
	return family(&cobra.Command{Use: "saga", Short: "Run sagas: steps at services, undone in reverse if one fails"},
		a.sagaStart(), a.sagaList(), a.sagaShow(), resolve,
		a.sagaSteer("retry NAME", "Make a saga's next try now", "retry order-17", 1, 1,
			func(ctx context.Context, c *client.Client, args []string) (*api.Saga, error) {
				return c.RetrySaga(ctx, args[0])
			}),
		a.sagaSteer("cancel NAME", "Turn a saga back, unless it has reached its pivot", "cancel order-17", 1, 1,
			func(ctx context.Context, c *client.Client, args []string) (*api.Saga, error) {
				return c.CancelSaga(ctx, args[0])
			}),
		a.sagaSteer("signal NAME SIGNAL [VALUE]", "End a saga's wait for a signal, now or when it gets there; VALUE is JSON",
			`signal order-17 approved '{"by": "ann"}'`, 2, 3, func(ctx context.Context, c *client.Client, args []string) (*api.Saga, error) {
				return c.SignalSaga(ctx, args[0], args[1], []byte(args[2]))
			}))
}

func (a *app) sagaStart() *cobra.Command {
	var file string
	var name nameValue
	var wait bool
	command := &cobra.Command{
		Use:     "start -f FILE",
		Short:   "Start a saga from its definition, in JSON or YAML",
		Example: "  decree saga start --name order-17 -f order.json --wait",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 || file == "" {
				return errors.New("expected decree saga start [--name NAME] -f FILE [--wait]")
			}
			return nil
		},
	}
	command.Flags().Var(&name, "name", "an idempotency key: starting the same `NAME` again starts nothing (default random)")
	command.Flags().StringVarP(&file, "file", "f", "", "read the definition from `FILE`; - is standard input")
	command.Flags().BoolVar(&wait, "wait", false, waitHelp)
	command.RunE = a.run(func(ctx context.Context, c *client.Client, _ []string) error {
		text, label, err := readDefinition(file)
		if err != nil {
			return err
		}
		start := c.StartSaga
		if wait {
			start = c.RunSaga
		}
		saga, err := start(ctx, cmp.Or(string(name), "saga-"+strings.ToLower(rand.Text()[:20])), client.SagaText(text))
		if errors.Is(err, client.ErrInvalid) {
			return usageError{errors.New(strings.Replace(err.Error(), "the definition:", label+":", 1))}
		}
		return a.sagaResult(saga, err, a.sagaLine)
	})
	return command
}

func readDefinition(file string) (text, label string, err error) {
	source, label := os.Stdin, "standard input"
	if file != "-" {
		if source, err = os.Open(file); err != nil {
			return "", "", err
		}
		defer source.Close()
		label = file
	}
	if text, err = textfile.Read(source, 1); err != nil {
		err = usageError{fmt.Errorf("%s: %w; a definition has at most %d KiB", label, err, api.MaxDefinitionBytes>>10)}
	}
	return text, label, err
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
	command := &cobra.Command{Use: "list [PREFIX]", Short: "List the sagas by name",
		Example: "  decree saga list --state stuck\n  decree saga list order-", Args: arguments(0, 1)}
	command.Flags().StringVar(&state, "state", "", "only those in `STATE`: "+strings.Join(api.SagaStates, ", "))
	command.RunE = a.run(func(ctx context.Context, c *client.Client, args []string) error {
		var all api.ListSagasResponse
		rows := [][]string{{"NAME", "STATE", "STEP", "AGE", "WHY"}}
		for saga, err := range c.Sagas(ctx, strings.ToLower(state), append(args, "")[0]) {
			if err != nil {
				return err
			}
			all.Sagas = append(all.Sagas, saga)
			rows = append(rows, []string{saga.GetName(), saga.GetState(), orDash(cmp.Or(saga.GetStep(), saga.GetFailedStep())),
				(time.Duration(saga.GetAgeMs()) * time.Millisecond).Round(time.Second).String(), orDash(cmp.Or(saga.GetError(), saga.GetReason()))})
		}
		if a.json {
			a.note(a.encoder().Encode(&all))
		} else {
			a.table(rows)
		}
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
	switch {
	case saga == nil:
	case p.json:
		p.note(p.encoder().Encode(saga))
	default:
		text(saga)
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
	var why []string
	if saga.GetError() != "" {
		why = append(why, saga.GetError())
	}
	if saga.GetFailedStep() != "" {
		why = append(why, "turned back at "+saga.GetFailedStep()+": "+saga.GetReason())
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
