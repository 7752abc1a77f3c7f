package server

import (
	"context"
	"log/slog"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/replica"
	"github.com/decree/decree/internal/route"
)

// relays serves the calls about outboxes on a replica of the coordinator, and passes the others on.
type relays struct{ route.Server }

func newRelays(_ replica.Log, _ *replica.State[*coordinator.State], others route.Server, _ *slog.Logger) relays {
	return relays{others}
}

// run returns when the context ends, which is when the replica closes.
func (relays) run(ctx context.Context, _ tools) { <-ctx.Done() }
