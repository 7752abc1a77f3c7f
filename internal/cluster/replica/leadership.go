package replica

import (
	"context"
	"sync"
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
