package database_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/mysql"
	"github.com/decree/decree/rm/postgres"
	"github.com/decree/decree/rm/rmtest"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestMain(m *testing.M) { os.Exit(dbtest.Main(m.Run)) }

var must = clustertest.Must

const (
	cluster = "0123456789abcdef"
	name    = "store"
)

// fixture is a database with counters, and one node's way to it. No coordinator finishes its branches.
type fixture struct {
	dbtest.Database
	database.Resource
}

func counters() []string {
	rows := "(0, 0)"
	for id := 1; id < rmtest.Counters; id++ {
		rows += fmt.Sprintf(", (%d, 0)", id)
	}
	return []string{"CREATE TABLE counters (id INT PRIMARY KEY, n INT)", "INSERT INTO counters VALUES " + rows}
}

func newFixture(t *testing.T, kind api.Database) fixture {
	t.Helper()
	db := dbtest.Create(t, dbtest.Shared(t, kind), counters()...)
	return fixture{db, reach(t, db.URL)}
}

func reach(t *testing.T, url string) database.Resource {
	t.Helper()
	db, err := dburl.Open(url)
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	var dialect database.Dialect = postgres.Dialect{}
	if db.Kind == api.Database_mysql {
		dialect = &mysql.Dialect{}
	}
	clock := route.NewClock(rand.Uint64)
	agent := database.NewAgent(cluster, name, db, dialect, clock)
	binding, err := agent.Binding(clustertest.Context(t))
	if err != nil {
		binding = &wire.Binding{Resource: name, Database: db.Kind} // the findings say why
	}
	local := route.Local{name: {Server: agent, Leader: func() string { return "" }}}
	return database.Resource{Binding: binding, Router: route.New(&wire.Plan{Nodes: []string{"n1"}}, map[string]route.Node{"n1": local}, clock)}
}

// prepare does what an application does, and keeps its connection open.
func prepare(ctx context.Context, db dbtest.Database, id xa.ID, work string) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	statements := []string{id.Begin(db.Kind), work}
	if db.Kind == api.Database_mysql {
		statements = append(statements, id.End())
	}
	for _, statement := range append(statements, id.Prepare(db.Kind)) {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

func bump(counter int) string {
	return fmt.Sprint("UPDATE counters SET n = n + 1 WHERE id = ", counter)
}

func conform(t *testing.T, f fixture) {
	t.Helper()
	pool := f.Database
	rmtest.Run(t, rmtest.Subject{
		Participant: f.Resource,
		Prepare: func(ctx context.Context, branch fsm.BranchID, counter int) error {
			return prepare(ctx, pool, database.BranchID(cluster, name, branch), bump(counter))
		},
		Read: func(ctx context.Context, counter int) (n int, err error) {
			err = pool.QueryRowContext(ctx, fmt.Sprint("SELECT n FROM counters WHERE id = ", counter)).Scan(&n)
			return n, err
		},
		Held: func(ctx context.Context, counter int) (bool, error) {
			err := pool.QueryRowContext(ctx, fmt.Sprintf("SELECT n FROM counters WHERE id = %d FOR UPDATE NOWAIT", counter)).Scan(new(int))
			if state, number := xa.ErrorCodes(err); state == "55P03" || number == "1205" || number == "3572" {
				return true, nil
			}
			return false, err
		},
		Crash: func(ctx context.Context) error {
			pool.SetMaxIdleConns(0)
			defer pool.SetMaxIdleConns(2)
			if err := f.Server.Kill(); err != nil {
				return err
			}
			return f.Server.Restart(ctx)
		},
	})
}

func TestConformance(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		f := newFixture(t, kind)
		product, err := f.Product(t.Context())
		must(t, err)
		t.Log(product)
		conform(t, f)
	})
}

// With a binary log, the server relies on that for some of its durability.
func TestConformanceWithABinaryLog(t *testing.T) {
	db := dbtest.Create(t, dbtest.Own(t, api.Database_mysql, "log-bin=binlog", "sync-binlog=1", "server-id=1"), counters()...)
	conform(t, fixture{db, reach(t, db.URL)})
}
