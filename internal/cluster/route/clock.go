package route

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// clockPoll keeps an idle node's estimate well within the margin that ids allow.
const clockPoll = 500 * time.Millisecond

// maxGuess bounds how far an estimate runs ahead of what was heard. Past it, the
// coordinator has stood still or the local clock has jumped, and other nodes
// would refuse an id made from the estimate.
const maxGuess = 10 * time.Minute

// Clock is a node's view of cluster time, taken from the coordinator's answers.
type Clock struct {
	set    chan struct{} // closed at the first answer
	random func() uint64

	mu    sync.Mutex
	seen  time.Duration
	heard time.Time
}

// NewClock returns a clock that is not set yet. Its ids draw on random.
func NewClock(random func() uint64) *Clock { return &Clock{set: make(chan struct{}), random: random} }

// NewID makes an id that expires after about the given time.
func (c *Clock) NewID(life time.Duration) fsm.ID {
	return fsm.ID{Expires: c.Estimate() + life, High: c.random(), Low: uint32(c.random())}
}

func (c *Clock) observe(now time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.heard.IsZero() {
		close(c.set)
	}
	if now > c.seen || c.heard.IsZero() {
		c.seen, c.heard = now, time.Now()
	}
}

// Seen is a time that the coordinator has reached. Only this is carried to shards.
func (c *Clock) Seen() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.seen
}

// Estimate guesses the present, for ages and expiries. A wrong guess makes an
// id live longer or shorter than meant, and nothing worse.
func (c *Clock) Estimate() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.heard.IsZero() {
		return 0
	}
	return c.seen + min(max(0, faults.Since(c.heard)), maxGuess)
}

// Fresh reports whether cluster time has lately been seen to advance, which
// takes a coordinator that has a majority and that this node reaches.
func (c *Clock) Fresh() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.heard) < 3*clockPoll
}

// Wait returns once the clock has been set.
func (c *Clock) Wait(ctx context.Context) error {
	select {
	case <-c.set:
		return nil
	case <-ctx.Done():
		return errors.New("this node has not reached the coordinator since it started; the coordinator may have no majority")
	}
}

// KeepTime asks the coordinator for the time until the context ends.
func (r *Router) KeepTime(ctx context.Context) {
	for ctx.Err() == nil {
		try, cancel := context.WithTimeout(ctx, 2*clockPoll)
		_, err := r.Call(try, &wire.Call{Group: Coordinator, Kind: &wire.Call_Clock{Clock: &wire.Call_Empty{}}})
		cancel()
		if err == nil {
			pace.Pause(ctx, clockPoll)
		}
	}
}
