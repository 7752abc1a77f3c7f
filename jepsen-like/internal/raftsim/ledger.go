package raftsim

import (
	"slices"
	"sync"
)

// ledger is what has happened in a group, as no node can know it. An entry
// is committed once any replica applies it, and all later events must agree.
type ledger struct {
	group string
	told  *story

	mu      sync.Mutex
	entries []entry
	places  map[int64]int     // each write's entry
	leaders map[uint64]string // by term
}

type entry struct {
	state        state // behind it
	writes       []int64
	first        string // the node that applied it first
	acknowledged bool
}

func (l *ledger) length() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.entries)
}

func (l *ledger) applied(node string, s state, writes []int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.entries > len(l.entries) {
		for _, write := range writes {
			if place, twice := l.places[write]; twice && write != 0 {
				l.told.report("%s: %s applies write %d in entry %d, but it was proposed once and is in entry %d", l.group, node, write, s.entries, place)
			}
			l.places[write] = s.entries
		}
		l.entries = append(l.entries, entry{state: s, writes: writes, first: node})
		return
	}
	switch known := l.entries[s.entries-1]; {
	case known.state == s:
	case known.acknowledged:
		l.told.report("%s: an acknowledged write is lost: entry %d had the writes %v on %s, and has %v on %s", l.group, s.entries, known.writes, known.first, writes, node)
	default:
		l.told.report("%s: the replicas disagree: entry %d has the writes %v on %s, and %v on %s", l.group, s.entries, known.writes, known.first, writes, node)
	}
}

func (l *ledger) holds(s state) bool {
	return s == state{} || s.entries > 0 && s.entries <= len(l.entries) && l.entries[s.entries-1].state == s
}

func (l *ledger) restored(node string, from, to state) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.told.count(restored); !l.holds(to) {
		l.told.report("%s: %s restores a snapshot of %d entries, a state that the group never had", l.group, node, to.entries)
	} else if to.entries < from.entries {
		l.told.report("%s: a snapshot takes %s back from %d entries to %d", l.group, node, from.entries, to.entries)
	}
}

func (l *ledger) acknowledged(node string, write int64, place int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if place < 1 || place > len(l.entries) || !slices.Contains(l.entries[place-1].writes, write) {
		l.told.report("%s: %s acknowledges write %d in entry %d, which does not have it", l.group, node, write, place)
		return
	}
	l.entries[place-1].acknowledged = true
}

// current checks a state that is said to have all of the entries that were committed before some call.
func (l *ledger) current(what, node string, s state, committed int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.holds(s) {
		l.told.report("%s: %s on %s has %d entries, in a state that the group never had", l.group, what, node, s.entries)
	} else if s.entries < committed {
		l.told.report("%s: %s on %s is stale: it has %d entries, and %s had applied entry %d before the call",
			l.group, what, node, s.entries, l.entries[committed-1].first, committed)
	}
}

func (l *ledger) leads(node string, term uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other, known := l.leaders[term]; !known {
		l.leaders[term] = node
		l.told.count(elected)
	} else if other != node {
		l.told.report("%s: both %s and %s lead in term %d", l.group, other, node, term)
	}
}
