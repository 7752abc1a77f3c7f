package source

import "time"

// lookahead decides when a read takes only the first event of each aggregate. That gets past
// long runs of aggregates that hang in one step, where plain reads would take a step for each.
type lookahead struct {
	// runs has the events of each aggregate in the last batch, if that was full.
	runs   map[string]int
	events int
	// rested keeps such reads, which scan far, to a fifth of the time.
	rested time.Time
}

func (l *lookahead) read(skip []string, read func(heads bool) (Batch, error)) (Batch, error) {
	stuck, began := 0, time.Now()
	for _, aggregate := range skip {
		stuck += l.runs[aggregate]
	}
	heads := 2*stuck > l.events && 2*len(l.runs) <= l.events && !began.Before(l.rested)
	batch, err := read(heads)
	l.runs, l.events = map[string]int{}, len(batch.Events)
	if heads {
		batch.More, l.rested = true, time.Now().Add(4*time.Since(began))
	} else if batch.More {
		for _, pending := range batch.Events {
			l.runs[pending.GetEvent().GetAggregateid()]++
		}
	}
	return batch, err
}
