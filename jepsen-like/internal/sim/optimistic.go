package sim

import (
	"slices"
	"sync/atomic"

	"github.com/decree/decree/api"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/history"
)

// These workloads work as the SDK's Transact does: they read without locks, and
// have the versions checked at the commit.

// transact reads keys one request at a time, and commits what change makes of them.
func (c *client) transact(keys []string, change func(op *history.Op, reads []*api.Read) (writes map[string]*api.Operation)) {
	c.do("", func(op *history.Op) *api.Answer {
		var reads []*api.Read
		var at *string
		snapshot := c.oneIn(2)
		for i, key := range keys {
			answer := c.readFrom(&api.ExecuteRequest{Operations: share{get(key)}, Snapshot: snapshot && i == 0, At: at})
			if answer.GetOutcome() != api.Outcome_committed {
				return notSent(answer.GetReason())
			}
			if reads = append(reads, answer.GetReads()...); answer.GetAt() != "" {
				at = &answer.At
			}
		}
		writes := change(op, reads)
		shares := make([]share, len(reads))
		for i, read := range reads {
			if shares[i] = (share{unchanged(read)}); writes[read.GetKey()] != nil {
				shares[i] = append(shares[i], writes[read.GetKey()])
			}
		}
		return c.submit(op, true, shares...)
	})
}

// lists reads lists and appends to them, for the search for cycles.
func lists(prefix string) workload {
	keys := numberedKeys(prefix, 4)
	var last atomic.Int64
	return workload{name: "append", close: reader(prefix, keys, history.ReadList),
		check: func(ops []history.Op) []checker.Anomaly {
			return append(checker.Append(ops), checker.Snapshots(ops, 0)...)
		},
		step: func(c *client) {
			var chosen []string
			for _, i := range c.Perm(len(keys))[:1+c.IntN(3)] {
				chosen = append(chosen, keys[i])
			}
			if c.oneIn(3) {
				reader(prefix, chosen, history.ReadList)(c)
				return
			}
			if c.oneIn(4) {
				c.view(prefix, keys, history.ReadList)
				return
			}
			c.transact(chosen, func(op *history.Op, reads []*api.Read) map[string]*api.Operation {
				writes := map[string]*api.Operation{}
				for _, key := range chosen {
					list := numbersAt(reads, key)
					op.Steps = append(op.Steps, history.Step{Do: history.ReadList, Key: key, List: list})
					if !c.oneIn(3) {
						value := last.Add(1)
						op.Steps = append(op.Steps, history.Step{Do: history.Append, Key: key, Value: value})
						writes[key] = put(key, append(slices.Clone(list), value)...)
					}
				}
				return writes
			})
		}}
}

// rota invites write skew: one of two goes off call if the other is on.
func rota(prefix string) workload {
	keys := numberedKeys(prefix, 2)
	return workload{name: "write skew", check: checker.WriteSkew, close: reader(prefix, keys, history.Read),
		opening: share{put(keys[0], 1), put(keys[1], 1)},
		step: func(c *client) {
			c.transact(keys, func(op *history.Op, reads []*api.Read) map[string]*api.Operation {
				var onCall int64
				for _, key := range keys {
					onCall += numberAt(reads, key)
					op.Steps = append(op.Steps, history.Step{Do: history.Read, Key: key, Value: numberAt(reads, key)})
				}
				key := pick(c.luck, keys...)
				if onCall > 1 {
					op.Steps = append(op.Steps, history.Step{Do: history.Delete, Key: key})
					return map[string]*api.Operation{key: remove(key)}
				}
				op.Steps = append(op.Steps, history.Step{Do: history.Write, Key: key, Value: 1})
				return map[string]*api.Operation{key: put(key, 1)}
			})
		}}
}

// bookings invites phantoms: a key goes in under a prefix only while there is room.
func bookings(prefix string) workload {
	const room = 1
	keys := numberedKeys(prefix, 8)
	step := func(c *client) {
		c.do("", func(op *history.Op) *api.Answer {
			seen := c.read(false, scan(prefix))
			if seen.GetOutcome() != api.Outcome_committed {
				op.Steps = []history.Step{{Do: history.Scan, Key: prefix}}
				return notSent(seen.GetReason())
			}
			reads := seen.GetReads()
			found := history.Step{Do: history.Scan, Key: prefix}
			for _, read := range reads {
				found.List = append(found.List, numberAt(reads, read.GetKey()))
			}
			write := history.Step{Do: history.Write, Key: pick(c.luck, keys...), Value: int64(c.number)}
			change := put(write.Key, write.Value)
			if len(reads) >= room {
				write = history.Step{Do: history.Delete, Key: reads[0].GetKey()}
				change = remove(write.Key)
			}
			op.Steps = []history.Step{found, write}
			return c.submit(op, true, share{
				check(&api.Check{Key: prefix, Test: &api.Check_ScanVersion{ScanVersion: seen.GetPages()[0].GetVersion()}}), change})
		})
	}
	return workload{name: "phantoms", step: step, close: step,
		check: func(ops []history.Op) []checker.Anomaly { return checker.Phantoms(ops, room) }}
}
