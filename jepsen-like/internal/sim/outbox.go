package sim

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/history"
)

// emissions appends numbers to lists, and emits each as an event. Now and then it replaces the relay.
func emissions(prefix string) workload {
	// Two aggregates share a shard, and so a pump, which gives up one's send when the other's finds the sink down.
	prefix = "events-" + strings.TrimSuffix(prefix, "/")
	keys := []string{prefix + "{a}0", prefix + "{a}1", prefix + "{b}0"}
	var last atomic.Int64
	emit := func(c *client, op *history.Op) *api.Answer {
		var gets, ops share
		for _, key := range pick(c.luck, keys[:1], keys[:2], keys[:2], keys[:2], keys[1:]) {
			gets = append(gets, get(key))
		}
		seen := c.read(false, gets...)
		if seen.GetOutcome() != api.Outcome_committed {
			return notSent(seen.GetReason())
		}
		for _, read := range seen.GetReads() {
			key := read.GetKey()
			list := numbersAt(seen.GetReads(), key)
			for range 1 + c.IntN(2) {
				number := last.Add(1)
				list, op.Steps = append(list, number), append(op.Steps, history.Step{Do: history.Append, Key: key, Value: number})
				ops = append(ops, &api.Operation{Kind: &api.Operation_Emit{Emit: &api.Event{
					Id: strconv.FormatInt(number, 10), Aggregatetype: "list", Aggregateid: key, Type: "appended"}}})
			}
			ops = append(ops, unchanged(read), put(key, list...))
		}
		return c.submit(op, true, ops)
	}
	return workload{name: "outbox", check: checker.Outbox, tend: (*client).keepRelay,
		step: func(c *client) {
			if c.oneIn(8) {
				c.removeRelay()
			}
			if c.do("", func(op *history.Op) *api.Answer { return emit(c, op) }); c.oneIn(2) {
				c.keepRelay()
			}
		},
		close: func(c *client) {
			c.do("", func(op *history.Op) *api.Answer {
				answer := c.readAll(op, prefix, keys, history.ReadList)
				c.cluster.locked(func() {
					for _, key := range keys {
						op.Steps = append(op.Steps, history.Step{Do: history.Scan, Key: key, List: slices.Clone(c.cluster.sink.arrivals[key])})
					}
				})
				return answer
			})
		}}
}

// keepRelay adds a relay with a sink of its own, if there is none.
func (c *client) keepRelay() {
	var name string
	c.cluster.locked(func() {
		if s := c.cluster.sink; len(s.present) == 0 {
			name = fmt.Sprint(relayPrefix, len(s.removed))
		}
	})
	if name != "" {
		// If it fails in calm, the backlog shows it.
		_, _ = ask(c, (*service.Service).AddRelay, &api.AddRelayRequest{Name: name, Sink: "http://" + name + domain, Force: c.calm || c.oneIn(2)})
	}
}

// removeRelay often does so behind the back of a deposed leader, whose relay runs on.
func (c *client) removeRelay() {
	var name string
	c.cluster.locked(func() {
		if name = append(c.cluster.audit.coordinator.Relays(), nil)[0].GetName(); name != "" && !c.oneIn(3) {
			c.cluster.groups[0].depose(c.luck)
		}
	})
	if name != "" {
		_, _ = send(c, (*service.Service).RemoveRelay, &api.RemoveRelayRequest{Name: name}) // the sink goes by the log
	}
}

// oneAddAtATime turns away a call that would wait for the runner's mutex, since simulated time stands still meanwhile.
type oneAddAtATime struct {
	route.Handler
	busy atomic.Bool
}

func (h *oneAddAtATime) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	if call.GetOutbox().GetAdd() != nil {
		if h.busy.Swap(true) {
			return nil, replica.ErrBusy
		}
		defer h.busy.Store(false)
	}
	return h.Handler.Serve(ctx, call)
}
