package raftsim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing/synctest"

	"github.com/decree/decree/internal/cluster/replica"
)

// node is a machine, and belongs to the director.
type node struct {
	name    string
	dir     string
	holds   map[string]uint64 // each replica's Since, by group
	running *process
}

func (n *node) member(since uint64) replica.Member {
	return replica.Member{Node: n.name, Directory: "d", Since: since}
}

// process is one run of a node.
type process struct {
	name       string
	life       context.Context
	end        context.CancelFunc
	drive      *drive
	disk       *replica.Disk
	network    *replica.Network
	logger     *slog.Logger
	fail       func(error)
	chores     sync.WaitGroup // which use the disk
	applyDelay atomic.Int64
	crashed    atomic.Bool // what it does from then on has never happened
}

func (c *cluster) newProcess(n *node) *process {
	p := &process{name: n.name, drive: newDrive(c.dice.fork(), c.sync), logger: c.logger(n.name, c.verbose)}
	p.life, p.end = context.WithCancel(context.Background())
	p.fail = func(err error) {
		if !p.crashed.Load() {
			c.report("%s has to stop: %v", n.name, err)
		}
	}
	return p
}

func (p *process) openDisk(n *node) (err error) {
	p.disk, err = replica.OpenDisk(replica.DiskConfig{Dir: n.dir, Groups: maps.Clone(n.holds), Fail: p.fail, Logger: p.logger, OpenJournal: p.drive.open})
	return err
}

// start starts those of the nodes that are down.
func (c *cluster) start(names ...string) {
	for _, n := range c.named(names) {
		if n.running != nil || c.failed() {
			continue
		}
		c.tell("%s starts", n.name)
		p := c.newProcess(n)
		if !c.must(n.name+" cannot start", p.openDisk(n)) {
			return
		}
		l := &listener{node: n.name}
		p.network = replica.NewNetwork("raftsim", n.member(0), func(ctx context.Context, to string) (net.Conn, error) { return c.net.dial(ctx, l, to) }, p.disk)
		l.accept, n.running = p.network.Accept, p
		c.net.plug(l)
		for _, g := range c.groups {
			if _, held := n.holds[g.name]; held {
				c.openReplica(n, g)
			}
		}
	}
}

// abortStart has a node that is down lose power again while it replays its journal.
func (c *cluster) abortStart(n *node) {
	c.tell("%s loses power as it starts", n.name)
	p := c.newProcess(n)
	p.crashed.Store(true)
	p.drive.fuse = 1 + c.dice.IntN(2) // a start empties both files
	if err := p.openDisk(n); !errors.Is(err, errNoPower) {
		c.report("%s starts on a disk that fails, with the error %v", n.name, err)
	}
	c.must("cutting the power", p.drive.cut(loseSome, c.story))
}

// crash stops nodes at one instant.
func (c *cluster) crash(how loss, names ...string) {
	synctest.Wait()
	nodes := slices.DeleteFunc(c.named(names), func(n *node) bool { return n.running == nil })
	for _, n := range nodes {
		c.tell("%s %s", n.name, how)
		n.running.crashed.Store(true)
		c.net.unplug(n.name)
	}
	images := map[*node]string{}
	for _, n := range nodes {
		c.images++
		images[n] = filepath.Join(c.dir, fmt.Sprint(n.name, "-", c.images))
		c.must("taking an image", takeImage(n.dir, images[n], n.running.drive))
	}
	// Only now may anything wake up.
	for _, n := range nodes {
		c.must("cutting the power", n.running.drive.cut(how, c.story))
		if how == loseNothing {
			c.net.reset(around(n.name))
		} else {
			c.count(powerLost)
		}
		_ = c.shutDown(n) // its disk fails
		c.must("removing a directory", os.RemoveAll(n.dir))
		n.dir = images[n]
	}
}

// stop is a clean stop.
func (c *cluster) stop(n *node) {
	c.tell("%s hands its groups over and stops", n.name)
	n.running.drive.pace(c.sync)
	ctx, cancel := context.WithTimeout(context.Background(), 2*electionTimeout)
	defer cancel()
	for _, g := range c.groups {
		if r := g.on(n.name); r != nil {
			r.StepDown(ctx)
		}
	}
	// Network.Close waits for syncs on a mutex, and meanwhile the clock stands still.
	n.running.drive.pace(0)
	c.must(n.name+" cannot stop", c.shutDown(n))
	c.net.unplug(n.name)
}

func (c *cluster) shutDown(n *node) (err error) {
	p := n.running
	n.running = nil
	p.end()
	p.network.Close()
	for _, g := range c.groups {
		err = errors.Join(err, g.closeReplica(n.name))
	}
	p.chores.Wait()
	return errors.Join(err, p.disk.Checkpoint(), p.disk.Close())
}
