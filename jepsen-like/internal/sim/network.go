package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/internal/wire"
)

// weather is how badly the network treats messages. Each rate is one in so many, or 0 for never.
type weather struct {
	latency                     time.Duration
	slow, loss, duplicate, late int
	// overtaken is for a read's first pass, which then takes long enough for a commit to pass it.
	overtaken int
}

var fair = weather{latency: 2 * time.Millisecond}

func randomWeather(l luck) weather {
	return weather{latency: pick(l, time.Millisecond, 5*time.Millisecond, 20*time.Millisecond),
		slow: pick(l, 0, 300, 40), loss: pick(l, 0, 200, 40), duplicate: pick(l, 0, 50, 10), late: pick(l, 0, 200, 50),
		overtaken: pick(l, 0, 4, 4, 4)}
}

func (w weather) delay(l luck) time.Duration {
	if l.oneIn(w.slow) {
		return l.between(w.latency, pick(l, 100*time.Millisecond, 2*time.Second))
	}
	return l.between(w.latency/20, w.latency)
}

// lateness may outlast recovery's grace, and an attempt's id.
func lateness(l luck) time.Duration {
	return l.between(time.Millisecond, pick(l, 50*time.Millisecond, 2*time.Second, 2*time.Second, 15*time.Second))
}

// silence is how long it takes to give up on a message that is lost.
func silence(l luck) time.Duration { return l.between(10*time.Millisecond, 600*time.Millisecond) }

var errNoAnswer = errors.New("no answer")

// link is a process's way to one node, which may be its own. It implements route.Node.
type link struct {
	cluster *cluster
	from    *process
	to      *node
}

type reply struct {
	result *wire.Result
	err    error
}

// Call implements route.Node.
func (k *link) Call(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	c := k.cluster
	data, err := proto.Marshal(call)
	if err != nil {
		return nil, err
	}
	l := c.dice.roll(k.from.node.name+k.to.name, unordered(data, call.GetResourceTask().GetAudit() != nil))
	c.mu.Lock()
	alive, w := k.from.alive(), c.weather
	c.mu.Unlock()
	var detour time.Duration
	if call.GetRead() != nil && !call.GetRead().GetOmitItems() && l.oneIn(w.overtaken) {
		detour = l.between(w.latency, 500*time.Millisecond)
	}
	if k.from.node == k.to {
		w = weather{latency: 100 * time.Microsecond, slow: w.slow}
	}
	replies := make(chan reply, 1)
	wanted, cancel := context.WithCancel(context.Background())
	cancelAfter := w.delay(l)
	if alive {
		time.AfterFunc(detour+w.delay(l), func() { replies <- k.carry(wanted, call, w, l); cancel() })
	}
	select {
	case r := <-replies:
		cancel()
		return r.result, r.err
	case <-ctx.Done():
		time.AfterFunc(cancelAfter, cancel)
		return nil, ctx.Err()
	}
}

// carry takes a call that has got to the far end through its fate, and its reply back.
func (k *link) carry(wanted context.Context, call *wire.Call, w weather, l luck) reply {
	c := k.cluster
	late := l.oneIn(w.late)
	if (late || l.oneIn(w.duplicate)) && (call.GetCommand() != nil || call.GetOutcomes() != nil) {
		stray := l.fork()
		c.straggle(func() {
			time.Sleep(lateness(stray))
			if _, served := k.serve(context.Background(), call, stray); served {
				c.locked(func() { c.counts[LateMessage]++ })
			}
		})
	}
	if !late && !l.oneIn(w.loss) {
		if r, served := k.serve(wanted, call, l); served && !l.oneIn(w.loss) {
			time.Sleep(w.delay(l) + k.backOff(call, r, l))
			return r
		}
	}
	time.Sleep(silence(l))
	return reply{err: errNoAnswer}
}

// backOff slows the search for a leader where there is none, which would take most of a run's processor time.
func (k *link) backOff(call *wire.Call, r reply, l luck) (pause time.Duration) {
	k.cluster.locked(func() {
		if r.err != nil && (call.GetResourceTask() != nil || !k.cluster.group(call.GetGroup()).led()) {
			pause = silence(l) / 2
		}
	})
	return pause
}

// serve reports false if the call did not arrive, or its reply cannot leave.
func (k *link) serve(wanted context.Context, call *wire.Call, l luck) (reply, bool) {
	c := k.cluster
	c.mu.Lock()
	c.spring(k, call, false)
	server, cut := k.to.process, c.cut[[2]*node{k.from.node, k.to}]
	judge := c.watchRead(k.to, call)
	c.mu.Unlock()
	if server == nil || cut {
		return reply{}, false
	}
	ctx, cancel := context.WithCancel(wanted)
	defer cancel()
	defer context.AfterFunc(server.life, cancel)()
	result, err := server.local.Call(staggered{ctx, l.fork()}, call)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.spring(k, call, true)
		judge(result)
	}
	return reply{result, err}, server.alive() && !c.cut[[2]*node{k.to, k.from.node}]
}

// watchRead returns the judge of a read's answer, which must not lack what was chosen or
// pass what was locked when the read arrived. A history shows that only if the keys had changed.
func (c *cluster) watchRead(at *node, call *wire.Call) (judge func(*wire.Result)) {
	if call.GetRead() == nil {
		return func(*wire.Result) {}
	}
	g, locks := c.group(call.GetGroup()), c.audit.shards[call.GetGroup()]
	m, chosen := g.assignmentOf(at).member, len(g.log)
	deposed, writers := g.leader != m, locks.writers(call.GetRead().GetOps())
	return func(result *wire.Result) {
		if deposed && m.applied < chosen {
			c.fail("stale read: %s was deposed as leader of %s, and answers from its old state", at.name, g.name)
		}
		if e := result.GetEvaluation(); e.GetBlocked() == nil && e.GetRefusal() == nil && slices.ContainsFunc(writers, locks.holds) {
			c.fail("isolated: %s answers {%v} while a write to its keys is prepared", g.name, call.GetRead())
		}
	}
}

// staggered puts calls that one change of state has woken in an order that the
// seed decides. Each asks its context first whether it is still wanted.
type staggered struct {
	context.Context
	luck luck
}

func (s staggered) Err() error {
	time.Sleep(s.luck.between(1, 100*time.Microsecond))
	return s.Context.Err()
}

// straggle runs something that the calm phase has to wait for.
func (c *cluster) straggle(do func()) {
	c.locked(func() { c.stragglers++ })
	go func() {
		do()
		c.locked(func() { c.stragglers-- })
	}()
}
