package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/input/textfile"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/definition"
)

const inputHelp = "the `JSON` that a template refers to as ${input}"

func (a *app) sagaStart() *cobra.Command {
	var file, input string
	var name nameValue
	var wait bool
	command := &cobra.Command{
		Use:     "start -f FILE",
		Short:   "Start a saga from its definition, in JSON or YAML",
		Example: "  decree saga start --name order-17 -f order.json --wait",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 || file == "" {
				return errors.New("expected decree saga start [--name NAME] -f FILE [--input JSON] [--wait]")
			}
			return nil
		},
	}
	command.Flags().Var(&name, "name", "an idempotency key: starting the same `NAME` again starts nothing (default random)")
	command.Flags().StringVarP(&file, "file", "f", "", "read the definition from `FILE`; - is standard input")
	command.Flags().StringVar(&input, "input", "", inputHelp)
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
		saga, err := start(ctx, cmp.Or(string(name), randomName("saga")), client.SagaText(text).WithInput([]byte(input)))
		if errors.Is(err, client.ErrInvalid) {
			return usageError{errors.New(strings.Replace(err.Error(), "the definition:", label+":", 1))}
		}
		return a.sagaResult(saga, err, a.sagaLine)
	})
	return command
}

func readDefinition(file string) (text, label string, err error) {
	source, label, err := openInput(file)
	if err != nil {
		return "", "", err
	}
	defer source.Close()
	if text, err = textfile.Read(source, 1); err != nil {
		err = usageError{fmt.Errorf("%s: %w; a definition has at most %d KiB", label, err, api.MaxDefinitionBytes>>10)}
	}
	return text, label, err
}

func (a *app) sagaValidate() *cobra.Command {
	var file, input string
	command := &cobra.Command{
		Use:     "validate -f FILE",
		Short:   "Check a definition, with no cluster",
		Long:    "Check a definition, with no cluster. Only the nodes know which hosts they may call.",
		Example: `  decree saga validate -f order.yaml --input '{"amount": 40}'`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 || (len(args) == 1) == (file != "") {
				return errors.New("expected decree saga validate -f FILE [--input JSON]")
			}
			return nil
		},
	}
	command.Flags().StringVarP(&file, "file", "f", "", "read the definition from `FILE`; - is standard input")
	command.Flags().StringVar(&input, "input", "", inputHelp+"; without it, such references are not checked")
	command.RunE = func(_ *cobra.Command, args []string) error {
		a.started = true
		text, label, err := readDefinition(append(args, file)[0])
		if err != nil {
			return err
		}
		parsed, err := definition.Parse(text, definition.Options{Input: input, Allow: callout.CheckURL, Draft: true})
		if err != nil {
			return usageError{fmt.Errorf("%s: %w", label, err)}
		}
		a.object(map[string]bool{"valid": true}, func() {
			a.printf("%s is valid\n", show(label))
			if parsed.Unexpanded {
				a.printf("It is no template, so each ${ in it is sent as it stands. For references, add template: true.\n")
			}
		})
		return nil
	}
	return command
}
