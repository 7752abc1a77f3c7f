package resize

import (
	"testing"
	"time"
)

func TestPatienceJumpsOnlyForAStreamOfSlowTransactions(t *testing.T) {
	const slow = 3 * time.Second
	for name, c := range map[string]struct {
		needed      []time.Duration
		least, most time.Duration
	}{
		"one slow transaction":         {[]time.Duration{slow}, firstDrain, 2 * firstDrain},
		"two, with quick ones between": {[]time.Duration{slow, firstDrain, slow}, firstDrain, 2 * firstDrain},
		"one that outlasts any freeze": {[]time.Duration{0, 0, slow}, firstDrain, 2 * firstDrain},
		"a stream":                     {[]time.Duration{slow, slow}, slow, longestDrain},
		"a stream at the limit":        {[]time.Duration{longestDrain, longestDrain}, longestDrain, longestDrain},
		"a stream of unknown ones":     {make([]time.Duration, 14), longestDrain, longestDrain},
	} {
		p := patience{limit: firstDrain}
		for _, needed := range c.needed {
			p = p.after(needed)
		}
		if p.limit < c.least || p.limit > c.most {
			t.Errorf("%s: %v, want %v to %v", name, p.limit, c.least, c.most)
		}
	}
}
