package dbtest

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/test/rig/clustertest"
)

// Pair is a primary and its standby.
type Pair struct{ *localdb.Pair }

// OwnPair returns a pair that lasts as long as the test.
func OwnPair(t *testing.T, kind api.Database, mode localdb.Mode, settings ...string) Pair {
	t.Helper()
	Require(t, kind)
	pair, err := localdb.StartPair(clustertest.Context(t), kind, mode, settings...)
	clustertest.Must(t, err)
	t.Cleanup(func() { clustertest.Must(t, pair.Close()) })
	return Pair{pair}
}

// Database makes a database, runs statements in it, and waits until the standby has it.
// It is reached through the service address, as localdb.App.
func (p Pair) Database(t *testing.T, statements ...string) Database {
	t.Helper()
	db, err := p.Create(clustertest.Context(t), fmt.Sprint("test", databases.Add(1)), statements...)
	clustertest.Must(t, err)
	t.Cleanup(func() { clustertest.Must(t, db.Close()) })
	p.Do(t, p.CatchUp)
	return Database{db}
}

// Do takes steps, such as p.Promote, or ends the test.
func (Pair) Do(t *testing.T, steps ...func(context.Context) error) {
	t.Helper()
	for _, step := range steps {
		clustertest.Must(t, step(clustertest.Context(t)))
	}
}

// Watchdog runs CancelWaits until stop, or the end of the test.
func (p Pair) Watchdog(t *testing.T) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- p.CancelWaits(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		clustertest.Must(t, <-done)
	})
	t.Cleanup(stop)
	return stop
}

// SwitchOver is a planned fail-over, short of Rejoin.
func (p Pair) SwitchOver(t *testing.T) {
	t.Helper()
	p.Do(t, p.Demote, p.CatchUp, p.Promote)
	p.MoveAddress()
}

// FailOver is an unplanned one, short of Rejoin.
func (p Pair) FailOver(t *testing.T) {
	t.Helper()
	clustertest.Must(t, p.Kill())
	p.Do(t, p.Promote)
	p.MoveAddress()
}
