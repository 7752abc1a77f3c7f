package client

import (
	"context"

	"github.com/decree/decree/api"
)

// Status describes the cluster's groups.
func (c *Client) Status(ctx context.Context) (*api.Status, error) {
	return ask(ctx, c, api.DecreeClient.GetStatus, &api.GetStatusRequest{})
}

// Transactions lists what is open or holds locks.
func (c *Client) Transactions(ctx context.Context) (*api.ListTransactionsResponse, error) {
	return ask(ctx, c, api.DecreeClient.ListTransactions, &api.ListTransactionsRequest{})
}

// Locate tells which shard holds a key.
func (c *Client) Locate(ctx context.Context, key string) (*api.Location, error) {
	if err := api.ValidateKey(key); err != nil {
		return nil, invalid(err)
	}
	return ask(ctx, c, api.DecreeClient.Locate, &api.LocateRequest{Key: key})
}

// Diagnose checks every SQL resource and relay from every node.
func (c *Client) Diagnose(ctx context.Context) (*api.Diagnosis, error) {
	return ask(ctx, c, api.DecreeClient.Diagnose, &api.DiagnoseRequest{})
}

// DismissHeuristics drops a transaction's heuristic outcomes from the list.
func (c *Client) DismissHeuristics(ctx context.Context, transaction string) error {
	_, err := change(ctx, c, api.DecreeClient.DismissHeuristics, &api.DismissHeuristicsRequest{Transaction: transaction})
	return err
}

// FinishHeld commits or rolls back the branches of a transaction whose state is "held". The cluster no
// longer knows its outcome, so the caller has to, from the other stores' data.
func (c *Client) FinishHeld(ctx context.Context, transaction string, commit bool) error {
	request := &api.FinishHeldRequest{Transaction: transaction, Verdict: api.Verdict_roll_back}
	if commit {
		request.Verdict = api.Verdict_commit
	}
	_, err := change(ctx, c, api.DecreeClient.FinishHeld, request)
	return err
}

// ForgetResource frees a resource's name for another database and drops its logged URL, unless a transaction may still need the old one.
// With force it goes ahead though no node can look whether a branch is prepared there.
func (c *Client) ForgetResource(ctx context.Context, resource string, force bool) error {
	_, err := change(ctx, c, api.DecreeClient.ForgetResource, &api.ForgetResourceRequest{Resource: resource, Force: force})
	return err
}
