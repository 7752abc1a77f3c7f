package sim

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

// cluster is the simulated world.
type cluster struct {
	dice          *dice
	start         time.Time
	clusterConfig *wire.ClusterConfig
	// running ends when the groups are to stop.
	running context.Context
	// databases is nil in a run that has no SQL resource.
	databases *databases
	feature   feature
	// These tell whether members change in this run, whether slots move, and whether backups are taken.
	reshaping, resizing, backingUp bool

	// mu guards the rest, and all that changes in nodes and groups. Nobody sleeps with it.
	mu       sync.Mutex
	nodes    []*node          // those with a member's disk; replaced, never changed
	machines map[string]*node // all that there ever were
	groups   []*group         // those in the roster, the coordinator first; replaced, never changed
	founded  []*group         // all that there ever were
	weather  weather
	cut      map[[2]*node]bool // from, to
	ambushes []ambush
	audit    *audit
	chosen   []*entry // of all logs, in order
	services *services
	sink     *sink
	// hostsBack is when the services and the sink take connections again.
	hostsBack time.Duration
	backups   []*taken
	// upgrading holds while a group or a node is at level 1.
	upgrading bool
	// stragglers counts what may still change a log: the clients' calls, late messages,
	// and the commands and entries that are under way after their caller has left.
	stragglers int
	counts     Counts
	events     []string
	problems   []string
}

// node is a machine, whose disk outlives its processes.
type node struct {
	name, directory string
	level           uint32       // the highest that its program can apply
	roster          *wire.Roster // the latest that it has heard of
	process         *process     // nil while it is down
}

func newCluster(d *dice, l luck, with feature, resizing bool) *cluster {
	c := &cluster{resizing: resizing, dice: d, start: time.Now(), feature: with, machines: map[string]*node{}, cut: map[[2]*node]bool{}, counts: Counts{}}
	c.services, c.sink = &services{c, map[stepID]*step{}, map[string][]int64{}}, newSink(c)
	plan := c.place(l)
	if moving, sql := l.oneIn(3), d.roll("databases", nil); moving || sql.oneIn(3) {
		c.databases = newDatabases(c, sql, moving)
	}
	// Level 1 survives no fail-over, so an upgrade takes time from those.
	if c.upgrading = l.oneIn(6) || c.databases == nil && with != plain && l.oneIn(3); c.upgrading {
		plan.Features = fsm.Level1
	}
	c.reshaping, c.backingUp = l.oneIn(5), l.oneIn(4) || resizing && l.oneIn(3)
	if resizing && !c.upgrading && !l.oneIn(3) {
		plan.Layout = layout.Founding(uint32(len(plan.GetShards())), 2+l.Uint32N(maxDeciders-1))
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.audit = newAudit(c.clusterConfig, c.counts)
	initial := roster.Initial(c.clusterConfig)
	for _, set := range initial.GetGroups() {
		g := c.newGroup(set.GetGroup())
		g.voters = membership.Members(set.GetWanted())
		g.choose(&entry{command: bootstrap(g.name, c.clusterConfig)})
	}
	if plan.GetLayout() != nil { // or else so few nodes would go back to one deciding group
		settings := proto.CloneOf(c.audit.coordinator.Settings())
		settings.Version, settings.Deciders = settings.GetVersion()+1, int64(plan.GetLayout().GetDeciders())
		c.groups[0].choose(&entry{command: &wire.Command{Kind: &wire.Command_Configure{Configure: settings}}})
	}
	for _, n := range c.nodes {
		n.level, n.roster = plan.GetFeatures(), initial
		c.boot(n)
	}
	return c
}

// bootstrap is the first command of a group's log.
func bootstrap(group string, config *wire.ClusterConfig) *wire.Command {
	command := &wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: config}}
	if config.GetPlan().GetLayout() != nil {
		command.Group = group
	}
	return command
}

// place makes the first nodes and the cluster configuration.
func (c *cluster) place(l luck) *wire.Plan {
	plan := &wire.Plan{Features: fsm.Features, Replicas: 3, Quota: 1 << 30, NameRetention: int64(24 * time.Hour)}
	c.clusterConfig = &wire.ClusterConfig{Cluster: "simulated", Plan: plan}
	for range pick(l, 1, 3, 3, 3, 3, 5, 5) {
		n := c.newNode()
		n.directory = n.name + ".0"
		c.nodes, plan.Nodes, c.clusterConfig.Directories = append(c.nodes, n), append(plan.Nodes, n.name), append(c.clusterConfig.Directories, n.directory)
	}
	plan.ShardNodes = plan.GetNodes()
	place := func(name string, replicas int) *wire.Placement {
		placement := &wire.Placement{Group: name}
		for _, i := range slices.Sorted(slices.Values(l.Perm(len(c.nodes))[:min(replicas, len(c.nodes))])) {
			placement.Nodes = append(placement.Nodes, c.nodes[i].name)
		}
		return placement
	}
	plan.Coordinator = place(route.Coordinator, pick(l, 3, 5))
	shards := pick(l, 2, 3)
	for i := range shards {
		plan.Shards = append(plan.Shards, place(layout.Shard(uint32(i)), int(plan.GetReplicas())))
		plan.Shards[i].FirstSlot = uint32(i * fsm.Slots / shards)
	}
	return plan
}

func (c *cluster) newNode() *node {
	n := &node{name: fmt.Sprintf("n%d", len(c.machines)+1)}
	c.machines[n.name] = n
	return n
}

func (c *cluster) newGroup(name string) *group {
	g := &group{cluster: c, name: name, frozen: map[string][]int{}}
	c.groups, c.founded = append(slices.Clip(c.groups), g), append(c.founded, g)
	return g
}

// group is nil for one that has not been founded.
func (c *cluster) group(name string) *group {
	if i := slices.IndexFunc(c.founded, func(g *group) bool { return g.name == name }); i >= 0 {
		return c.founded[i]
	}
	return nil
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
