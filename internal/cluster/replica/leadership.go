package replica

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/decree/decree/internal/pace"
)

// WhileLeading calls work once in each term that the replica leads, until the
// context ends. The context of work ends with the term, and calls never overlap.
//
// A leader learns late that it is deposed. So this chooses who does a leader's
// chores, and is no lock: work must be safe beside that of a later leader.
func WhileLeading(ctx context.Context, log Log, work func(context.Context)) {
	for ctx.Err() == nil {
		leading, changed := log.Leadership().watch()
		term, end := context.WithCancel(ctx)
		go func() {
			defer end()
			select {
			case <-changed:
			case <-term.Done():
			}
		}()
		if leading {
			work(term)
		}
		<-term.Done()
	}
}

// Leadership is how a Log tells WhileLeading of its terms. The zero value does not lead.
type Leadership struct {
	mu      sync.Mutex
	leading bool
	changed chan struct{} // nil until someone watches
}

// Set ends the present term as leader, if any, and begins another if leading.
func (l *Leadership) Set(leading bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed != nil && (leading || l.leading) {
		close(l.changed)
		l.changed = nil
	}
	l.leading = leading
}

func (l *Leadership) watch() (leading bool, changed <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return l.leading, l.changed
}

// transferRest is how many election time-outs pass before a leadership transfer that failed is tried again.
const transferRest = 25

// transferToPreferred keeps the leadership on the node that Config.PreferredLeader names, once that has held for a while.
func (g *Group) transferToPreferred() {
	interval := g.config.ElectionTimeout / 2
	for last := ""; pace.Beat(g.life, interval); {
		node := g.config.PreferredLeader()
		steady := node == last
		if last = node; !steady || node == g.self.Node || !g.Leading() {
			continue
		}
		others := g.otherVoters()
		if at := slices.IndexFunc(others, func(m Member) bool { return m.Node == node }); at >= 0 && !g.transferLeadership(others[at]) {
			pace.Pause(g.life, transferRest*g.config.ElectionTimeout)
		}
	}
}

// StepDown passes the leadership on, if this replica has it, and declines it from now on.
// It returns when that is done, when no other voter answers, or when the context ends.
func (g *Group) StepDown(ctx context.Context) {
	g.steppedDown.Store(true)
	for answered := true; answered && g.Leading() && ctx.Err() == nil; {
		answered = g.transferToOneOf(ctx, g.otherVoters())
	}
}

// transferToOneOf tries to have one of the targets lead, and reports whether any answers.
func (g *Group) transferToOneOf(ctx context.Context, targets []Member) bool {
	answers := g.probe(ctx, targets)
	targets = slices.DeleteFunc(slices.Clone(targets), func(m Member) bool { _, up := answers[m]; return !up })
	if len(targets) == 0 {
		return false
	}
	target := targets[rand.N(len(targets))] // one that is shutting down too declines
	if g.config.PreferredLeader != nil {
		if at := slices.IndexFunc(targets, func(m Member) bool { return m.Node == g.config.PreferredLeader() }); at >= 0 && g.transferLeadership(targets[at]) && !g.Leading() {
			return true
		}
	}
	g.transferLeadership(target)
	return true
}
