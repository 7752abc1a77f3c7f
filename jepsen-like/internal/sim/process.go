package sim

import (
	"context"
	"log/slog"
	"maps"
	"sync/atomic"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/upgrade"
	"github.com/decree/decree/internal/cluster/backup"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/resize"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/internal/outbox"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/dispatch"
	"github.com/decree/decree/internal/workflow/runs"
	"github.com/decree/decree/internal/workflow/saga"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/rm/tcc"
	"github.com/decree/decree/txnmgr"
)

var discard = slog.New(slog.DiscardHandler)

// process is one life of a node. It is wired as internal/node does it, less the chores that the run has no use for.
type process struct {
	cluster  *cluster
	node     *node
	life     context.Context
	kill     context.CancelFunc
	died     time.Duration // set before life ends
	local    route.Local   // replaced, never changed
	service  *service.Service
	settings atomic.Pointer[wire.Settings]
	// lanes are one wide: two steps on the shards that began together would draw their ids in any order.
	lanes *dispatch.Lanes
}

func (p *process) alive() bool { return p.node.process == p }

func (c *cluster) boot(n *node) {
	p := &process{cluster: c, node: n, local: route.Local{}, lanes: dispatch.NewLanes(1)}
	p.life, p.kill = context.WithCancel(context.Background())
	n.process = p
	plan := c.clusterConfig.GetPlan()
	router := route.New(plan, nil, route.NewClock(func() uint64 { return c.dice.roll(n.name, nil).Uint64() }))
	caller, err := callout.New(callout.Config{Allow: []string{"*" + domain}, Calls: callout.DefaultCalls, Dial: p.dial}, false)
	if err != nil {
		panic(err)
	}
	p.service = service.New(p.life, service.Config{Node: n.name, ClusterConfig: c.clusterConfig, Router: router,
		Store: kv.NewStore(c.clusterConfig, router), Catalog: database.NewCatalog(router, nil), Caller: caller, Describe: p.describe})

	// Nodes that boot together would otherwise tick together for ever.
	l := c.dice.roll("boot "+n.name, nil)
	time.AfterFunc(l.between(1, time.Millisecond), func() { router.KeepTime(p.life) })
	if c.databases != nil {
		p.local[resource] = route.Replica{Server: c.databases, Leader: func() string { return "" }}
		go c.databases.tend(p, l.fork())
	}
	if c.reshaping || c.resizing || c.upgrading {
		go p.followRoster(l.fork())
	}
	if c.resizing {
		go p.catchUp(l.fork())
		go p.followSettings(l.fork())
	}
	p.adopt(n.roster, l)
}

// crash ends a node's process. Its goroutines run on for a while, but reach nobody.
func (c *cluster) crash(n *node) {
	if p := n.process; p != nil {
		n.process, p.died = nil, c.now()
		p.kill()
	}
}

// open starts a replica from what is on the disk.
func (p *process) open(g *group, s *assignment, l luck) {
	m := &member{group: g, assignment: s, process: p, listed: map[string]uint64{}}
	m.life, m.stop = context.WithCancel(p.life)
	router := p.service.Router
	raiser := membership.Raiser{Group: g.name, Log: m, Router: router, Describe: p.describe, Logger: discard}
	var server route.Server
	if number, decides := layout.DeciderNumber(g.name); decides {
		state := replica.NewState(upgrade.NewCoordinator())
		m.machine, server = state, p.decide(m, number, state, l)
		raiser.Level = func() uint32 { return replica.Local(state, coordinator.Level) }
	} else {
		state := replica.NewState(shard.New())
		commits := kv.NewLeader(m, state)
		m.start("the upkeep of snapshots", l, func(ctx context.Context) { commits.Run(ctx, p.service.Store) })
		raiser.Level = func() uint32 { return replica.Local(state, (*shard.State).Level) }
		m.machine, server = state, kv.Guarded{Server: route.Mux{Default: commits, Handlers: append(p.runWorkflows(m, state, commits, l), moveSlots(m, state, l))}, State: state}
	}
	s.member = m
	m.restore(s.snapshot)
	p.local = maps.Clone(p.local)
	p.local[g.name] = route.Replica{Server: route.Mux{Default: server, Handlers: []route.Handler{backup.NewSource(m)}}, Leader: m.leader}
	if p.cluster.reshaping || p.cluster.resizing { // the removal of a shard spreads the others anew
		m.start("reconfiguration", l, func(ctx context.Context) { membership.Reconfigure(ctx, g.name, m, router, discard) })
	}
	if p.cluster.clusterConfig.GetPlan().GetFeatures() < fsm.Features {
		m.start("the raise", l, raiser.Run)
	}
}

