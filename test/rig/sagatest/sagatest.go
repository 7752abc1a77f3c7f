// Package sagatest runs a coordinator and a shard, with their calls to services, on real logs within a
// test's own process. It has no recovery, and cluster time stands still.
package sagatest

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/dispatch"
	"github.com/decree/decree/internal/workflow/runs"
	"github.com/decree/decree/internal/workflow/saga"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/rm/tcc"
	"github.com/decree/decree/test/rig/clustertest"
)

// Coordinator is a cluster of one node.
type Coordinator struct {
	Router *route.Router
	Caller *callout.Caller
	Sagas  *saga.Finder
	// Group is the coordinator's.
	Group, Shard *replica.Group

	dir    string
	config replica.Config
	local  route.Local
	stop   func() error
}

const onlyShard = "shard-0"

var self = replica.Member{Node: "n1", Directory: "d1"}

// Start returns a coordinator that lasts as long as the test.
func Start(t *testing.T) *Coordinator {
	t.Helper()
	nodes := []string{"n1"}
	plan := &wire.Plan{Quota: 1 << 30, NameRetention: int64(time.Hour), Features: fsm.Features,
		Coordinator: &wire.Placement{Group: route.Coordinator, Nodes: nodes}, Shards: []*wire.Placement{{Group: onlyShard, Nodes: nodes}}}
	c := &Coordinator{dir: t.TempDir(), local: route.Local{}, config: replica.Config{
		ElectionTimeout: 100 * time.Millisecond, SnapshotEntries: 1 << 10,
		Logger: slog.New(slog.DiscardHandler), Fail: func(err error) { t.Error(err) }}}
	c.Router = route.New(plan, map[string]route.Node{"n1": c.local}, route.NewClock(rand.Uint64))
	c.Sagas = &saga.Finder{Router: c.Router, Store: kv.NewStore(&wire.ClusterConfig{Plan: plan}, c.Router)}
	var err error
	c.Caller, err = callout.New(callout.Config{Calls: callout.DefaultCalls}, true)
	clustertest.Must(t, errors.Join(err, replica.CreateDisk(replica.DiskConfig{Dir: c.dir}, map[string][]replica.Member{route.Coordinator: {self}, onlyShard: {self}}, &wire.ClusterConfig{Plan: plan}, nil)))
	clustertest.Must(t, c.open())
	t.Cleanup(func() { clustertest.Must(t, c.stop()) })
	return c
}

func (c *Coordinator) open() error {
	disk, err := replica.OpenDisk(replica.DiskConfig{Dir: c.dir, Groups: map[string]uint64{route.Coordinator: 0, onlyShard: 0}, Fail: c.config.Fail})
	if err != nil {
		return err
	}
	state, shardState := replica.NewState[coordinator.Machine](coordinator.New()), replica.NewState(shard.New())
	c.config.Network = replica.NewNetwork("cluster", self, nil, disk)
	c.config.Group, c.config.Machine = route.Coordinator, state
	if c.Group, err = replica.Open(c.config); err != nil {
		return err
	}
	c.config.Group, c.config.Machine = onlyShard, shardState
	if c.Shard, err = replica.Open(c.config); err != nil {
		return err
	}
	lanes, clock := dispatch.NewLanes(c.Caller.Calls()), c.Router.Clock()
	leader := &runs.Leader{Log: c.Shard, State: shardState, Clock: clock, Now: clock.Seen, Fresh: func() bool { return true }, Logger: c.config.Logger, Sending: 1,
		Settings: func() *wire.Settings { return &wire.Settings{NameRetention: int64(time.Hour)} }}
	runner, deliverer := saga.NewRunner(leader, saga.NewCalls(c.Caller, lanes)), tcc.NewDeliverer(c.Group, state, c.Caller, c.config.Logger)
	c.local[route.Coordinator] = route.Replica{Server: route.Mux{Handlers: []route.Handler{deliverer}, Default: &saga.Mover{Log: c.Group, State: state}}, Leader: c.Group.Leader}
	c.local[onlyShard] = route.Replica{Server: runner, Leader: c.Shard.Leader}
	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	workers.Go(func() { leader.Run(ctx) })
	workers.Go(func() { runner.Run(ctx) })
	workers.Go(func() { deliverer.Run(ctx, lanes) })
	c.stop = func() error {
		cancel()
		workers.Wait()
		return errors.Join(c.Group.Close(), c.Shard.Close(), disk.Close())
	}
	return nil
}

// Restart loses all but the log.
func (c *Coordinator) Restart(context.Context) error { return errors.Join(c.stop(), c.open()) }
