package workload

import (
	"context"
	"errors"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/localdb"
)

// stores are where a workload with a backend keeps its data.
var stores = []string{"postgres", "mysql", "shards"}

// applications are the processes that make the transactions, so that they can be killed.
const applications = 2

// backend is a PostgreSQL and a MySQL database, and the applications that use them.
type backend struct {
	servers      []*localdb.Server
	databases    []localdb.Database // the first stores
	urls         []string
	applications [applications]application
}

// open starts the databases, and gives an instance their flags and faults.
func (b *backend) open(ctx context.Context, instance *Instance, schema func(api.Database) []string) error {
	for _, kind := range []api.Database{api.Database_postgres, api.Database_mysql} {
		server, err := localdb.Start(ctx, kind)
		if err != nil {
			return errors.Join(err, b.close())
		}
		b.servers = append(b.servers, server)
		db, err := server.Create(ctx, "app", schema(kind)...)
		if err != nil {
			return errors.Join(err, b.close())
		}
		b.databases, b.urls = append(b.databases, db), append(b.urls, kind.String()+"="+db.URL)
		instance.NodeArgs = append(instance.NodeArgs, "--resource", kind.String()+"="+db.URL)
	}
	instance.Faults = append(databaseFaults(b.servers), applicationFaults(b.applications[:])...)
	return nil
}

func (b *backend) startApplications(w *Worker) error {
	for i := range b.applications {
		process, err := w.Partner.Sibling()
		if err != nil {
			return err
		}
		b.applications[i].process.Store(process)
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
	for _, server := range b.servers {
		errs = append(errs, server.Close())
	}
	return errors.Join(errs...)
}
