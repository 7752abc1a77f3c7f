package databases

import (
	"context"
	"errors"
	"testing"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

// The owner's cluster would count the vote, and never find the branch, whose id has the other's.
func TestABranchOfAnotherClusterDoesNotCommitTheRest(t *testing.T) {
	s := newShop(t, 1)
	other := s.startCluster(t, 1)
	callee := clustertest.Connect(t, other.Nodes[0], s.Nodes[0])
	transaction, err := s.Client.Begin(t.Context(), client.BeginOptions{})
	must(t, err)
	_, err = transaction.Join(t.Context(), on("orders", s.orders, change(1, -30)))
	must(t, err)

	killed := make(chan struct{})
	joined := inBackground(func() error {
		prepared, err := callee.Join(t.Context(), transaction.ID(), inTurn(on("billing", s.billing, change(1, 30)),
			func(context.Context, *client.Unit) error {
				localcluster.Kill(other.Nodes...)
				close(killed)
				return nil
			}))
		if err == nil {
			transaction.Include(prepared.Receipt)
		}
		return err
	})
	await(t, killed)
	other.Revive(t)
	if err := await(t, joined); err != nil {
		must(t, transaction.Abort(t.Context()))
	} else if _, err := transaction.Commit(t.Context()); !errors.Is(err, client.ErrAborted) {
		t.Errorf("the commit gave %v", err)
	}
	s.expect(t, "100", "100")
}
