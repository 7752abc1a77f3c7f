// Package dbtest gives tests databases on real servers.
package dbtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/test/rig/clustertest"
)

// Kinds are the kinds of server.
var Kinds = []api.Database{api.Database_postgres, api.Database_mysql}

var (
	mu        sync.Mutex
	shared    = map[api.Database]*localdb.Server{}
	databases atomic.Int64
)

// Main runs a package's tests, and ends the servers that they shared.
func Main(run func() int) int {
	status := run()
	for _, server := range shared {
		if err := server.Close(); err != nil {
			panic(err)
		}
	}
	return status
}

// Each runs a subtest for each kind of server.
func Each(t *testing.T, test func(*testing.T, api.Database)) {
	t.Helper()
	for _, kind := range Kinds {
		t.Run(kind.String(), func(t *testing.T) { test(t, kind) })
	}
}

// Require skips the test if a kind of server is not installed, or fails it where CI is set.
func Require(t *testing.T, kinds ...api.Database) {
	t.Helper()
	for _, kind := range kinds {
		_, err := localdb.Find(kind)
		if errors.Is(err, localdb.ErrNotInstalled) && os.Getenv("CI") == "" {
			t.Skip(err)
		}
		clustertest.Must(t, err)
	}
}

// Shared returns the package's server of a kind. A test that stops it must start it again.
func Shared(t *testing.T, kind api.Database) *localdb.Server {
	t.Helper()
	Require(t, kind)
	mu.Lock()
	defer mu.Unlock()
	if shared[kind] == nil {
		server, err := localdb.Start(clustertest.Context(t), kind)
		clustertest.Must(t, err)
		shared[kind] = server
	}
	return shared[kind]
}

// Own returns a server that lasts as long as the test.
func Own(t *testing.T, kind api.Database, settings ...string) *localdb.Server {
	t.Helper()
	Require(t, kind)
	server, err := localdb.Start(clustertest.Context(t), kind, settings...)
	clustertest.Must(t, err)
	t.Cleanup(func() { clustertest.Must(t, server.Close()) })
	return server
}

// Database is a new database that is the test's alone.
type Database struct{ localdb.Database }

// Create makes a database on a server, and runs statements in it.
func Create(t *testing.T, server *localdb.Server, statements ...string) Database {
	t.Helper()
	db, err := server.Create(clustertest.Context(t), fmt.Sprint("test", databases.Add(1)), statements...)
	clustertest.Must(t, err)
	t.Cleanup(func() { clustertest.Must(t, db.Close()) })
	return Database{db}
}

// Run runs statements, or ends the test.
func (db Database) Run(t *testing.T, statements ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), clustertest.Patience) // it serves in clean-ups too
	defer cancel()
	for _, statement := range statements {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			t.Fatalf("%s: %v", statement, err)
		}
	}
}

// Value returns the one value that a query gives.
func (db Database) Value(t *testing.T, query string) (value string) {
	t.Helper()
	if err := db.QueryRowContext(clustertest.Context(t), query).Scan(&value); err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return value
}
