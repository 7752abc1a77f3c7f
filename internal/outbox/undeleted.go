package outbox

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/decree/decree/internal/outbox/source"
	"github.com/decree/decree/internal/wire"
)

// maxDeleteBackoff is how soon an aggregate goes on once its row is unlocked.
const maxDeleteBackoff = 2 * time.Second

var errTooManyUndeleted = fmt.Errorf("%d delivered rows cannot be deleted, which is the most that can be remembered; others are sent again", maxFailing)

// noteUndeleted records which of the events that were to be removed are left. Those are not sent again, but
// hold their aggregates back. It returns the aggregates that the turn did not skip yet.
func (b *board) noteUndeleted(tried []*wire.Pending, left source.Undeleted, now time.Time) (held []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, pending := range tried {
		why, stays := left[pending]
		if !stays {
			delete(b.undeleted, pending)
			continue
		}
		if aggregate := pending.GetEvent().GetAggregateid(); !b.skipped[aggregate] {
			b.skipped[aggregate], held = true, append(held, aggregate)
		}
		f := b.undeleted[pending]
		if f == nil && len(b.undeleted) >= maxFailing {
			b.failed = true
			continue
		}
		if f == nil {
			f = &failure{Pending: withoutPayload(pending), since: now, due: now}
			b.undeleted[f.Pending] = f
		}
		if why != nil {
			f.backOff(line("delivered, but "+why.Error()), maxDeleteBackoff, now)
		}
	}
	return held
}

// dueUndeleted returns the rows to try again, those that have waited longest first.
func (b *board) dueUndeleted(now time.Time) (due []*wire.Pending) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for pending, f := range b.undeleted {
		if !now.Before(f.due) {
			due = append(due, pending)
		}
	}
	slices.SortFunc(due, func(x, y *wire.Pending) int { return b.undeleted[x].due.Compare(b.undeleted[y].due) })
	return due
}

// firstUndeleted returns the row that holds each aggregate back.
func (b *board) firstUndeleted() []failure {
	firsts := map[string]failure{}
	for _, f := range b.undeleted {
		aggregate := f.GetEvent().GetAggregateid()
		if other, has := firsts[aggregate]; f.tries > 0 && (!has || f.GetSequence() < other.GetSequence()) {
			firsts[aggregate] = *f
		}
	}
	return slices.Collect(maps.Values(firsts))
}
