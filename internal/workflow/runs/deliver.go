package runs

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/txnmgr"
)

const (
	// commitTimeout outlasts an election.
	commitTimeout = 3 * time.Second
	// MaxSending is for a node's Leader.
	MaxSending = 128
)

// commit runs a transaction of the leader's own.
func (l *Leader) commit(ctx context.Context, ops []*wire.RunOp) rm.Result {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	plan, id, age := l.Store.PlanRuns(ops...), l.Clock.NewID(commitTimeout+api.IDMargin), l.Clock.Estimate()
	if result, decided := plan.CommitAlone(ctx, id, age); decided {
		return result
	}
	return l.Manager.Commit(ctx, txnmgr.Request{Work: txnmgr.Work{Parts: plan.Parts}, ID: id, Age: age, Blind: true})
}

// deliver sends the shard's turns until the term ends.
func (t *term) deliver(ctx context.Context) {
	var sending sync.WaitGroup
	defer sending.Wait()
	// A turn that has been delivered stays listed until this shard has heard the outcome.
	taken, failed := map[uint64]bool{}, make(chan uint64)
	for from := uint64(0); ; {
		var serials []uint64
		var turns []*wire.Turn
		changed := t.view(func(s *workflow.State) { serials, turns, from = s.Unsent(from, t.Sending) })
		maps.DeleteFunc(taken, func(serial uint64, _ bool) bool { _, listed := slices.BinarySearch(serials, serial); return !listed })
		for i, serial := range serials {
			if !taken[serial] {
				taken[serial] = true
				sending.Go(func() { t.send(ctx, serial, turns[i], failed) })
			}
		}
		if len(serials) < t.Sending {
			changed = nil // no other waits for a place
		}
		select {
		case serial := <-failed:
			delete(taken, serial)
		case <-t.posted:
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (t *term) send(ctx context.Context, serial uint64, turn *wire.Turn, failed chan<- uint64) {
	if t.commit(ctx, workflow.Delivery(serial, turn)).Outcome != api.Outcome_committed && pace.Pause(ctx, lookAgain) {
		select {
		case failed <- serial:
		case <-ctx.Done():
		}
	}
}
