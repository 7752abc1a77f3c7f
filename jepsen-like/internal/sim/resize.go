package sim

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

const maxShards, maxDeciders = 4, 3

// resize plays an operator who changes the number of shards, and does not wait for that to end.
// It ignores the answers, since the audit goes by the roster.
func (c *client) resize(ctx context.Context) {
	for pause := time.Second; pace.Pause(ctx, c.between(1, pause)); pause = 3 * time.Second {
		if c.cluster.feature == withOutbox && c.oneIn(2) {
			c.removeRelay() // so that events are waiting
		}
		if c.oneIn(2) {
			c.cluster.locked(func() { c.cluster.ambushMove(c.luck) })
		}
		_, _ = send(c, asOperator(service.Cluster.ResizeShards), &api.ResizeShardsRequest{Shards: 1 + c.Uint32N(maxShards)})
	}
}

// spreadNames does the same with the number of deciding groups.
func (c *client) spreadNames(ctx context.Context) {
	for pace.Pause(ctx, c.between(1, 4*time.Second)) {
		_, _ = send(c, asOperator(service.Cluster.SetConfig), &api.SetConfigRequest{Key: "deciding-groups", Value: strconv.Itoa(1 + c.IntN(maxDeciders))})
	}
}

// ambushMove has a fault wait for a step between a giver, its receiver and the coordinator.
func (c *cluster) ambushMove(l luck) {
	step := func(kind wire.MoveStep_Kind) func(*wire.Call) bool {
		return func(call *wire.Call) bool { return call.GetCommand().GetMove().GetKind() == kind }
	}
	isMoved := func(call *wire.Call) bool { return call.GetCommand().GetMemberChange().GetMoved() != nil }
	strike := l.fork()
	c.lay(ambush{pick(l, step(wire.MoveStep_LOAD), step(wire.MoveStep_ACTIVATE), isMoved), l.oneIn(2), pick(l,
		func(k *link) { c.kill(k.from.node) },
		func(k *link) { c.kill(k.to) },
		func(*link) { c.group(cmp.Or(c.audit.layout().GetMove().GetGiver(), route.Coordinator)).depose(strike) })})
}

// followGroups starts the groups that the roster has founded, and takes those that it has dropped out of the faults' way.
func (c *cluster) followGroups() {
	latest := c.roster()
	for _, set := range latest.GetGroups() {
		if name := set.GetGroup(); c.group(name) == nil {
			g := c.newGroup(name)
			g.voters = membership.Members(set.GetFounders())
			g.choose(&entry{command: bootstrap(name, roster.Slotless(c.clusterConfig.GetCluster()))})
			go g.run(c.running, c.dice.roll("found "+name, nil))
			c.note(GroupFounded, name)
		}
	}
	c.groups = slices.DeleteFunc(slices.Clone(c.groups), func(g *group) bool {
		if g.removed = roster.ReplicaSet(latest, g.name) == nil; g.removed {
			c.note(ShardRemoved, g.name)
		}
		return g.removed
	})
}

// catchUp asks the coordinator itself whenever a group has refused a call for the layout that it went by.
func (p *process) catchUp(l luck) {
	for router := p.service.Router; ; {
		select {
		case <-router.Stale():
		case <-p.life.Done():
			return
		}
		time.Sleep(l.between(1, 100*time.Microsecond)) // for all who are sent away at this instant
		select {
		case <-router.Stale():
		default:
		}
		asking, cancel := context.WithTimeout(p.life, time.Second)
		latest, _ := membership.Latest(asking, router) // or else the caller comes again
		cancel()
		p.cluster.locked(func() { p.learn(latest, l) })
	}
}

// followSettings keeps the node's settings current, for the deciding groups that copy them.
func (p *process) followSettings(l luck) {
	for router := p.service.Router; pace.Pause(p.life, l.between(100*time.Millisecond, 2*time.Second)); {
		if router.Level() < fsm.Level2 {
			continue
		}
		asking, cancel := context.WithTimeout(p.life, time.Second)
		result, _ := router.Call(asking, &wire.Call{Group: route.Coordinator, Kind: &wire.Call_Lookup{Lookup: &wire.Lookup{Settings: true}}}) // or else next time
		cancel()
		if latest := result.GetCoordinator().GetSettings(); latest.GetVersion() > p.settings.Load().GetVersion() {
			p.settings.Store(latest)
		}
	}
}

// resized reports whether the slots are where the operator last wanted them, and nothing of them is left elsewhere.
func (c *cluster) resized() bool {
	l, settings := c.audit.layout(), c.audit.coordinator.Settings()
	voters := len(roster.ReplicaSet(c.roster(), route.Coordinator).GetWanted())
	deciders := cmp.Or(uint32(settings.GetDeciders()), layout.DecidersFor(voters, int(c.clusterConfig.GetPlan().GetReplicas())))
	return l.GetMove() == nil && l.GetWantedDeciders() == deciders && !slices.ContainsFunc(c.groups, func(g *group) bool {
		return c.audit.slotsOf(g.name).Littered() || !layout.IsShard(g.name) && c.audit.machines[g.name].(coordinator.Machine).Settings().GetVersion() != settings.GetVersion()
	})
}

// moves counts those that have ended.
func (c *cluster) moves() (count int) {
	c.locked(func() { count = len(c.audit.places.activated) })
	return count
}
