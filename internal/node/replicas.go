package node

import (
	"context"
	"sync"
	"time"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/upgrade"
	"github.com/decree/decree/internal/cluster/backup"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/resize"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/outbox"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/runs"
	"github.com/decree/decree/internal/workflow/saga"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/rm/tcc"
	"github.com/decree/decree/txnmgr"
)

// hosted is one of this node's replicas, with the work that it does when it leads.
type hosted struct {
	group   *replica.Group
	machine replica.Machine
	local   route.Replica
	survey  func() *wire.Survey // of how full it is

	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// open starts a replica whose log is on the disk.
func (m *member) open(name string, since uint64) (_ *hosted, err error) {
	h := &hosted{}
	config := replica.Config{Group: name, Since: since, Rows: m.disk.Rows(name), Network: m.network, Logger: m.logger, Fail: m.fail,
		ElectionTimeout: m.config.ElectionTimeout, SnapshotEntries: m.config.SnapshotEntries}
	config.PreferredLeader = func() string { return m.preferredLeader(name) }
	var serve func() route.Server
	raiser := membership.Raiser{Group: name, Router: m.router, Describe: m.describe, Logger: m.logger}
	if number, decides := layout.DeciderNumber(name); decides {
		state := replica.NewState(upgrade.CoordinatorOn(config.Rows))
		raiser.Level = func() uint32 { return replica.Local(state, coordinator.Level) }
		h.survey = func() *wire.Survey { return replica.Local(state, coordinator.Machine.Survey) }
		config.Machine, serve = state, func() route.Server { return m.decide(h, number, state) }
	} else {
		state := replica.NewState(shard.On(config.Rows))
		config.Machine, serve = state, func() route.Server { return m.serveShard(h, name, state) }
		raiser.Level = func() uint32 { return replica.Local(state, (*shard.State).Level) }
		h.survey = func() *wire.Survey { return replica.Local(state, (*shard.State).Fullness) }
	}
	if h.group, err = replica.Open(config); err != nil {
		return nil, err
	}
	h.machine = config.Machine
	h.life, h.stop = context.WithCancel(m.life)
	all := route.Mux{Default: serve(), Handlers: []route.Handler{backup.NewSource(h.group)}}
	h.local = route.Replica{Server: checked{all, h.group}, Leader: h.group.Leader}
	h.workers.Go(func() { membership.Reconfigure(h.life, name, h.group, m.router, m.logger) })
	h.workers.Go(func() { m.scrub(h.life, h.group) })
	h.workers.Go(func() { m.compare(h.life, name, h.group) })
	h.workers.Go(func() { m.room.Limit(h.life, name, h.group, h.survey) })
	raiser.Log = h.group
	h.workers.Go(func() { raiser.Run(h.life) })
	return h, nil
}

// checked gives no answer that may rest on a broken state.
type checked struct {
	route.Server
	group *replica.Group
}

// Serve implements route.Server.
func (c checked) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	result, err := c.Server.Serve(ctx, call)
	if failed := c.group.Err(); failed != nil {
		return nil, failed
	}
	return result, err
}

// serveShard starts the work of a shard's replica, and returns the servers of its calls.
func (m *member) serveShard(h *hosted, name string, state *replica.State[*shard.State]) route.Server {
	commits := kv.NewLeader(h.group, state)
	h.workers.Go(func() { commits.Run(h.life, m.store) })
	workflows := &runs.Leader{Log: h.group, State: state, Commits: commits, Clock: m.router.Clock(), Now: m.now, Fresh: m.router.Clock().Fresh, Settings: m.settings.Load,
		Store: m.store, Manager: txnmgr.New(h.life, m.router, m.store, m.catalog), Sending: runs.MaxSending, Logger: m.logger}
	h.workers.Go(func() { workflows.Run(h.life) })
	sagas := saga.NewRunner(workflows, m.calls)
	h.workers.Go(func() { sagas.Run(h.life) })
	moves := resize.Group[*shard.State]{Name: name, Log: h.group, State: state, Router: m.router, Logger: m.logger}
	h.workers.Go(func() { moves.Run(h.life) })
	return kv.Guarded{Server: route.Mux{Default: commits, Handlers: []route.Handler{workflows, sagas, moves}}, State: state}
}

