package dispatch

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

// ProposeRetry is the pause after an entry has failed, as while the leadership is being transferred.
const ProposeRetry = 50 * time.Millisecond

// Tries is those that a leader makes in one term.
type Tries struct {
	// Context ends with the term.
	Context context.Context
	Lanes   *Lanes

	mu      sync.Mutex
	over    bool
	running sync.WaitGroup
}

// Go makes a try in a lane, unless the term ends while it waits there.
func (t *Tries) Go(lane string, try func()) {
	t.Lanes.add(lane, func() {
		if t.begin() {
			defer t.running.Done()
			try()
		}
	})
}

func (t *Tries) begin() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.over || t.Context.Err() != nil {
		return false
	}
	t.running.Add(1)
	return true
}

// Wait returns once a term that has ended has no try under way. It does not wait for those in the lanes, which may be behind another group's backlog.
func (t *Tries) Wait() {
	t.mu.Lock()
	t.over = true
	t.mu.Unlock()
	t.running.Wait()
}

// Address makes a report one on the try that is due. It reports whether this failure makes the record stuck.
func Address(report *wire.SagaReport, due *wire.Saga) (stuck bool) {
	p := due.GetProgress()
	if report.Turn = p.GetTurn(); report.GetOutcome() == wire.SagaReport_DONE {
		return false
	}
	report.Jitter = rand.Uint32()
	return report.GetOutcome() != wire.SagaReport_WORKING && p.GetFailures()+1 == sagas.RetryOf(due.GetStart(), p).GetStuckAfter()
}
