package raftsim

import (
	"fmt"
	"slices"
	"time"
)

// storm piles random faults on each other, and ends some of them as it goes.
func (c *cluster) storm(span time.Duration) {
	// A mix of its own for each storm: some orders need much of one kind, and none of another.
	kinds := []func(*group, []string) func(){c.breakLinks, c.slowDown, c.takeDown, c.rearrange}
	mix := shuffled(c.dice, slices.Repeat(kinds, 3))[:5]
	var repairs []func()
	for end := time.Now().Add(span); time.Now().Before(end) && !c.failed(); {
		g, victims := pick(c.dice, c.groups...), c.victims()
		if repair := pick(c.dice, mix...)(g, victims); repair != nil {
			repairs = append(repairs, repair)
		}
		c.scrub(g, victims[0])
		c.pause(c.dice.between(0, pick(c.dice, 10*c.latency, electionTimeout, 3*electionTimeout)))
		for repairs = shuffled(c.dice, repairs); len(repairs) > c.dice.IntN(3); repairs = repairs[1:] {
			repairs[0]()
		}
	}
}

// goOnWithout ends a storm with one node lost, which must stop no group that can spare it.
func (c *cluster) goOnWithout(lost string) {
	c.crash(loseSome, lost)
	rest := slices.DeleteFunc(c.names(), func(node string) bool { return node == lost })
	c.repair(rest...)
	for _, g := range c.groups {
		if g.canSpare(lost) && c.commit(g, rest, settleLimit) == nil {
			c.report("%s: it takes no write for %v with only %s down: %s", g.name, settleLimit, lost, g.describe())
		}
	}
}

// victims are mostly one node, and often begin with a leader.
func (c *cluster) victims() []string {
	names := shuffled(c.dice, c.names())
	if leader, aimed := pick(c.dice, c.groups...).leader(), c.dice.oneIn(2); aimed && leader != nil {
		at := slices.Index(names, leader.name)
		names[0], names[at] = names[at], names[0]
	}
	return names[:min(len(names), pick(c.dice, 1, 1, 1, 2, 2, 3, len(names)))]
}

func (c *cluster) breakLinks(_ *group, victims []string) (repair func()) {
	one, other := victims[0], pick(c.dice, c.names()...)
	type target struct {
		words string
		match
	}
	hit := pick(c.dice,
		target{fmt.Sprint("the traffic between ", victims, " and the rest"), around(victims...)},
		target{fmt.Sprint("the traffic between ", victims, " and the rest"), around(victims...)},
		target{"the traffic from " + one + " to " + other, toward(one, other)},
		target{"the traffic from " + one, toward(one, c.names()...)},
		target{"the traffic to " + one, func(p *packet) bool { return p.to == one }},
		target{"the traffic of replies to " + one, func(p *packet) bool { return p.to == one && p.reply != nil }},
		target{"all but heartbeats from " + one, func(p *packet) bool { return p.from == one && p.call != nil && !p.isHeartbeat() }})
	var lift func()
	switch delay := c.dice.between(electionTimeout/10, 2*electionTimeout); c.dice.IntN(6) {
	case 0:
		c.tell("%s is reset", hit.words)
		c.net.reset(hit.match)
		return nil
	case 1:
		c.tell("%s is cut", hit.words)
		lift = c.net.cut(hit.match)
	case 2:
		c.tell("%s takes up to %v", hit.words, delay)
		lift = c.net.slow(hit.match, delay)
	default:
		c.tell("%s is held", hit.words)
		lift = c.net.hold(hit.match)
	}
	return func() {
		c.tell("%s flows again", hit.words)
		lift()
	}
}

func (c *cluster) slowDown(_ *group, victims []string) (repair func()) {
	processes := c.processes(victims...)
	sync, apply := pick(c.dice, stalled, stalled, electionTimeout, electionTimeout/4), time.Duration(0)
	if c.dice.oneIn(4) {
		sync, apply = c.sync, c.dice.between(time.Millisecond, electionTimeout/4)
	}
	set := func(sync, apply time.Duration) {
		c.tell("on %v a sync takes up to %v, and applying an entry %v", victims, sync, apply)
		for _, p := range processes {
			p.drive.pace(sync)
			p.applyDelay.Store(int64(apply))
		}
	}
	set(sync, apply)
	return func() { set(c.sync, 0) }
}

func (c *cluster) takeDown(_ *group, victims []string) (repair func()) {
	first := c.named(victims[:1])[0]
	if p := first.running; p != nil && c.dice.oneIn(5) {
		c.stop(first)
	} else if p != nil {
		if c.dice.oneIn(3) {
			p.chores.Go(func() { _ = p.disk.Checkpoint() }) // a failure goes to Fail
			c.pause(c.dice.between(0, 2*c.sync))
		} else {
			c.await(electionTimeout/2, func() bool { return p.drive.unsynced() > 1 }) // so that there is something to tear
		}
		c.crash(pick(c.dice, loseNothing, loseSome, loseSome, loseAll), victims...)
	}
	return func() {
		if first.running == nil && c.dice.oneIn(5) {
			c.abortStart(first)
		}
		c.start(victims...)
	}
}

func (c *cluster) rearrange(g *group, _ []string) (repair func()) {
	if c.dice.oneIn(3) {
		node := pick(c.dice, g.voters()...)
		c.tell("%s should lead %s", node, g.name)
		g.prefer(node)
		return nil
	}
	if c.dice.oneIn(2) {
		c.dropRetired(g)
	}
	c.changeMembers(g)
	return nil
}

// scrub must find nothing, whatever the replica is in the midst of.
func (c *cluster) scrub(g *group, node string) {
	if r := g.on(node); r != nil && c.dice.oneIn(4) {
		c.must(node+" finds damage on a sound disk", r.Scrub(c.life))
	}
}
