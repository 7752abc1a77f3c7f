package replica

import (
	"sync"
)

// A large snapshot takes longer to send than the log takes to be cut. Its follower would
// then need another, and so on for ever. So the log is kept for it, for as long as it gains on the leader.

// laggards is the followers that are being sent a snapshot, or have just been.
type laggards struct {
	mu   sync.Mutex
	each map[Member]*laggard
}

type laggard struct {
	index   uint64 // of its snapshot
	sending bool
	behind  uint64 // entries, at the last cut since that has arrived
}

// keepLogFor is called before a snapshot is sent, and done afterwards.
func (g *Group) keepLogFor(follower Member, index uint64) (done func(arrived bool)) {
	l := &g.laggards
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.each == nil {
		l.each = map[Member]*laggard{}
	}
	l.each[follower] = &laggard{index: index, sending: true}
	return func(arrived bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if each := l.each[follower]; each != nil && arrived {
			each.sending = false
		} else {
			delete(l.each, follower)
		}
	}
}

// mayCutThrough is the last entry that no laggard needs, of a log that ends with another.
func (g *Group) mayCutThrough(last uint64) (through uint64) {
	l := &g.laggards
	l.mu.Lock()
	defer l.mu.Unlock()
	through = last
	for follower, each := range l.each {
		has := min(last, max(each.index, g.seen(follower).GetIndex()))
		if !each.sending && each.behind != 0 && last-has >= each.behind {
			delete(l.each, follower)
			continue
		}
		if !each.sending {
			each.behind = max(1, last-has)
		}
		through = min(through, has-min(has, minTrailingEntries))
	}
	return through
}