// runWorkflows starts a shard's work for the run's feature, and returns its servers.
func (p *process) runWorkflows(m *member, state *replica.State[*shard.State], commits route.Server, l luck) []route.Handler {
	with, feature := p.service.Config, p.cluster.feature
	if feature != withWorkflows && feature != withSagas {
		return nil
	}
	leader := &runs.Leader{Log: m, State: state, Commits: commits, Clock: with.Router.Clock(), Now: with.Router.Clock().Seen, Fresh: with.Router.Clock().Fresh,
		Settings: func() *wire.Settings { return nil },
		Store:    with.Store, Manager: txnmgr.New(m.life, with.Router, with.Store, with.Catalog), Logger: discard,
		Sending: 1} // two turns that left together would draw their ids in any order
	m.start("the work for workflows", l, leader.Run)
	if feature == withWorkflows {
		return []route.Handler{leader}
	}
	leader.Settings = func() *wire.Settings {
		return &wire.Settings{NameRetention: p.cluster.clusterConfig.GetPlan().GetNameRetention()}
	}
	sagas := saga.NewRunner(leader, saga.NewCalls(with.Caller, p.lanes))
	m.start("the saga runner", l, sagas.Run)
	return []route.Handler{leader, sagas}
}

// moveSlots starts a replica's part in moves, and returns its server.
func moveSlots[M resize.Machine](m *member, state *replica.State[M], l luck) route.Handler {
	moves := resize.Group[M]{Name: m.group.name, Log: m, State: state, Router: m.process.service.Router, Logger: discard}
	if m.group.cluster.resizing {
		m.start("a move of slots", l, moves.Run)
	}
	return moves
}

// decide starts a deciding group's work, and returns its servers.
func (p *process) decide(m *member, number uint32, state *replica.State[coordinator.Machine], l luck) route.Mux {
	router, leader := p.service.Router, txnmgr.NewLeader(m, state, discard)
	server := route.Mux{Default: leader, Handlers: []route.Handler{moveSlots(m, state, l)}}
	recovery := txnmgr.Recovery{Group: number, Router: router, Shards: p.service.Store}
	if number == 0 {
		server.Handlers = append(server.Handlers, p.coordinate(m, state, &recovery, l)...)
	} else {
		m.start("the copy of the settings", l, func(ctx context.Context) { resize.CopySettings(ctx, m, state, router.Clock(), p.settings.Load) })
	}
	m.start("recovery", l, func(ctx context.Context) { leader.Run(ctx, recovery) })
	return server
}

// coordinate starts the work that only the coordinator has, adds to its recovery, and returns its servers.
func (p *process) coordinate(m *member, state *replica.State[coordinator.Machine], recovery *txnmgr.Recovery, l luck) []route.Handler {
	c, with := p.cluster, p.service.Config
	handlers := []route.Handler{membership.Server{Log: m, State: state}}
	if c.resizing {
		m.start("the choice of deciding groups", l, func(ctx context.Context) {
			resize.KeepDeciders(ctx, m, state, int(c.clusterConfig.GetPlan().GetReplicas()))
		})
	}
	recovery.Resources, recovery.Window = with.Catalog, txnmgr.DefaultFailoverWindow
	if c.databases != nil {
		recovery.Window = c.databases.window
	}
	switch c.feature {
	case withSagas:
		mover := &saga.Mover{Log: m, State: state, Clock: with.Router.Clock(), Store: with.Store, Logger: discard,
			Manager: txnmgr.New(m.life, with.Router, with.Store, with.Catalog)}
		handlers = append(handlers, mover)
		m.start("the move of sagas", l, mover.Run)
	case withTCC:
		deliverer := tcc.NewDeliverer(m, state, with.Caller, discard)
		handlers, recovery.Services = append(handlers, deliverer), []rm.Participant{tcc.ForRecovery(with.Router)}
		m.start("TCC's delivery", l, func(ctx context.Context) { deliverer.Run(ctx, p.lanes) })
	case withOutbox:
		relays := outbox.NewRunner(m, state, discard)
		handlers = append(handlers, &oneAddAtATime{Handler: relays})
		m.start("a relay", l, func(ctx context.Context) {
			relays.Run(ctx, outbox.Dependencies{Node: with.Node, Router: with.Router, Store: with.Store, Catalog: with.Catalog, Caller: with.Caller})
		})
	case plain, withWorkflows:
	}
	return handlers
}

// describe asks another node about itself.
func (p *process) describe(ctx context.Context, name string) (description *wire.Description, err error) {
	c := p.cluster
	time.Sleep(fair.delay(c.dice.glance(p.node.name + " describes " + name)))
	c.locked(func() {
		if n := c.machines[name]; ctx.Err() != nil || !p.reaches(n.process) {
			err = errNoAnswer
		} else {
			description = &wire.Description{Directory: n.directory, Level: n.level}
		}
	})
	return description, err
}

// reaches reports whether messages pass both ways. The other may be nil.
func (p *process) reaches(other *process) bool {
	cut := p.cluster.cut
	return other != nil && p.alive() && other.alive() && !cut[[2]*node{p.node, other.node}] && !cut[[2]*node{other.node, p.node}]
}
