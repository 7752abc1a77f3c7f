package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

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

The exit status is 0 if it is aborted, 4 if no outcome is known, and 1 if it had committed or the request is refused.`,
		Example: "  decree abort order-17\n  decree abort --reason 'its owner hangs' 0-1b2e3f5a80-5c1d0e9f7a3b4c6d8e2f1a0b.6fc23ac00",
		Args: func(command *cobra.Command, args []string) error {
			if len(args) > 1 || (len(args) == 0 || args[0] == "") == (name == "") {
				return expected(command)
			}
			return nil
		},
	}
	command.Flags().Var(&name, "name", "in place of the argument, a `NAME` to take as it is, even if it looks like an id or is a saga's")
	command.Flags().StringVar(&reason, "reason", "an operator aborted it", "the `TEXT` that its owner hears")
	command.RunE = a.run(func(ctx context.Context, c *client.Client, args []string) error {
		if name != "" {
			return a.aborted(a.giveUp(ctx, c, string(name), reason))
		}
		if id := transactionID.FindStringSubmatch(args[0]); id != nil {
			return a.aborted(abortID(ctx, c, id[1], reason))
		}
		meant, err := nameMeant(ctx, c, args[0])
		if err != nil {
			return err
		}
		return a.aborted(a.giveUp(ctx, c, meant, reason))
	})
	return command
}

// onRecord reports whether a look-up has found anything. If the cluster did not answer, the outcome is unknown.
func onRecord(result client.Result, err error) (bool, error) {
	if _, isOutcome := errors.AsType[*client.OutcomeError](err); err == nil || isOutcome {
		return result.Cause != api.Cause_no_record || result.LatestAttempt != nil, nil
	}
	if errors.Is(err, client.ErrUnavailable) {
		err = fmt.Errorf("%w: %w", client.ErrUnknown, err)
	}
	return false, err
}

// abortID aborts only what the cluster knows of, since a mistyped id would be "aborted" too, and free no lock.
func abortID(ctx context.Context, c *client.Client, id, reason string) (client.Result, error) {
	before, unknown := c.OutcomeByID(ctx, id)
	known, err := onRecord(before, unknown)
	if err == nil && !known {
		// A request has no record until its votes are logged, but its branches are listed.
		var list *api.ListTransactionsResponse
		list, err = c.Transactions(ctx)
		known = slices.ContainsFunc(list.GetTransactions(), func(t *api.Transaction) bool { return t.GetId() == id })
	}
	if err != nil || !known {
		return before, cmp.Or(err, unknown)
	}
	return c.Abort(ctx, id, reason)
}

// nameMeant keeps a slip from consuming a name under which nothing has happened.
func nameMeant(ctx context.Context, c *client.Client, name string) (string, error) {
	if known, err := onRecord(c.Outcome(ctx, name)); known || err != nil {
		return name, err
	}
	if trimmed := strings.TrimSpace(name); trimmed != name && trimmed != "" {
		return nameMeant(ctx, c, trimmed)
	}
	if _, err := c.GetSaga(ctx, name); err == nil {
		return "", fmt.Errorf("%q is a saga, and no transaction; use decree saga cancel", name)
	}
	return name, nil
}

// giveUp tells if nothing was open, since a mistyped name is "aborted" too, and frees no lock.
func (a *app) giveUp(ctx context.Context, c *client.Client, name, reason string) (client.Result, error) {
	before, err := c.Outcome(ctx, name)
	if _, err := onRecord(before, err); err != nil {
		return before, err
	}
	result, err := c.GiveUp(ctx, name, reason)
	if errors.Is(err, client.ErrAborted) && !result.Replayed && !before.LatestAttempt.GetOpen() {
		fmt.Fprintf(a.errs, "no transaction was open under %q; that idempotency key is now consumed\n", name)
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
