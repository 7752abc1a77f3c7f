package sim

import (
	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/jepsen-like/internal/history"
)

// view reads keys from one snapshot, a request for each, and then sometimes again.
func (c *client) view(prefix string, keys []string, action history.Action) {
	var at string
	var taken history.Snapshot
	for again := true; again; again = at != "" && c.oneIn(2) {
		c.do("", func(op *history.Op) *api.Answer {
			if op.Snapshot = &taken; at == "" {
				at = c.takeSnapshot(prefix)
				taken = history.Snapshot{Asked: op.Invoked, Given: c.cluster.now()}
			}
			answer := notSent("no snapshot")
			for i := 0; i < len(keys) && at != ""; i++ {
				if answer = c.readFrom(&api.ExecuteRequest{Operations: share{get(keys[i])}, At: &at}); answer.GetOutcome() != api.Outcome_committed {
					return answer
				}
				op.Steps = append(op.Steps, readStep(action, answer.GetReads(), keys[i]))
			}
			c.cluster.locked(func() { c.cluster.counts[SnapshotRead] += len(op.Steps) })
			return answer
		})
	}
}

// takeSnapshot returns nothing if it fails. A scan of a prefix takes one without the coordinator.
func (c *client) takeSnapshot(prefix string) (at string) {
	if c.oneIn(2) {
		return c.readFrom(&api.ExecuteRequest{Operations: share{scan(prefix)}, Snapshot: true}).GetAt()
	}
	snapshot, _ := ask(c, (*service.Service).TakeSnapshot, &api.TakeSnapshotRequest{TimeoutMs: c.timeoutMs()})
	return snapshot.GetAt()
}
