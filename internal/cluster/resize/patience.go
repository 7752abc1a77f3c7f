package resize

import "time"

// firstDrain and longestDrain bound how long slots stay frozen while transactions are prepared in them.
// The longest outlasts a dead owner's lease and its recovery, and is half of a request's default time-out.
const firstDrain, longestDrain = 250 * time.Millisecond, 5 * time.Second

// patience is how long the next freeze may last. One slow transaction should cost no long pause,
// but if slow ones always overlap, as those of dead owners do, only a freeze that outlasts them gets through.
type patience struct {
	limit  time.Duration
	needed time.Duration // by the last freeze
}

// after takes how long a freeze that failed would have had to last, or 0 if that is not known.
func (p patience) after(needed time.Duration) patience {
	return patience{min(longestDrain, max(p.limit, min(p.needed, needed))*5/4), needed}
}
