package node

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/capacity"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/internal/observe/buildinfo"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/internal/transport/budget"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/dispatch"
	"github.com/decree/decree/internal/workflow/saga"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/kv"
)

// member is a node of a bootstrapped cluster: its replicas, and its way to the others.
type member struct {
	node, cluster string
	router        *route.Router
	store         *kv.Store
	catalog       *database.Catalog
	databases     dburl.Databases // those of the flags
	caller        *callout.Caller
	lanes         *dispatch.Lanes
	calls         saga.Calls
	budget        *budget.Budget
	logger        *slog.Logger

	config  Config
	dir     *dataDir
	dialer  *dialer
	disk    *replica.Disk
	network *replica.Network
	service *service.Service
	fail    func(error)

	settings   atomic.Pointer[wire.Settings]
	leaderPlan atomic.Pointer[leaderPlan]
	room       *capacity.Watcher
	scrubbing  chan struct{}        // holds a token while a replica is scrubbed
	heard      chan struct{}        // closed once the node knows the settings, or that its level has none
	resources  map[string]*resource // only for useResources, whose calls never overlap
	// These two maps are replaced, never changed, and only by whoever holds changing.
	hosted   atomic.Pointer[map[string]*hosted]
	peers    atomic.Pointer[map[string]*peer]
	changing sync.Mutex

	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
}

func (n *node) startMember(ctx context.Context, databases dburl.Databases, caller *callout.Caller) (*member, error) {
	identity := n.dir.identity.Load()
	clusterConfig := identity.GetClusterConfig()
	m := &member{config: n.config, dir: n.dir, dialer: n.dialer, fail: n.fail, heard: make(chan struct{}), scrubbing: make(chan struct{}, 1),
		node: n.config.ID, cluster: clusterConfig.GetCluster(), databases: databases, caller: caller, budget: n.budget, logger: n.logger}
	m.lanes = dispatch.NewLanes(caller.Calls())
	m.calls = saga.NewCalls(caller, m.lanes)
	m.hosted.Store(&map[string]*hosted{})
	m.peers.Store(&map[string]*peer{})
	disk := m.dir.diskConfig(identity)
	disk.Fail, disk.Logger, disk.CacheBytes = m.fail, m.logger, m.config.CacheBytes
	var err error
	if m.disk, err = replica.OpenDisk(disk); err != nil {
		return nil, err
	}
	level, err := m.hearWitnesses(ctx)
	if err != nil {
		return nil, errors.Join(err, m.disk.Close())
	}
	m.life, m.stop = context.WithCancel(context.Background())
	m.network = replica.NewNetwork(m.cluster, replica.Member{Node: m.node, Directory: identity.GetDirectory()}, m.dialer.dial, m.disk)
	m.router = route.New(clusterConfig.GetPlan(), nil, route.NewClock(rand.Uint64))
	m.store, m.catalog = kv.NewStore(clusterConfig, m.router), database.NewCatalog(m.router, nil)
	m.service = service.New(m.life, service.Config{Node: m.node, ClusterConfig: clusterConfig, Router: m.router, Store: m.store, Catalog: m.catalog,
		Caller: caller, Databases: databases, Describe: m.describe})
	m.room = &capacity.Watcher{Dir: m.dir.path, Router: m.router, Describe: m.describe, Settings: m.settings.Load, Surveys: m.surveys, Logger: m.logger}
	n.closers = append(n.closers, m)
	if err := m.adopt(identity.GetRoster()); err != nil {
		return nil, err
	}
	if level < fsm.Level2 { // not its own alone: the node may have missed the raise
		m.useSettings(nil)
	} else {
		m.useResources(nil) // for decree doctor; see serveResource
	}
	m.workers.Go(func() { m.router.KeepTime(m.life) })
	m.workers.Go(func() { m.catalog.Run(m.life) })
	m.workers.Go(m.followCoordinator)
	m.workers.Go(m.catchUp)
	m.workers.Go(m.rewrite)
	m.workers.Go(m.followSettings)
	m.workers.Go(func() { m.room.Run(m.life) })
	return m, nil
}

// Call implements route.Node.
func (m *member) Call(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	if h := (*m.hosted.Load())[call.GetGroup()]; h != nil {
		return h.local.Call(ctx, call)
	}
	if probe := call.GetProbe(); probe != nil {
		return &wire.Result{Report: m.probe(ctx, probe)}, nil
	}
	return m.serveResource(ctx, call)
}

func (m *member) describe(ctx context.Context, node string) (*wire.Description, error) {
	if node != m.node {
		if p := (*m.peers.Load())[node]; p != nil {
			return p.Describe(ctx)
		}
		return nil, errUnknownNode
	}
	description := &wire.Description{Applied: map[string]uint64{}, Digests: map[string]*wire.Digest{}, Directory: m.dir.identity.Load().GetDirectory(),
		Version: buildinfo.Version(), Traffic: metrics.Traffic(), Level: fsm.Features, Space: m.room.Space(), SettingsVersion: m.settings.Load().GetVersion()}
	for name, group := range m.replicas() {
		description.Applied[name] = group.Applied()
		if digest := group.LatestDigest(); digest != nil {
			description.Digests[name] = digest
		}
	}
	return description, nil
}

// resign passes on what this node leads: the coordinator first, so that the shards can follow it.
func (m *member) resign(ctx context.Context) {
	groups := m.replicas()
	if first := groups[route.Coordinator]; first != nil {
		first.StepDown(ctx)
	}
	var resigning sync.WaitGroup
	for _, group := range groups {
		resigning.Go(func() { group.StepDown(ctx) })
	}
	resigning.Wait()
}

func (m *member) Close() (err error) {
	m.stop()
	m.network.Close()
	m.changing.Lock()
	for _, h := range *m.hosted.Load() {
		err = errors.Join(err, h.close())
	}
	m.changing.Unlock()
	m.workers.Wait()
	return errors.Join(err, m.disk.Checkpoint(), m.disk.Close())
}
