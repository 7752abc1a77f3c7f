package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// weather is how badly the network treats messages. Each rate is one in so many, or 0 for never.
type weather struct {
	latency                     time.Duration
	slow, loss, duplicate, late int
	// overtaken is for a read's first pass, a backup's freeze, a staged attempt's outcome or a listing's answer, which then takes long enough for a commit to pass it.
	overtaken int
	// mishap is for a request to a service or a sink.
	mishap int
}

var fair = weather{latency: 2 * time.Millisecond}

func randomWeather(l luck) weather {
	return weather{latency: pick(l, time.Millisecond, 5*time.Millisecond, 20*time.Millisecond),
		slow: pick(l, 0, 300, 40), loss: pick(l, 0, 200, 40), duplicate: pick(l, 0, 50, 10), late: pick(l, 0, 200, 50),
		overtaken: pick(l, 0, 4, 4, 4), mishap: pick(l, 4, 8)}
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
	l := c.dice.roll(k.from.node.name+k.to.name, unordered(data, call.GetResourceTask().GetAudit() != nil || call.GetOutbox().GetPeek() != nil))
	c.mu.Lock()
	alive, w := k.from.alive(), c.weather
	c.watchChore(ctx, call)
	c.mu.Unlock()
	var detour time.Duration
	if (call.GetRead() != nil && !call.GetRead().GetOmitItems() || isFreeze(call) || isConclude(call)) && l.oneIn(w.overtaken) {
		detour = l.between(w.latency, 500*time.Millisecond)
	}
	if k.from.node == k.to {
		w = weather{latency: 100 * time.Microsecond, slow: w.slow}
	}
	replies := make(chan reply, 1)
	wanted, cancel := context.WithCancel(context.Background())
	cancelAfter := w.delay(l)
	if alive {
		after(detour+w.delay(l), func() { replies <- k.carry(wanted, call, w, l); cancel() })
	}
	select {
	case r := <-replies:
		cancel()
		return r.result, r.err
	case <-ctx.Done():
		time.AfterFunc(cancelAfter, cancel)
		if alive && mayStray(call) {
			c.straggle(func() { <-replies })
		}
		return nil, ctx.Err()
	}
}

// carry takes a call that has got to the far end through its fate, and its reply back.
func (k *link) carry(wanted context.Context, call *wire.Call, w weather, l luck) reply {
	c := k.cluster
	late := l.oneIn(w.late)
	if (late || l.oneIn(w.duplicate)) && mayStray(call) {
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
			if r.err == nil && listedBy(call) != "" && l.oneIn(w.overtaken) {
				time.Sleep(l.between(w.latency, 600*time.Millisecond))
			}
			time.Sleep(w.delay(l) + k.backOff(call, r, l))
			return r
		}
	}
	time.Sleep(silence(l))
	return reply{err: errNoAnswer}
}

// mayStray picks the calls that can do harm if they come late or twice.
func mayStray(call *wire.Call) bool {
	return call.GetCommand() != nil || call.GetOutcomes() != nil || call.GetSaga().GetCommand() != nil || isFreeze(call)
}

func isFreeze(call *wire.Call) bool {
	return call.GetCut() != nil && call.GetCut().GetStep() == wire.Cut_FREEZE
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
	if server == nil || cut {
		c.mu.Unlock()
		return reply{}, false
	}
	if call.GetCut().GetStep() == wire.Cut_SETTLE && len(c.audit.staged) > 0 {
		c.counts[StagedAtBackup]++
	}
	local, judge := server.local, c.watchRead(k.to, call)
	c.mu.Unlock()
	ctx, cancel := context.WithCancel(wanted)
	defer cancel()
	defer context.AfterFunc(server.life, cancel)()
	result, err := local.Call(staggered{ctx, l.fork()}, call)
	if server.life.Err() != nil {
		// A crash ends a call and its term at once, and the time must not tell which the call noticed.
		time.Sleep(server.died + time.Millisecond - c.now())
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.spring(k, call, true)
		judge(result)
	}
	return reply{result, err}, server.alive() && !c.cut[[2]*node{k.to, k.from.node}]
}

// isQuery picks the calls that are answered from a state that must be confirmed.
func isQuery(call *wire.Call) bool {
	switch call.GetKind().(type) {
	case *wire.Call_Read, *wire.Call_Recall, *wire.Call_Survey, *wire.Call_Lookup, *wire.Call_Clock, *wire.Call_Roster:
		return true
	default:
		return call.GetSaga() != nil && call.GetSaga().GetCommand() == nil
	}
}

// watchRead returns the judge of a read's answer, which must not lack what was chosen or
// pass what was locked when the read arrived. A history shows that only if the keys had changed.
func (c *cluster) watchRead(at *node, call *wire.Call) (judge func(*wire.Result)) {
	sealing := call.GetCut() != nil && call.GetCut().GetStep() == wire.Cut_SEAL
	if !isQuery(call) && !sealing || c.group(call.GetGroup()).assignmentOf(at) == nil {
		return func(*wire.Result) {}
	}
	g := c.group(call.GetGroup())
	m, chosen, locks := g.assignmentOf(at).member, len(g.log), c.audit.shards[g.name]
	if sealing {
		return m.watchSeal()
	}
	var writers []fsm.BranchID
	if call.GetRead() != nil {
		writers = locks.writers(call.GetRead().GetOps())
	}
	foreign, moves := c.audit.places.checkOps(g.name, call.GetRead().GetOps()), len(c.audit.places.activated)
	return func(result *wire.Result) {
		if m.applied < chosen {
			c.fail("stale read: %s answers {%v} from a state that lacks what was chosen before the call", at.name, call)
		}
		if foreign != nil && moves == len(c.audit.places.activated) && !result.GetEvaluation().GetMoved() {
			c.fail("%v, and answers a read with {%v}", foreign, result)
		}
		if passed(result) && slices.ContainsFunc(writers, locks.holds) {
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
		growStack(0)
		do()
		c.locked(func() { c.stragglers-- })
	}()
}
