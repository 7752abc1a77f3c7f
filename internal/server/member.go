package server

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"

	"github.com/decree/decree/api"
	"github.com/decree/decree/api/wire"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/callout"
	"github.com/decree/decree/internal/dburl"
	"github.com/decree/decree/internal/replica"
	"github.com/decree/decree/internal/route"
	"github.com/decree/decree/internal/service"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/rm/mysql"
	"github.com/decree/decree/rm/postgres"
	"github.com/decree/decree/rm/tcc"
	"github.com/decree/decree/saga"
	"github.com/decree/decree/txnmgr"
)

// member is a node of a founded cluster: its replicas, and its way to the others.
type member struct {
	node     string
	charter  *wire.Charter
	disk     *replica.Disk
	network  *replica.Network
	groups   map[string]*replica.Group
	machines map[string]replica.Machine
	local    route.Local
	peers    map[string]*route.Peer
	router   *route.Router
	service  *service.Service
	tools    tools
	relays   relays

	coordinator *txnmgr.Leader // nil if it has no replica here
	sagas       *saga.Runner   // likewise
	stop        context.CancelFunc
	workers     sync.WaitGroup
}

// tools is what the work on a node may use.
type tools struct {
	node, cluster string
	router        *route.Router
	store         *kv.Store
	catalog       *database.Catalog
	databases     dburl.Databases
	caller        *callout.Caller
	logger        *slog.Logger
}

// replicas returns the groups that have a replica here now, by name.
func (m *member) replicas() map[string]*replica.Group { return m.groups }

// coordinatorState is nil unless the coordinator has a replica here now.
func (m *member) coordinatorState() *replica.State[*coordinator.State] {
	state, _ := m.machines[route.Coordinator].(*replica.State[*coordinator.State])
	return state
}

func startMember(config Config, f *founder, databases dburl.Databases, caller *callout.Caller, logger *slog.Logger, fail func(error)) (*member, error) {
	identity := f.dir.identity.Load()
	charter := identity.GetCharter()
	placements := hosted(charter.GetPlan(), config.ID)
	names := make([]string, len(placements))
	for i, placement := range placements {
		names[i] = placement.GetGroup()
	}
	disk, err := replica.OpenDisk(f.dir.logs(), names, fail)
	if err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(context.Background())
	m := &member{node: config.ID, charter: charter, disk: disk, stop: stop,
		network: replica.NewNetwork(charter.GetCluster(), replica.Member{Node: config.ID, Directory: identity.GetDirectory()}, f.addresses, disk),
		groups:  map[string]*replica.Group{}, machines: map[string]replica.Machine{},
		local: route.Local{}, peers: map[string]*route.Peer{}}
	for _, placement := range placements {
		if err := m.open(replica.Config{
			Group: placement.GetGroup(), Members: membersOf(charter, placement),
			Network: m.network, ElectionTimeout: config.ElectionTimeout, SnapshotEntries: config.SnapshotEntries,
			Logger: logger, Fail: fail,
		}); err != nil {
			return nil, errors.Join(err, m.Close())
		}
	}

	clock := route.NewClock(rand.Uint64)
	agents := m.serveResources(databases, clock)
	nodes := map[string]route.Node{config.ID: m.local}
	for name, conn := range f.peers {
		// By the time that it is given up, its groups have elected others.
		peer := route.NewPeer(wire.NewPeerClient(conn), 2*config.ElectionTimeout, logger.With("peer", name))
		m.peers[name], nodes[name] = peer, peer
		m.workers.Go(func() { peer.Run(life) })
	}
	m.router = route.New(charter.GetPlan(), nodes, clock)
	m.workers.Go(func() { m.router.KeepTime(life) })

	store, catalog := kv.NewStore(charter.GetPlan(), m.router), database.NewCatalog(m.router, agents)
	m.tools = tools{node: config.ID, cluster: charter.GetCluster(), router: m.router, store: store, catalog: catalog, databases: databases, caller: caller, logger: logger}
	m.workers.Go(func() { catalog.Run(life, logger) })
	if m.coordinator != nil {
		m.workers.Go(func() { m.coordinator.Run(life, append(store.Participants(), tcc.ForRecovery(m.router)), catalog) })
		means := saga.Means{Caller: caller, Store: store, Clock: clock, Manager: txnmgr.New(life, m.router, store.Participants(), catalog)}
		m.workers.Go(func() { m.sagas.Run(life, means) })
		m.workers.Go(func() { m.relays.run(life, m.tools) })
	}
	m.service = service.New(life, service.Config{Node: config.ID, Charter: charter, Router: m.router, Store: store, Catalog: catalog,
		Caller: caller, Describe: m.describe})
	return m, nil
}

func (m *member) serveResources(databases dburl.Databases, clock *route.Clock) map[string]*database.Agent {
	agents := map[string]*database.Agent{}
	for name, db := range databases {
		var dialect database.Dialect = postgres.Dialect{}
		if db.Kind == api.Database_mysql {
			dialect = &mysql.Dialect{}
		}
		agents[name] = database.NewAgent(m.charter.GetCluster(), name, db.Kind, db.DB, dialect, clock)
		m.local[name] = route.Replica{Server: agents[name], Leader: func() string { return "" }}
	}
	return agents
}

// open starts one replica, and the server that uses its log.
func (m *member) open(config replica.Config) error {
	var serve func(replica.Log) route.Server
	if config.Group == route.Coordinator {
		state := replica.NewState(coordinator.New())
		config.Machine = state
		serve = func(log replica.Log) route.Server {
			m.coordinator = txnmgr.NewLeader(log, state, config.Logger)
			m.sagas = saga.NewRunner(log, state, m.coordinator, config.Logger)
			m.relays = newRelays(log, state, m.sagas, config.Logger)
			return m.relays
		}
	} else {
		if first := m.groups[route.Coordinator]; first != nil {
			config.Beside = first.Leader // a commit that is driven there takes no hop
		}
		state := replica.NewState(shard.New())
		config.Machine = state
		serve = func(log replica.Log) route.Server { return kv.NewLeader(log, state) }
	}
	group, err := replica.Open(config)
	if err != nil {
		return err
	}
	m.groups[config.Group], m.machines[config.Group] = group, config.Machine
	m.local[config.Group] = route.Replica{Server: serve(group), Leader: group.Leader}
	return nil
}

func (m *member) describe(ctx context.Context, node string) (*wire.Description, error) {
	if node != m.node {
		return m.peers[node].Describe(ctx)
	}
	description := &wire.Description{Applied: map[string]uint64{}}
	for name, group := range m.groups {
		description.Applied[name] = group.Applied()
	}
	return description, nil
}

func (m *member) digests() map[string]string {
	digests := map[string]string{}
	for name, machine := range m.machines {
		digests[name] = replica.Digest(machine)
	}
	return digests
}

func (m *member) Close() error {
	m.stop()
	m.workers.Wait()
	m.network.Close()
	var errs []error
	for _, group := range m.groups {
		errs = append(errs, group.Close())
	}
	return errors.Join(append(errs, m.disk.Close())...)
}
