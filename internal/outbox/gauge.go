package outbox

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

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
	asks chan chan struct{} // each is closed once last is as fresh as it will get
	last atomic.Pointer[reading]
}

// reading is the latest count that worked, and why a later one did not.
type reading struct {
	source.Backlog
	at  time.Time
	err error
}

func newGauge() *gauge {
	g := &gauge{asks: make(chan chan struct{})}
	g.last.Store(&reading{err: errors.New("the backlog is still being counted")})
	return g
}

func (g *gauge) run(ctx context.Context, from source.Source) {
	var next time.Time
	for {
		select {
		case answered := <-g.asks:
			if began := time.Now(); !began.Before(next) {
				next = began.Add(min(countShare*g.count(ctx, from), countRest))
			}
			close(answered)
		case <-ctx.Done():
			return
		}
	}
}

// count returns how long it kept the source busy.
func (g *gauge) count(ctx context.Context, from source.Source) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	began := time.Now()
	backlog, err := from.Count(ctx)
	if err != nil {
		last := *g.last.Load()
		last.err = fmt.Errorf("counting the backlog: %w", err)
		g.last.Store(&last)
		return 0
	}
	g.last.Store(&reading{Backlog: backlog, at: began})
	return time.Since(began)
}

func (g *gauge) read(ctx context.Context) reading {
	ctx, cancel := context.WithTimeout(ctx, countWait)
	defer cancel()
	answered := make(chan struct{})
	select {
	case g.asks <- answered:
	case <-ctx.Done():
	}
	select {
	case <-answered:
	case <-ctx.Done():
	}
	last := *g.last.Load()
	if last.Events > 0 {
		last.Oldest += time.Since(last.at)
	}
	return last
}
