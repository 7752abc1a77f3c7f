package sim

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/upgrade"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/txnmgr"
)

// cluster is the simulated world.
type cluster struct {
	dice          *dice
	start         time.Time
	clusterConfig *wire.ClusterConfig
	nodes         []*node
	groups        []*group // the coordinator first
	// databases is nil in a run that has no SQL resource.
	databases *databases

	// mu guards the rest, and all that changes in nodes and groups. Nobody sleeps with it.
	mu       sync.Mutex
	weather  weather
	cut      map[[2]*node]bool // from, to
	ambushes []ambush
	audit    *audit
	// upgrading holds while a group or a node is at level 1.
	upgrading bool
	// stragglers counts the late messages and the clients' calls that are under way.
	stragglers int
	counts     Counts
	events     []string
	problems   []string
}

// node is a machine, whose disk outlives its processes.
type node struct {
	name    string
	process *process // nil while it is down
}

// process is one life of a node.
type process struct {
	node    *node
	life    context.Context
	kill    context.CancelFunc
	local   route.Local
	links   map[string]route.Node
	service *service.Service
}

func (p *process) alive() bool { return p.node.process == p }

func newCluster(d *dice, l luck) *cluster {
	c := &cluster{dice: d, start: time.Now(), cut: map[[2]*node]bool{}, counts: Counts{}}
	plan := &wire.Plan{Features: fsm.Features, Quota: 1 << 30, NameRetention: int64(24 * time.Hour)}
	for i := range pick(l, 1, 3, 3, 3, 3, 5, 5) {
		c.nodes = append(c.nodes, &node{name: fmt.Sprintf("n%d", i+1)})
		plan.Nodes = append(plan.Nodes, c.nodes[i].name)
	}
	place := func(name string, replicas int) *wire.Placement {
		g := &group{cluster: c, name: name}
		placement := &wire.Placement{Group: name}
		for _, i := range slices.Sorted(slices.Values(l.Perm(len(c.nodes))[:min(replicas, len(c.nodes))])) {
			g.assignments = append(g.assignments, &assignment{node: c.nodes[i]})
			placement.Nodes = append(placement.Nodes, c.nodes[i].name)
		}
		c.groups = append(c.groups, g)
		return placement
	}
	plan.Coordinator = place(route.Coordinator, pick(l, 3, 5))
	shards := pick(l, 2, 3)
	for i := range shards {
		plan.Shards = append(plan.Shards, place(fmt.Sprintf("shard-%d", i), 3))
		plan.Shards[i].FirstSlot = uint32(i * kv.Slots / shards)
	}
	c.clusterConfig, c.audit = &wire.ClusterConfig{Plan: plan}, newAudit(plan)
	if moving, sql := l.oneIn(3), d.roll("databases", nil); moving || sql.oneIn(3) {
		c.databases = newDatabases(c, sql, moving)
		if c.upgrading = sql.oneIn(6); c.upgrading {
			plan.Features = fsm.Level1
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range c.groups {
		g.choose(&entry{command: &wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: c.clusterConfig}}})
	}
	for _, n := range c.nodes {
		c.boot(n)
	}
	return c
}

// boot wires a process as internal/node does.
func (c *cluster) boot(n *node) {
	p := &process{node: n, local: route.Local{}, links: map[string]route.Node{}}
	p.life, p.kill = context.WithCancel(context.Background())
	n.process = p
	var chores *txnmgr.Leader
	for _, g := range c.groups {
		s := g.assignmentOf(n)
		if s == nil {
			continue
		}
		m := &member{group: g, assignment: s, process: p}
		var server route.Server
		if g.name == route.Coordinator {
			state := replica.NewState(upgrade.NewCoordinator())
			chores = txnmgr.NewLeader(m, state, slog.New(slog.DiscardHandler))
			m.machine, server = state, chores
		} else {
			state := replica.NewState(shard.New())
			m.machine, server = state, kv.NewLeader(m, state)
		}
		s.member = m
		m.restore(s.snapshot)
		p.local[g.name] = route.Replica{Server: server, Leader: m.leader}
	}
	for _, to := range c.nodes {
		p.links[to.name] = &link{c, p, to}
	}
	router := route.New(c.clusterConfig.GetPlan(), p.links, route.NewClock(func() uint64 { return c.dice.roll(n.name, nil).Uint64() }))
	store := kv.NewStore(c.clusterConfig.GetPlan(), router)
	catalog := database.NewCatalog(router, nil)
	p.service = service.New(p.life, service.Config{Node: n.name, ClusterConfig: c.clusterConfig, Router: router, Store: store, Catalog: catalog})
	c.reroute(p)
	window := txnmgr.DefaultFailoverWindow
	if c.databases != nil {
		window = c.databases.window
	}

	// Nodes that boot together would otherwise tick together for ever.
	l := c.dice.roll("boot "+n.name, nil)
	time.AfterFunc(l.between(1, time.Millisecond), func() { router.KeepTime(p.life) })
	if chores != nil {
		time.AfterFunc(l.between(1, time.Millisecond), func() { chores.Run(p.life, store.Participants(), catalog, window) })
	}
	if c.databases != nil {
		p.local[resource] = route.Replica{Server: c.databases, Leader: func() string { return "" }}
		go c.databases.tend(p, l.fork())
	}
}

// crash ends a node's process. Its goroutines run on for a while, but reach nobody.
func (c *cluster) crash(n *node) {
	if p := n.process; p != nil {
		n.process = nil
		p.kill()
	}
}

func (c *cluster) group(name string) *group {
	return c.groups[slices.IndexFunc(c.groups, func(g *group) bool { return g.name == name })]
}

func (c *cluster) now() time.Duration { return time.Since(c.start) }

func (c *cluster) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// note counts an event, and tells it in the run's story.
func (c *cluster) note(event Event, subject string) {
	c.counts[event]++
	c.events = append(c.events, fmt.Sprintf("%v %s: %s", c.now(), event, subject))
}

// maxProblems keeps the first ones in sight, from which the rest mostly follow.
const maxProblems = 3

func (c *cluster) fail(format string, args ...any) {
	if len(c.problems) < maxProblems {
		c.problems = append(c.problems, fmt.Sprintf(format, args...)+fmt.Sprintf(" (at %v)", c.now()))
	}
}