// decide starts the work of a deciding group's replica, and returns the servers of its calls.
func (m *member) decide(h *hosted, number uint32, state *replica.State[coordinator.Machine]) route.Mux {
	leader := txnmgr.NewLeader(h.group, state, m.logger)
	recovery := txnmgr.Recovery{Group: number, Router: m.router, Shards: m.store}
	moves := resize.Group[coordinator.Machine]{Name: layout.Decider(number), Log: h.group, State: state, Router: m.router, Logger: m.logger}
	handlers := []route.Handler{moves}
	if number == 0 {
		recovery.Services, recovery.Resources, recovery.Window = []rm.Participant{tcc.ForRecovery(m.router)}, m.catalog, m.config.FailoverWindow
		handlers = append(handlers, m.coordinate(h, leader, state)...)
	} else {
		h.workers.Go(func() { resize.CopySettings(h.life, h.group, state, m.router.Clock(), m.settings.Load) })
	}
	h.workers.Go(func() { leader.Run(h.life, recovery) })
	h.workers.Go(func() { moves.Run(h.life) })
	return route.Mux{Default: leader, Handlers: handlers}
}

// coordinate starts the work that only the coordinator has, and returns its servers.
func (m *member) coordinate(h *hosted, leader *txnmgr.Leader, state *replica.State[coordinator.Machine]) []route.Handler {
	h.workers.Go(func() {
		resize.KeepDeciders(h.life, h.group, state, int(m.dir.identity.Load().GetClusterConfig().GetPlan().GetReplicas()))
	})
	reservations := tcc.NewDeliverer(h.group, state, m.caller, m.logger)
	h.workers.Go(func() { reservations.Run(h.life, m.lanes) })

	sagas := &saga.Mover{Log: h.group, State: state, Clock: m.router.Clock(), Store: m.store, Logger: m.logger,
		Manager: txnmgr.New(h.life, m.router, m.store, m.catalog)}
	h.workers.Go(func() { sagas.Run(h.life) })

	relays := outbox.NewRunner(h.group, state, m.logger)
	h.workers.Go(func() {
		relays.Run(h.life, outbox.Dependencies{Node: m.node, Router: m.router, Store: m.store, Catalog: m.catalog, Caller: m.caller})
	})
	return []route.Handler{txnmgr.Holder{Leader: leader, Resources: m.catalog}, reservations, sagas, relays, membership.Server{Log: h.group, State: state}}
}

func (h *hosted) close() error {
	h.stop()
	h.workers.Wait()
	return h.group.Close()
}

// replicas returns the groups that have a replica here now, by name.
func (m *member) replicas() map[string]*replica.Group {
	groups := map[string]*replica.Group{}
	for name, h := range *m.hosted.Load() {
		groups[name] = h.group
	}
	return groups
}

// coordinatorState is nil unless the coordinator has a replica here now.
func (m *member) coordinatorState() *replica.State[coordinator.Machine] {
	h := (*m.hosted.Load())[route.Coordinator]
	if h == nil {
		return nil
	}
	state, _ := h.machine.(*replica.State[coordinator.Machine])
	return state
}

// now is the latest cluster time that this node knows of. The coordinator's replica has it sooner than the clock does, at least where it leads.
func (m *member) now() time.Duration {
	seen := m.router.Clock().Seen()
	if state := m.coordinatorState(); state != nil {
		return max(seen, replica.Local(state, coordinator.Machine.Now))
	}
	return seen
}

// coordinatorLeader is empty unless the coordinator has a replica here that knows.
func (m *member) coordinatorLeader() string {
	if h := (*m.hosted.Load())[route.Coordinator]; h != nil {
		return h.group.Leader()
	}
	return ""
}

func (m *member) surveys() map[string]*wire.Survey {
	surveys := map[string]*wire.Survey{}
	for name, h := range *m.hosted.Load() {
		surveys[name] = h.survey()
	}
	return surveys
}

func (m *member) digests() map[string]string {
	digests := map[string]string{}
	for name, h := range *m.hosted.Load() {
		digests[name] = h.group.Digest()
	}
	return digests
}
