// Package service is the client API without a network: it checks each call,
// picks the cheapest path that is safe for it, and words the answer.
//
// An error from here means that the call changed nothing, unless it is from
// unsettled. A commit that might have is an Answer, if need be "unknown".
package service

import (
	"context"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/saga"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/rm/tcc"
	"github.com/decree/decree/txnmgr"
)

// Config is what a Service runs on.
type Config struct {
	Node          string
	ClusterConfig *wire.ClusterConfig
	Router        *route.Router
	Store         *kv.Store
	Catalog       *database.Catalog
	Caller        *callout.Caller
	// Databases is those of the node's flags.
	Databases dburl.Databases
	// Describe asks a node how far its replicas have got.
	Describe func(ctx context.Context, node string) (*wire.Description, error)
}

// Service implements api.DecreeServer. Each part has the methods of one feature, and only what those need.
type Service struct {
	Config
	*base
	transactions
	snapshots
	resources
	workflows
	sagas
	relays
	overviews
	doctor
}

// New returns a service whose background work ends with the context.
func New(life context.Context, config Config) *Service {
	b := &base{node: config.Node, clusterConfig: config.ClusterConfig, router: config.Router, clock: config.Router.Clock(),
		timestamps: config.Store.Timestamps, describe: config.Describe, admission: semaphore.NewWeighted(admissionBytes)}
	services := tcc.New(config.Router, config.Caller)
	manager := txnmgr.New(life, config.Router, config.Store, services.Among(config.Catalog))
	commits := transactions{b, manager, config.Store, config.Catalog, services}
	return &Service{Config: config, base: b,
		transactions: commits,
		snapshots:    snapshots{b, config.Store, config.Catalog},
		workflows:    newWorkflows(b, &commits),
		resources:    resources{b, manager, config.Catalog},
		sagas:        sagas{b, config.Caller, &saga.Finder{Router: config.Router, Store: config.Store}},
		relays:       relays{b, config.Store},
		overviews:    overviews{b, manager, config.Catalog, services},
		doctor:       doctor{b, config.Catalog, relays{b, config.Store}}}
}

func invalid(err error) error { return status.Error(codes.InvalidArgument, err.Error()) }

func unavailable(err error) error { return status.Error(codes.Unavailable, err.Error()) }

// unsettled is for an operator's change that was sent to the coordinator, and not answered.
func unsettled(err error) error {
	return status.Errorf(codes.DeadlineExceeded, "%v; the change may yet take effect", err)
}

// maybeDone is for an objection that may be to the work of the node's own first try.
func maybeDone(doubt error, objection string) error {
	return status.Errorf(codes.DeadlineExceeded, "%v, and may have made the change; the next was refused: %s", doubt, objection)
}
