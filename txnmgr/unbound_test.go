package txnmgr

import (
	"context"
	"errors"
	"log/slog"
	"testing"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

var errListed = errors.New("the database was asked for a listing")

type unlistable struct{ rm.Database }

func (unlistable) List(context.Context) (rm.Listing, error) { return rm.Listing{}, errListed }

type unlistableResources struct{ rm.Resources }

func (unlistableResources) Database(*wire.Binding, *wire.Primary) rm.Database { return unlistable{} }

// Its listing would lack the other database's branches, and so confirm their commits.
func TestADatabaseThatHasLostItsNameIsNotSwept(t *testing.T) {
	state := replica.NewState[coordinator.Machine](coordinator.New())
	if _, err := state.Apply([]*wire.Command{{Kind: &wire.Command_Bind{Bind: &wire.Binding{Resource: "orders", Identity: "west"}}}}); err != nil {
		t.Fatal(err)
	}
	for identity, want := range map[string]error{"west": errListed, "east": nil} {
		s := &databaseSweeper{sweeper: sweeper{Leader: NewLeader(nil, state, slog.New(slog.DiscardHandler)), identity: identity},
			binding: &wire.Binding{Resource: "orders", Identity: identity}, resources: unlistableResources{}}
		if err := s.sweep(t.Context()); !errors.Is(err, want) {
			t.Errorf("the sweep of %s gives %v; want %v", identity, err, want)
		}
	}
}
