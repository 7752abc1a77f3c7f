package route

import (
	"context"

	"github.com/decree/decree/internal/wire"
)

// Server handles a group's calls while its replica leads.
type Server interface {
	Serve(context.Context, *wire.Call) (*wire.Result, error)
}

// Handler is a Server for some of a group's calls.
type Handler interface {
	Server
	Takes(*wire.Call) bool
}

// Mux gives each call to the first handler that takes it, or else to Default.
type Mux struct {
	Handlers []Handler
	Default  Server
}

// Serve implements Server.
func (m Mux) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	for _, handler := range m.Handlers {
		if handler.Takes(call) {
			return handler.Serve(ctx, call)
		}
	}
	return m.Default.Serve(ctx, call)
}

// Replica is one of this node's replicas.
type Replica struct {
	Server
	// Leader names who leads, as far as this replica knows.
	Leader func() string
}

// Call implements Node.
func (r Replica) Call(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	result, err := r.Serve(ctx, call)
	if err != nil {
		return nil, &Redirect{Leader: r.Leader(), Reason: err.Error()}
	}
	return result, nil
}

// NotHosted is the reason of a Redirect from a node that has nothing under that name.
const NotHosted = "not on this node"

// Local is this node: its replicas by group, and its SQL resources by name.
type Local map[string]Replica

// Call implements Node.
func (l Local) Call(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	replica, hosted := l[call.GetGroup()]
	if !hosted {
		return nil, &Redirect{Reason: NotHosted}
	}
	return replica.Call(ctx, call)
}
