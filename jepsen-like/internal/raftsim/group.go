package raftsim

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/internal/cluster/replica"
)

// group is a Raft group, seen from outside.
type group struct {
	name   string
	ledger *ledger

	mu        sync.Mutex
	running   map[string]*instance // by node
	wanted    []replica.Member
	changing  bool             // no leader has yet found the wanted voters settled
	former    []replica.Member // the voters before that change
	preferred string
}

// instance is a running replica.
type instance struct {
	*replica.Group
	*process
	group   *group
	machine *machine
	stop    func() // ends its work as a leader, and waits
	work    atomic.Pointer[work]
}

// work is a call that WhileLeading has made.
type work struct {
	ctx     context.Context
	term    uint64
	overdue time.Time // since when the director has seen it go on without reason
}

func (c *cluster) openReplica(n *node, g *group) {
	p := n.running
	r := &instance{process: p, group: g, machine: &machine{process: p, ledger: g.ledger}}
	var err error
	r.Group, err = replica.Open(replica.Config{Group: g.name, Since: n.holds[g.name], Machine: r.machine, Network: p.network,
		ElectionTimeout: electionTimeout, SnapshotEntries: c.snapshotEntries, PreferredLeader: g.preference, Logger: p.logger, Fail: p.fail})
	if !c.must(n.name+" cannot start", err) {
		return
	}
	ctx, cancel := context.WithCancel(p.life)
	var leading sync.WaitGroup
	leading.Go(func() {
		replica.WhileLeading(ctx, r.Group, func(ctx context.Context) {
			r.work.Store(&work{ctx: ctx, term: r.Stats().Term})
			c.reconfigure(ctx, r)
		})
	})
	r.stop = func() { cancel(); leading.Wait() }
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running[n.name] = r
}

func (g *group) closeReplica(node string) error {
	g.mu.Lock()
	r := g.running[node]
	delete(g.running, node)
	g.mu.Unlock()
	if r == nil {
		return nil
	}
	defer r.stop()
	return r.Close()
}

func (g *group) on(node string) *instance {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.running[node]
}

func (g *group) instances() (all []*instance) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, node := range slices.Sorted(maps.Keys(g.running)) {
		all = append(all, g.running[node])
	}
	return all
}

// leaders are the replicas that believe they lead.
func (g *group) leaders() []*instance {
	return slices.DeleteFunc(g.instances(), func(r *instance) bool { return !r.Leading() })
}

// leader is the latest of them, or nil.
func (g *group) leader() (latest *instance) {
	for _, r := range g.leaders() {
		if latest == nil || r.Stats().Term > latest.Stats().Term {
			latest = r
		}
	}
	return latest
}

func (g *group) preference() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.preferred
}

func (g *group) prefer(node string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.preferred = node
}
