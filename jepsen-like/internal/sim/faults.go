package sim

import (
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/txnmgr"
)

// outage outlasts every id that a run makes.
const outage = maxOpenTimeout + txnmgr.OpenRetention + api.IDMargin

// ambush is a fault that waits for a step of a commit, which chance alone would seldom hit.
type ambush struct {
	at     func(*wire.Call) bool
	served bool // it strikes after the command is applied, and not as it arrives
	strike func(*link)
}

func isPrepare(call *wire.Call) bool  { return call.GetCommand().GetPrepare() != nil }
func isClosing(call *wire.Call) bool  { return call.GetCommand().GetVote().GetClose() }
func isStage(call *wire.Call) bool    { return call.GetCommand().GetStage() != nil }
func isConclude(call *wire.Call) bool { return call.GetCommand().GetConclude() != nil }
func isExecute(call *wire.Call) bool  { return call.GetCommand().GetExecute() != nil }

func isDeciding(call *wire.Call) bool { return isClosing(call) || isConclude(call) }

func isCommit(call *wire.Call) bool {
	return slices.ContainsFunc(call.GetOutcomes().GetFinishes(), (*wire.Finish).GetCommit)
}

func (c *cluster) lay(a ambush) { c.ambushes = append(c.ambushes, a) }

// spring sets off the oldest ambush that waits for this call.
func (c *cluster) spring(k *link, call *wire.Call, served bool) {
	if i := slices.IndexFunc(c.ambushes, func(a ambush) bool { return a.served == served && a.at(call) }); i >= 0 {
		strike := c.ambushes[i].strike
		c.ambushes = slices.Delete(c.ambushes, i, i+1)
		strike(k)
	}
}

// torment alternates faults with partial repairs for a while.
func (c *cluster) torment(l luck, span time.Duration) {
	for end := c.now() + span; c.now() < end; {
		c.locked(func() { c.injectFault(l) })
		time.Sleep(l.between(50*time.Millisecond, pick(l, 300*time.Millisecond, 2*time.Second)))
		if !l.oneIn(4) {
			c.locked(c.repair)
			time.Sleep(l.between(time.Millisecond, time.Second))
		}
	}
}

func (c *cluster) injectFault(l luck) {
	if c.databases != nil && l.oneIn(8) {
		c.stopDatabases()
		return
	}
	g := pick(l, c.groups...)
	victim := pick(l, c.nodes...)
	if len(g.assignments) > 0 { // no node may have heard of a new group
		victim = pick(l, g.assignments...).node
	}
	if g.leader != nil && !l.oneIn(4) {
		victim = g.leader.process.node
	}
	switch l.IntN(10) {
	case 0:
		c.kill(victim)
	case 1:
		for _, n := range c.nodes {
			c.kill(n)
		}
	case 2, 3:
		c.isolate(victim)
	case 4:
		for range c.nodes {
			if from, to := pick(l, c.nodes...), pick(l, c.nodes...); from != to {
				c.cut[[2]*node{from, to}] = true
				c.note(Partition, from.name+" cannot reach "+to.name)
			}
		}
	case 5:
		g.depose(l)
	default:
		c.lay(ambush{pick(l, isPrepare, isStage, isClosing, isDeciding, isDeciding, isCommit, isExecute), l.oneIn(2), pick(l,
			func(k *link) { c.kill(k.from.node) },
			func(k *link) { c.kill(k.to) },
			func(k *link) { c.isolate(k.from.node) })})
	}
}

func (c *cluster) kill(n *node) {
	if n.process != nil {
		c.note(Crash, n.name)
		c.crash(n)
	}
}

func (c *cluster) isolate(n *node) {
	c.note(Partition, n.name+" is cut off")
	for _, other := range c.nodes {
		if other != n {
			c.cut[[2]*node{n, other}], c.cut[[2]*node{other, n}] = true, true
		}
	}
}

func (c *cluster) stopDatabases() {
	c.databases.down = true
	c.note(Outage, resource)
}

// prepareOutage has a group lose its majority, or the databases stop, in the middle of the next commit.
func (c *cluster) prepareOutage(l luck) {
	g := pick(l, c.groups...)
	a := ambush{isDeciding, l.oneIn(2), func(*link) {
		g.stalled = true
		c.note(Outage, g.name)
	}}
	if c.databases != nil && l.oneIn(2) {
		a.strike = func(*link) { c.stopDatabases() }
	}
	c.ambushes = []ambush{a}
}

func (c *cluster) repair() {
	clear(c.cut)
	if c.databases != nil {
		c.databases.down = false
	}
	for _, g := range c.groups {
		g.stalled = false
		for _, s := range g.assignments {
			s.lagging = false
		}
	}
	for _, n := range c.nodes {
		if n.process == nil {
			c.boot(n)
		}
	}
	c.note(Repair, "all nodes are up and connected")
}
