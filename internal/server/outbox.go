package server

import (
	"context"
	"log/slog"

	"github.com/decree/decree/internal/fsm/coordinator"
	"github.com/decree/decree/internal/outbox"
	"github.com/decree/decree/internal/replica"
	"github.com/decree/decree/internal/route"
)

// relays serves the calls about outboxes on a replica of the coordinator, and passes the others on.
type relays struct{ *outbox.Runner }

func newRelays(log replica.Log, state *replica.State[*coordinator.State], others route.Server, logger *slog.Logger) relays {
	return relays{outbox.NewRunner(log, state, others, logger)}
}

// run returns when the context ends, which is when the replica closes.
func (r relays) run(ctx context.Context, t tools) {
	r.Run(ctx, outbox.Means{Node: t.node, Router: t.router, Store: t.store, Catalog: t.catalog, Databases: t.databases, Caller: t.caller})
}
