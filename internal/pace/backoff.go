package pace

import (
	"math/rand/v2"
	"time"
)

// Backoff is a pause that doubles with each failure, from First up to Max.
type Backoff struct {
	First, Max time.Duration
	// Jitter is the share of a pause, from 0 to 1, that chance may take off.
	Jitter float64
}

// Delay is the pause before a retry. The first is number 0.
func (b Backoff) Delay(retry int) time.Duration {
	delay := b.Max
	if b.First <= b.Max>>retry {
		delay = b.First << retry
	}
	// Seeded by the clock, so that a run in simulated time replays.
	chance := rand.New(rand.NewPCG(uint64(time.Now().UnixNano()), uint64(retry))).Float64()
	return delay - time.Duration(b.Jitter*chance*float64(delay))
}
