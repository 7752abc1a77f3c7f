package raftsim

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

const (
	clientTimeout = 3 * electionTimeout
	// bulkPadding sends an append on the connection for large ones, where heartbeats overtake it.
	bulkPadding = 130 << 10
)

// request is a client's call, made in the background.
type request struct{ ended, succeeded atomic.Bool }

func (c *cluster) send(r *instance, call func(context.Context) error) *request {
	sent := &request{}
	c.clients.Go(func() {
		ctx, cancel := context.WithTimeout(c.life, clientTimeout)
		defer cancel()
		sent.succeeded.Store(call(ctx) == nil && !r.crashed.Load())
		sent.ended.Store(true)
	})
	return sent
}

// finish waits for a request, and reports whether it succeeded.
func (c *cluster) finish(sent *request) bool {
	return c.await(2*clientTimeout, sent.ended.Load) && sent.succeeded.Load()
}

func (c *cluster) write(r *instance, padding int) *request {
	command := &wire.Command{Now: c.lastWrite.Add(1),
		Kind: &wire.Command_Execute{Execute: &wire.Execute{Ops: []*wire.Op{{Key: strings.Repeat("x", padding)}}}}}
	return c.send(r, func(ctx context.Context) error {
		result, err := r.Propose(ctx, command)
		if err == nil && !r.crashed.Load() {
			r.group.ledger.acknowledged(r.name, command.GetNow(), int(result.GetEvaluation().GetVersion()))
			c.count(written)
		}
		return err
	})
}

func (c *cluster) read(r *instance) *request {
	return c.send(r, func(ctx context.Context) error {
		committed := r.group.ledger.length()
		err := r.ReadBarrier(ctx)
		if s := r.machine.read(); err == nil && !r.crashed.Load() {
			r.group.ledger.current("a read", r.name, s, committed)
			c.count(readBack)
		}
		return err
	})
}

func (c *cluster) seal(ctx context.Context, r *instance, frozen *replica.Frozen) error {
	committed := r.group.ledger.length()
	err := frozen.Seal(ctx)
	if err == nil && !r.crashed.Load() {
		r.group.ledger.current("a sealed state", r.name, stateOf(frozen.Chunks), committed)
		c.count(sealed)
	}
	return err
}

// backUp freezes the state, and seals it a while later.
func (c *cluster) backUp(r *instance, while time.Duration) {
	c.send(r, func(ctx context.Context) error {
		frozen, err := r.Freeze(ctx)
		if err != nil {
			return err
		}
		pace.Pause(ctx, while)
		return c.seal(ctx, r, frozen)
	})
}

// load calls any replica that believes it leads. It waits for no answer, so a deposed leader cannot hold it up.
func (c *cluster) load(g *group) {
	d := newDice(c.seed<<8 | uint64(g.name[0]))
	for pace.Pause(c.life, d.between(0, 60*time.Millisecond)) {
		leaders := g.leaders()
		if len(leaders) == 0 {
			continue
		}
		switch r, roll := pick(d, leaders...), d.IntN(200); {
		case roll < 1:
			c.write(r, bulkPadding)
		case roll < 2:
			c.backUp(r, d.between(0, 2*electionTimeout))
		case roll < 8:
			c.backUp(r, d.between(0, c.latency))
		case roll < 80:
			c.read(r)
		default:
			c.write(r, d.IntN(3*sectorBytes))
		}
	}
}

// leaderAmong waits until one of the nodes leads, and returns nil if none does in time.
func (c *cluster) leaderAmong(g *group, nodes []string, limit time.Duration) (leader *instance) {
	if !c.await(limit, func() bool { leader = g.leader(); return leader != nil && slices.Contains(nodes, leader.name) }) {
		return nil
	}
	return leader
}

// commit has one of the nodes acknowledge a write, and returns its replica, or nil if none does in time.
func (c *cluster) commit(g *group, nodes []string, limit time.Duration) *instance {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); c.pause(electionTimeout / 10) {
		if leader := c.leaderAmong(g, nodes, time.Until(deadline)); leader == nil || c.finish(c.write(leader, 0)) {
			return leader
		}
	}
	return nil
}
