package workflow

// feedLength is far more changes than an entry of the log makes, as a rule.
const feedLength = 4096

// feed is the names of the runs that have changed lately, for a leader to wake those who wait for them.
// It is no part of the replicated state.
type feed struct {
	ring  []touch
	count uint64
	// These count the runs that were queued, the turns that became unsent, and the changes to schedules.
	queued, turns, schedules uint64
}

type touch struct {
	name string
	over bool
}

func (f *feed) add(name string, over bool) {
	if f.ring == nil {
		f.ring = make([]touch, feedLength)
	}
	f.ring[f.count%feedLength] = touch{name, over}
	f.count++
}

// Touched shows each run that has changed since a mark, and whether it had then ended or was gone. It returns the next mark. If that is too long ago, it shows none, and says so.
func (s *State) Touched(mark uint64, show func(name string, over bool)) (next uint64, complete bool) {
	f := &s.touched
	if mark > f.count || f.count-mark > feedLength {
		return f.count, false
	}
	for ; mark < f.count; mark++ {
		each := f.ring[mark%feedLength]
		show(each.name, each.over)
	}
	return f.count, true
}

// Queued changes whenever a run joins a queue.
func (s *State) Queued() uint64 { return s.touched.queued }

// Posted changes whenever there is a new turn to send.
func (s *State) Posted() uint64 { return s.touched.turns }

// Rescheduled changes whenever a schedule does.
func (s *State) Rescheduled() uint64 { return s.touched.schedules }
