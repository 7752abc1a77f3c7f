// Package sagatest runs a coordinator and its runner on a real log within a
// test's own process. It has no recovery and no clock but the test's.
package sagatest

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/dispatch"
	"github.com/decree/decree/internal/workflow/saga"
	"github.com/decree/decree/rm/tcc"
	"github.com/decree/decree/test/rig/clustertest"
)

// Coordinator is a group of one.
type Coordinator struct {
	Router *route.Router
	Caller *callout.Caller
	Group  *replica.Group

	dir    string
	config replica.Config
	local  route.Local
	stop   func() error
}

var self = replica.Member{Node: "n1", Directory: "d1"}

// Start returns a coordinator that lasts as long as the test.
func Start(t *testing.T) *Coordinator {
	t.Helper()
	plan := &wire.Plan{Quota: 1 << 30, NameRetention: int64(time.Hour), Coordinator: &wire.Placement{Group: route.Coordinator, Nodes: []string{"n1"}}}
	c := &Coordinator{dir: t.TempDir(), local: route.Local{}, config: replica.Config{Group: route.Coordinator,
		ElectionTimeout: 100 * time.Millisecond, SnapshotEntries: 1 << 10,
		Logger: slog.New(slog.DiscardHandler), Fail: func(err error) { t.Error(err) }}}
	c.Router = route.New(plan, map[string]route.Node{"n1": c.local}, route.NewClock(rand.Uint64))
	var err error
	c.Caller, err = callout.New(callout.Config{Calls: callout.DefaultCalls}, true)
	clustertest.Must(t, errors.Join(err, replica.CreateDisk(replica.DiskConfig{Dir: c.dir}, map[string][]replica.Member{route.Coordinator: {self}}, &wire.ClusterConfig{Plan: plan}, nil)))
	clustertest.Must(t, c.open())
	t.Cleanup(func() { clustertest.Must(t, c.stop()) })
	return c
}

func (c *Coordinator) open() error {
	disk, err := replica.OpenDisk(replica.DiskConfig{Dir: c.dir, Groups: map[string]uint64{route.Coordinator: 0}, Fail: c.config.Fail})
	if err != nil {
		return err
	}
	state := replica.NewState[coordinator.Machine](coordinator.New())
	c.config.Machine, c.config.Network = state, replica.NewNetwork("cluster", self, nil, disk)
	if c.Group, err = replica.Open(c.config); err != nil {
		return err
	}
	runner, deliverer := saga.NewRunner(c.Group, state, c.config.Logger), tcc.NewDeliverer(c.Group, state, c.Caller, c.config.Logger)
	c.local[route.Coordinator] = route.Replica{Server: route.Mux{Handlers: []route.Handler{deliverer}, Default: runner}, Leader: c.Group.Leader}
	ctx, cancel := context.WithCancel(context.Background())
	lanes := dispatch.NewLanes(c.Caller.Calls())
	var workers sync.WaitGroup
	workers.Go(func() { runner.Run(ctx, saga.Dependencies{Caller: c.Caller, Lanes: lanes, Clock: c.Router.Clock()}) })
	workers.Go(func() { deliverer.Run(ctx, lanes) })
	c.stop = func() error { cancel(); workers.Wait(); return errors.Join(c.Group.Close(), disk.Close()) }
	return nil
}

// Restart loses all but the log.
func (c *Coordinator) Restart(context.Context) error { return errors.Join(c.stop(), c.open()) }
