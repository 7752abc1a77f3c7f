package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

const exampleID = "0-2540be400-8f3c0e6b5a1d47c2905e7ab1"

func (a *app) heuristic() *cobra.Command {
	dismiss := a.chore(&cobra.Command{
		Use:     "dismiss ID",
		Short:   "Drop a heuristic outcome from decree txns, once the data is fixed",
		Example: "  decree heuristic dismiss " + exampleID,
	}, func(ctx context.Context, c *client.Client, args []string) error {
		return c.DismissHeuristics(ctx, args[0])
	}, "dismissed")
	return family(&cobra.Command{Use: "heuristic", Short: "Deal with SQL branches that are held, lost, or finished against their outcome"},
		dismiss, a.finishHeld("commit", "Commit", "committed", true), a.finishHeld("rollback", "Roll back", "rolled back", false))
}

func (a *app) finishHeld(use, verb, done string, commit bool) *cobra.Command {
	return a.chore(&cobra.Command{
		Use:   use + " ID",
		Short: verb + " the branches of a transaction that decree txns shows as held",
		Long: verb + ` the branches of a transaction that decree txns shows as held.
The cluster has forgotten its outcome, so look that up in the other stores' data first.`,
		Example: "  decree heuristic " + use + " " + exampleID,
	}, func(ctx context.Context, c *client.Client, args []string) error {
		return c.FinishHeld(ctx, args[0], commit)
	}, done)
}

// heuristics prints what an operator has to deal with.
func (p *printer) heuristics(list *api.ListTransactionsResponse) {
	for _, t := range list.GetTransactions() {
		if t.GetState() == api.StateHeld {
			p.printf("held: a fail-over brought %s back, and its outcome is forgotten. Find it in the other stores, then: decree heuristic commit|rollback %[1]s\n", t.GetId())
		}
	}
	for _, h := range list.GetHeuristics() {
		task := "Mend the data"
		if h.GetKind() == api.Heuristic_maybe_lost {
			task = "Look for its writes, and fix the data if they are missing"
		}
		p.printf("heuristic: %s %s, but its branch in %s %s. %s, then: decree heuristic dismiss %s\n",
			cmp.Or(h.GetName(), h.GetTransaction()), h.GetOutcome(), h.GetResource(), fate(h), task, h.GetTransaction())
	}
}

func fate(h *api.Heuristic) string {
	switch {
	case h.GetKind() == api.Heuristic_lost:
		return "was lost in a fail-over"
	case h.GetKind() == api.Heuristic_maybe_lost:
		return "may have been lost in a fail-over"
	case h.GetOutcome() == api.Outcome_committed:
		return "was rolled back by hand"
	default:
		return "was committed by hand"
	}
}
