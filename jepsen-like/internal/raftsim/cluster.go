package raftsim

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

// cluster has two groups, whose replicas on a node share its disk and connections.
type cluster struct {
	setup
	*story
	net    *network
	groups []*group

	life      context.Context // of the clients
	end       context.CancelFunc
	clients   sync.WaitGroup
	lastWrite atomic.Int64

	// These are the director's.
	dice   dice
	dir    string
	nodes  []*node
	images int
	since  uint64
}

func newCluster(s setup, dir string, told *story) *cluster {
	told.began = time.Now()
	told.tell("%+v", s)
	c := &cluster{setup: s, story: told, dice: newDice(s.seed).fork(), dir: dir}
	c.life, c.end = context.WithCancel(context.Background())
	c.net = &network{latency: s.latency, observe: c.watchCall, dice: c.dice.fork(), listeners: map[string]*listener{}}
	var founders []replica.Member
	for i := range s.voters + s.spares {
		name := fmt.Sprint("n", i+1)
		c.nodes = append(c.nodes, &node{name: name, dir: filepath.Join(dir, name), holds: map[string]uint64{}})
		if i < s.voters {
			founders = append(founders, c.nodes[i].member(0))
		}
	}
	for _, name := range []string{"a", "b"} {
		c.groups = append(c.groups, &group{name: name, wanted: founders, running: map[string]*instance{},
			ledger: &ledger{group: name, told: told, places: map[int64]int{}, leaders: map[uint64]string{}}})
	}
	for i, n := range c.nodes {
		founded := map[string][]replica.Member{}
		for _, g := range c.groups {
			if i < s.voters {
				founded[g.name], n.holds[g.name] = founders, 0
			}
		}
		c.must("creating a disk", replica.CreateDisk(replica.DiskConfig{Dir: n.dir}, founded, &wire.ClusterConfig{}, nil))
	}
	return c
}

func (c *cluster) must(what string, err error) bool {
	if err != nil {
		c.report("%s: %v", what, err)
	}
	return err == nil
}

func (c *cluster) names() (names []string) {
	for _, n := range c.nodes {
		names = append(names, n.name)
	}
	return names
}

func (c *cluster) named(names []string) []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return !slices.Contains(names, n.name) })
}

// processes returns those of the nodes that run.
func (c *cluster) processes(names ...string) (running []*process) {
	for _, n := range c.named(names) {
		if n.running != nil {
			running = append(running, n.running)
		}
	}
	return running
}

// await lets time pass until done, and reports whether that came within the limit and with no anomaly.
// It looks often at first, so that the next fault can follow within one message's time.
func (c *cluster) await(limit time.Duration, done func() bool) bool {
	for began := time.Now(); ; {
		synctest.Wait()
		c.watchReplicas()
		passed := time.Since(began)
		switch {
		case c.failed():
			return false
		case done():
			return true
		case passed >= limit:
			return false
		}
		time.Sleep(min(limit-passed, time.Millisecond+passed/500))
	}
}

func (c *cluster) pause(span time.Duration) {
	for ; span > 0 && !c.failed(); span -= 20 * time.Millisecond {
		time.Sleep(min(span, 20*time.Millisecond))
		synctest.Wait()
		c.watchReplicas()
	}
}

// repair ends every fault, but starts only some nodes.
func (c *cluster) repair(start ...string) {
	c.tell("all faults end")
	c.net.heal()
	for _, p := range c.processes(c.names()...) {
		p.drive.pace(c.sync)
		p.applyDelay.Store(0)
	}
	for _, g := range c.groups {
		g.prefer("")
	}
	c.start(start...)
}

// settle repairs everything, and requires each group to finish its change of members and take a write to every voter.
func (c *cluster) settle() bool {
	c.repair(c.names()...)
	for _, g := range c.groups {
		if !c.await(settleLimit, func() bool { _, changing := g.members(); return !changing }) {
			c.report("%s: its change of members has not ended %v after the faults: %s", g.name, settleLimit, g.describe())
		}
		if c.commit(g, g.voters(), settleLimit) == nil {
			c.report("%s: it takes no write for %v after the faults: %s", g.name, settleLimit, g.describe())
			return false
		}
		goal := g.ledger.length()
		behind := func(node string) bool { return g.on(node).machine.read().entries < goal }
		if !c.await(settleLimit, func() bool { return !slices.ContainsFunc(g.voters(), behind) }) {
			c.report("%s: a voter has not reached entry %d for %v after the faults: %s", g.name, goal, settleLimit, g.describe())
		}
	}
	return !c.failed()
}

func (g *group) describe() (text string) {
	for _, r := range g.instances() {
		text += fmt.Sprintf("%s has %d entries and %+v; ", r.name, r.machine.read().entries, r.Stats())
	}
	return text + fmt.Sprint("the voters should be ", g.voters())
}

func (c *cluster) close() {
	c.end()
	synctest.Wait()
	for _, p := range c.processes(c.names()...) {
		p.crashed.Store(true)
		c.net.unplug(p.name)
		p.drive.pace(0)
	}
	for _, n := range c.nodes {
		if n.running != nil {
			c.must(n.name+" cannot stop", c.shutDown(n))
		}
	}
	c.clients.Wait()
	time.Sleep(time.Minute) // for goroutines that end on a timer
}
