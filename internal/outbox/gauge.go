package outbox

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/decree/decree/internal/outbox/source"
)

const (
	// countShare keeps counting to a twentieth of one connection's time, however often the relays are listed.
	countShare = 20
	// countWait is how long a listing waits for a count before it shows the last one.
	countWait    = 500 * time.Millisecond
	countTimeout = time.Minute
	// countRest is the most between two counts, if somebody asks.
	countRest = 30 * time.Second
)

// gauge counts a source's backlog when somebody asks, unless it did so lately.
type gauge struct {
	life   context.Context // ends a count that outlasts those who asked for it
	source source.Source
	flight singleflight.Group
	next   time.Time // the earliest start of another count; only the flight uses it
	last   atomic.Pointer[reading]
}

// reading is the latest count that worked, and why a later one did not.
type reading struct {
	source.Backlog
	at  time.Time
	err error
}

func newGauge(life context.Context, from source.Source) *gauge {
	g := &gauge{life: life, source: from}
	g.last.Store(&reading{err: errors.New("the backlog is still being counted")})
	return g
}

// count rests in proportion to how long it kept the source busy.
func (g *gauge) count() {
	began := time.Now()
	if began.Before(g.next) {
		return
	}
	ctx, cancel := context.WithTimeout(g.life, countTimeout)
	defer cancel()
	backlog, err := g.source.Count(ctx)
	if err != nil {
		last := *g.last.Load()
		last.err = fmt.Errorf("counting the backlog: %w", err)
		g.last.Store(&last)
		return
	}
	g.last.Store(&reading{Backlog: backlog, at: began})
	g.next = began.Add(min(countShare*time.Since(began), countRest))
}

func (g *gauge) read(ctx context.Context) reading {
	select {
	case <-g.flight.DoChan("", func() (any, error) { g.count(); return nil, nil }):
	case <-time.After(countWait):
	case <-ctx.Done():
	}
	last := *g.last.Load()
	if last.Events > 0 {
		last.Oldest += time.Since(last.at)
	}
	return last
}
