package workflow

// feedLength is far more changes than an entry of the log makes, as a rule.
const feedLength = 4096

// feed is the names of the runs that have changed lately, for a leader to wake those who wait for them.
// It is no part of the replicated state.
type feed struct {
	names []string // a ring
	count uint64
	// These count the runs that were queued, the turns that became unsent, and the changes to schedules.
	queued, turns, schedules uint64
}

func (f *feed) add(name string) {
	if f.names == nil {
		f.names = make([]string, feedLength)
	}
	f.names[f.count%feedLength] = name
	f.count++
}

// Touched shows each run that has changed since a mark, and returns the next mark. If that is too long ago, it shows none, and says so.
func (s *State) Touched(mark uint64, show func(name string)) (next uint64, complete bool) {
	f := &s.touched
	if mark > f.count || f.count-mark > feedLength {
		return f.count, false
	}
	for ; mark < f.count; mark++ {
		show(f.names[mark%feedLength])
	}
	return f.count, true
}

// Queued changes whenever a run joins a queue.
func (s *State) Queued() uint64 { return s.touched.queued }

// Posted changes whenever there is a new turn to send.
func (s *State) Posted() uint64 { return s.touched.turns }

// Rescheduled changes whenever a schedule does.
func (s *State) Rescheduled() uint64 { return s.touched.schedules }
