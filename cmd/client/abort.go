package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

// transactionID is lenient about the end, so that an id that was cut short is refused, and not taken for a name.
var transactionID = regexp.MustCompile(`^\s*(\d+-[0-9a-f]+-[0-9a-f]{24}(\.[0-9a-f]*)?)\s*$`)

func (a *app) abort() *cobra.Command {
	var name nameValue
	var reason string
	command := &cobra.Command{
		Use:   "abort NAME|ID",
		Short: "Abort an open transaction, and free its locks",
		Long: `Abort an open transaction, and free its locks. decree txns lists names and ids.

NAME is an idempotency key. Everything open under it aborts, and the key is consumed:
nothing commits under it later. By ID, only that transaction aborts, and its key
stays unused, so the application can retry.

The exit status is 0 if it is aborted, and 1 if it had committed.`,
		Example: "  decree abort order-17\n  decree abort --reason 'its owner hangs' 0-1b2e3f5a80-5c1d0e9f7a3b4c6d8e2f1a0b.6fc23ac00",
		Args: func(command *cobra.Command, args []string) error {
			if len(args) > 1 || (len(args) == 0 || args[0] == "") == (name == "") {
				return expected(command)
			}
			return nil
		},
	}
	command.Flags().Var(&name, "name", "in place of the argument, a `NAME` that looks like an id")
	command.Flags().StringVar(&reason, "reason", "an operator aborted it", "the `TEXT` that its owner hears")
	command.RunE = a.run(func(ctx context.Context, c *client.Client, args []string) error {
		if name != "" {
			return a.aborted(a.giveUp(ctx, c, string(name), reason))
		}
		if id := transactionID.FindStringSubmatch(args[0]); id != nil {
			return a.aborted(c.Abort(ctx, id[1], reason))
		}
		return a.aborted(a.giveUp(ctx, c, args[0], reason))
	})
	return command
}

// giveUp tells if nothing was open, since a mistyped name is "aborted" too, and frees no lock.
func (a *app) giveUp(ctx context.Context, c *client.Client, name, reason string) (client.Result, error) {
	before, err := c.Outcome(ctx, name)
	if _, isOutcome := errors.AsType[*client.OutcomeError](err); err != nil && !isOutcome {
		return before, err
	}
	result, err := c.GiveUp(ctx, name, reason)
	if errors.Is(err, client.ErrAborted) && !result.Replayed && !before.LatestAttempt.GetOpen() {
		fmt.Fprintf(a.errs, "no transaction was open under %q; the name is now used up\n", name)
	}
	return result, err
}

// aborted prints the outcome, of which "aborted" is the success here.
func (a *app) aborted(result client.Result, err error) error {
	switch err = a.result(result, err, a.outcomeAndReads); {
	case err == nil:
		return errors.New("it has already committed, and stays so")
	case result.Outcome == api.Outcome_aborted:
		return nil
	default:
		return err
	}
}
