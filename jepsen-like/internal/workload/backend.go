package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/jepsen-like/internal/fault"
)

// stores are where a workload with a backend keeps its data.
var stores = []string{"postgres", "mysql", "shards"}

// applications are the processes that make the transactions, so that they can be killed.
const applications = 2

// backend is a PostgreSQL and a MySQL database, and the applications that use them.
type backend struct {
	servers      []*server
	databases    []localdb.Database // the first stores
	urls         []string
	applications [applications]application
	rejoining    sync.RWMutex // locked while a standby is made
	// onlyBranches means that the workload has no plain commit, which a cancel of its wait for the standby could lose.
	onlyBranches bool
}

// open starts the databases, and gives an instance their flags and faults.
// They have standbys only if a fail-over is among the faults that were asked for.
func (b *backend) open(ctx context.Context, instance *Instance, faults []string, schema func(api.Database) []string) error {
	b.servers = []*server{{kind: api.Database_postgres}, {kind: api.Database_mysql}}
	failovers := b.failoverFaults()
	replicated := slices.ContainsFunc(failovers, func(f fault.Fault) bool { return f.SelectedBy(faults) })
	instance.NodeArgs = append(instance.NodeArgs, "--failover-window", failoverWindow.String())
	for _, s := range b.servers {
		db, err := s.start(ctx, replicated, schema(s.kind))
		if err != nil {
			return errors.Join(err, b.close())
		}
		b.databases, b.urls = append(b.databases, db), append(b.urls, s.kind.String()+"="+db.URL)
		instance.NodeArgs = append(instance.NodeArgs, "--resource", s.kind.String()+"="+db.URL)
	}
	instance.Step = b.easing(instance.Step)
	instance.Faults = slices.Concat(databaseFaults(b.servers), failovers, applicationFaults(b.applications[:]))
	return nil
}

func (b *backend) settled(ctx context.Context) error {
	for _, db := range b.databases {
		if ids, err := db.Prepared(ctx); err != nil || len(ids) > 0 {
			return errors.Join(err, fmt.Errorf("still prepared in %s: %v", db.Kind, ids))
		}
	}
	return nil
}

func noHeuristics(ctx context.Context, w *Worker) error {
	list, err := w.Client.Transactions(ctx)
	if len(list.GetHeuristics()) > 0 {
		return fmt.Errorf("no branch was lost or finished by hand, yet the cluster lists %v", list.GetHeuristics())
	}
	return err
}

func (b *backend) startApplications(w *Worker) error {
	for i := range b.applications {
		if err := b.applications[i].start(w.Partner); err != nil {
			return err
		}
	}
	return nil
}

func (b *backend) close() error {
	var errs []error
	for i := range b.applications {
		if process := b.applications[i].process.Load(); process != nil {
			process.Kill()
		}
	}
	for _, db := range b.databases {
		errs = append(errs, db.Close())
	}
	for _, s := range b.servers {
		errs = append(errs, s.close())
	}
	return errors.Join(errs...)
}
