package sim

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/history"
)

// sagaCalls numbers the steps that follow a saga's step on the shards.
var sagaCalls = []int64{1, 2, 3}

// tally names sagas or transactions, and has the keys in which each counts itself.
type tally struct {
	// prefix has a tag, so that all steps on the shards share a lane.
	prefix string
	mu     sync.Mutex
	names  []string
}

func (t *tally) next(kind string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.names = append(t.names, fmt.Sprint(kind, "-", len(t.names)))
	return t.names[len(t.names)-1]
}

func (t *tally) key(name, what string) string { return t.prefix + name + "/" + what }

// lookAtAll records, for every name, its counts on the shards and what look finds.
func (t *tally) lookAtAll(c *client, look func(name string) []history.Step) {
	answer := c.read(false, scan(t.prefix))
	for _, name := range t.names {
		c.do(name, func(op *history.Op) *api.Answer {
			op.Steps = look(name)
			for _, what := range []string{checker.KeyDone, checker.KeyUndone} {
				op.Steps = append(op.Steps, history.Step{Do: history.Read, Key: what, Value: numberAt(answer.GetReads(), t.key(name, what))})
			}
			return answer
		})
	}
}

func (c *client) ledger(name string) history.Step {
	step := history.Step{Do: history.ReadList, Key: name}
	c.cluster.locked(func() { step.List = slices.Clone(c.cluster.services.ledgers[name]) })
	return step
}

// sagaRuns starts sagas, and now and then starts one again or cancels it.
func sagaRuns(prefix string) workload {
	t := &tally{prefix: "{" + prefix + "counts}"}
	step := func(c *client) {
		name := t.next("saga")
		request := &api.StartSagaRequest{Name: name, Definition: t.definition(name, c.luck), Wait: c.oneIn(3), TimeoutMs: c.timeoutMs()}
		for again := true; again; again = c.oneIn(5) {
			c.do(name, func(*history.Op) *api.Answer {
				saga, _ := send(c, (*service.Service).StartSaga, request) // an error is as good as "unknown"
				return map[string]*api.Answer{api.SagaCompleted: {Outcome: api.Outcome_committed},
					api.SagaCompensated: {Outcome: api.Outcome_aborted, Cause: api.Cause_check_failed}}[saga.GetState()]
			})
		}
		if c.oneIn(5) {
			time.Sleep(c.between(1, 50*time.Millisecond))
			_, _ = send(c, (*service.Service).SteerSaga, &api.SteerSagaRequest{Name: name, Action: api.SteerSagaRequest_cancel}) // either end will do
		}
	}
	return workload{name: "sagas", step: step, close: func(c *client) { t.lookAtAll(c, c.lookAtSaga) },
		check: func(ops []history.Op) []checker.Anomaly { return checker.Sagas(ops, sagaCalls) }}
}

func (t *tally) definition(name string, l luck) string {
	count := func(what string) string {
		return fmt.Sprintf(`[{"add": {"key": %q, "delta": 1}}, {"add": {"key": "sagas", "delta": 1}}]`, t.key(name, what))
	}
	steps := []string{fmt.Sprintf(`{"name": "count", "txn": %s, "compensate": %s}`, count(checker.KeyDone), count(checker.KeyUndone))}
	for _, number := range sagaCalls {
		steps = append(steps, fmt.Sprintf(`{"name": "call-%d", "action": %q, "compensate": %q}`,
			number, serviceURL(api.OpAction, name, number), serviceURL(api.OpCompensate, name, number)))
	}
	return fmt.Sprintf(`{%s"retry": {%s"backoff": "10ms", "max_backoff": "200ms", "call_timeout": "700ms"}, "steps": [%s]}`,
		pick(l, "", "", "", `"timeout": "1ms", `), pick(l, "", "", "", `"tries": 1, `), strings.Join(steps, ", "))
}

func (c *client) lookAtSaga(name string) []history.Step {
	saga, err := ask(c, (*service.Service).GetSaga, &api.GetSagaRequest{Name: name})
	state := map[string]int64{api.SagaCompleted: checker.Completed, api.SagaCompensated: checker.Compensated}[saga.GetState()]
	c.cluster.locked(func() {
		switch {
		case state == checker.Compensated:
			c.cluster.counts[SagaCompensated]++
			c.cluster.services.checkCompensated(name)
		case state == checker.Completed:
			c.cluster.counts[SagaCompleted]++
		case grpcstatus.Code(err) != codes.NotFound:
			c.cluster.fail("sagas end: with no fault, %s shows as {%v}: %v", name, saga, err)
		}
	})
	return []history.Step{{Do: history.Read, Key: checker.KeyState, Value: state}, c.ledger(name)}
}

// trips holds two reservations and a write on the shards in one transaction.
func trips(prefix string) workload {
	t, reservations := &tally{prefix: "{" + prefix + "counts}"}, []string{"-seat", "-room"}
	step := func(c *client) {
		name := t.next("trip")
		c.do(name, func(*history.Op) *api.Answer {
			id, answer := c.begin("")
			if answer != nil {
				return answer
			}
			commit := &api.CommitRequest{Transaction: id}
			for _, each := range reservations {
				url := func(op api.CallOp) string { return serviceURL(op, name+each, checker.Tried) }
				tried, _ := ask(c, (*service.Service).Try, &api.TryRequest{Transaction: id, Nonce: each, TimeoutMs: c.timeoutMs(),
					Try: url(api.OpTry), Confirm: url(api.OpConfirm), Cancel: url(api.OpCancel)}) // an error leaves no receipt
				if commit.Receipts = append(commit.Receipts, tried.GetReceipt()); tried.GetReceipt() == "" {
					return c.abandon(id)
				}
			}
			prepared := c.prepare(id, "count", share{add(t.key(name, checker.KeyDone), 1)})
			if commit.Receipts = append(commit.Receipts, prepared.GetReceipt()); prepared.GetReceipt() == "" || c.oneIn(12) {
				return c.abandon(id)
			}
			if c.oneIn(8) { // so that recovery has to confirm
				c.cluster.locked(func() { c.cluster.lay(ambush{isClosing, true, func(k *link) { c.cluster.kill(k.from.node) }}) })
			}
			return c.close(commit)
		})
	}
	return workload{name: "TCC", step: step, check: checker.Reservations, close: func(c *client) {
		t.lookAtAll(c, func(name string) []history.Step {
			return []history.Step{c.ledger(name + reservations[0]), c.ledger(name + reservations[1])}
		})
	}}
}
