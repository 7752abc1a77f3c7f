package workload

import (
	"context"
	"fmt"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localdb"
)

// server is a database server that is either alone, or the primary of a pair.
type server struct {
	kind  api.Database
	alone *localdb.Server
	pair  *localdb.Pair
}

// start returns the server's one database. A pair's is reached through the service address, as the ordinary account.
func (s *server) start(ctx context.Context, replicated bool, schema []string) (_ localdb.Database, err error) {
	const name = "app"
	if replicated {
		var settings []string
		if s.kind == api.Database_mysql {
			// A statement waits for a lock even after its client has gone, and long faults would use up the connections.
			settings = []string{"innodb_lock_wait_timeout=4"}
		}
		if s.pair, err = localdb.StartPair(ctx, s.kind, localdb.Synchronous, settings...); err != nil {
			return localdb.Database{}, err
		}
		return s.pair.Create(ctx, name, schema...)
	}
	if s.alone, err = localdb.Start(ctx, s.kind); err != nil {
		return localdb.Database{}, err
	}
	return s.alone.Create(ctx, name, schema...)
}

func (s *server) primary() *localdb.Server {
	if s.pair != nil {
		return s.pair.Primary()
	}
	return s.alone
}

func (s *server) alive() error {
	all := []*localdb.Server{s.primary()}
	if s.pair != nil {
		all = append(all, s.pair.Standby())
	}
	for _, each := range all {
		if !each.Running() {
			return fmt.Errorf("%s exited by itself: %s", s.kind, each.Log())
		}
	}
	return nil
}

// restart follows a kill.
func (s *server) restart(ctx context.Context) error {
	if s.pair != nil {
		return s.pair.Restart(ctx)
	}
	return s.alone.Restart(ctx)
}

func (s *server) close() error {
	switch {
	case s.pair != nil:
		return s.pair.Close()
	case s.alone != nil:
		return s.alone.Close()
	default:
		return nil
	}
}
