package service

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

func (c *cluster) begin(name string) string {
	c.t.Helper()
	begun, err := c.other.Begin(c.t.Context(), &api.BeginRequest{Name: name})
	c.expect(told(begun.GetEnded(), err), "OK")
	return begun.GetTransaction()
}

func (c *cluster) attemptOf(id string) fsm.ID {
	open, err := parseOpen(id)
	c.must(err)
	return open.ID
}

func adding(id, nonce string, keys ...string) *api.PrepareRequest {
	request := &api.PrepareRequest{Transaction: id, Nonce: nonce, TimeoutMs: 1000}
	for _, key := range keys {
		request.Operations = append(request.Operations, add(key))
	}
	return request
}

func (c *cluster) prepare(request *api.PrepareRequest) string {
	response, err := c.node.Prepare(c.t.Context(), request)
	return told(response.GetEnded(), err)
}

func (c *cluster) receipt(request *api.PrepareRequest) string {
	c.t.Helper()
	response, err := c.other.Prepare(c.t.Context(), request)
	c.expect(told(response.GetEnded(), err), "OK")
	return response.GetReceipt()
}

func (c *cluster) commit(id string, receipts ...string) string {
	return told(c.node.Commit(c.t.Context(), &api.CommitRequest{Transaction: id, Receipts: receipts}))
}

func (c *cluster) abort(id string) string {
	return told(c.node.Abort(c.t.Context(), &api.AbortRequest{Subject: &api.AbortRequest_Transaction{Transaction: id}}))
}

func (c *cluster) outcomeOf(name, fingerprint string) string {
	return told(c.node.GetOutcome(c.t.Context(), &api.GetOutcomeRequest{Subject: &api.GetOutcomeRequest_Name{Name: name}, Fingerprint: []byte(fingerprint)}))
}

func TestEveryCallOnATransactionTellsHowItStands(t *testing.T) {
	calls := map[string]func(c *cluster, id, receipt string) string{
		"Prepare": func(c *cluster, id, _ string) string { return c.prepare(adding(id, "", "bob")) },
		"Commit":  func(c *cluster, id, receipt string) string { return c.commit(id, receipt) },
		"Abort":   func(c *cluster, id, _ string) string { return c.abort(id) },
		"Renew": func(c *cluster, id, _ string) string {
			response, err := c.node.Renew(c.t.Context(), &api.RenewRequest{Transaction: id})
			return told(response.GetEnded(), err)
		},
		"GetOutcome": func(c *cluster, id, _ string) string {
			return told(c.node.GetOutcome(c.t.Context(), &api.GetOutcomeRequest{Subject: &api.GetOutcomeRequest_Transaction{Transaction: id}}))
		},
	}
	for state, each := range map[string]struct {
		reach        func(c *cluster, id, receipt string)
		want, values string
	}{
		"committed": {func(c *cluster, id, receipt string) { c.commit(id, receipt) }, "committed", "alice=1 bob="},
		"aborted":   {func(c *cluster, id, _ string) { c.abort(id) }, "aborted cancelled", "alice= bob="},
		"timed out": {func(c *cluster, _, _ string) { c.pass(api.DefaultTransactionTimeout) }, "aborted timed_out", "alice= bob="},
		"superseded": {func(c *cluster, _, _ string) { c.send(c.request("named", add("carol"))) },
			"committed replayed", "alice= bob="},
		"forgotten": {func(c *cluster, id, receipt string) {
			c.commit(id, receipt)
			c.recoverFor(time.Second)
			c.pass(2 * time.Minute)
		}, "unknown no_record", "alice=1 bob="},
		"committed, with the coordinator cut off": {func(c *cluster, id, receipt string) {
			c.commit(id, receipt)
			c.cut(route.Coordinator)
		}, "unknown unavailable", "alice=1 bob="},
	} {
		for method, call := range calls {
			inCluster(t, state+"/"+method, fsm.Level2, func(c *cluster) {
				id, want := c.begin("named"), each.want
				receipt := c.receipt(adding(id, "", "alice"))
				if each.reach(c, id, receipt); want == "unknown unavailable" && (method == "Renew" || method == "GetOutcome") {
					want = "Unavailable"
				}
				c.expect(call(c, id, receipt), want)
				c.recoverFor(time.Second)
				c.expect(c.values("alice", "bob"), each.values)
			})
		}
	}
}

// No recovery runs in these, so they also show that the driver frees every branch.
func TestATransactionCommitsJustTheBranchesOfItsReceipts(t *testing.T) {
	for name, test := range map[string]func(c *cluster, id string){
		"one is left out": func(c *cluster, id string) {
			listed, left := c.receipt(adding(id, "", "alice")), c.receipt(adding(id, "", "{alice}2", "bob"))
			c.expect(c.commit(id, listed), "committed")
			c.expect(c.commit(id, listed, left), "FailedPrecondition")
			c.expect(c.values("alice", "{alice}2", "bob"), "alice=1 {alice}2= bob=")
		},
		"one nonce for the same work": func(c *cluster, id string) {
			c.expect(c.commit(id, c.receipt(adding(id, "n", "alice")), c.receipt(adding(id, "n", "alice"))), "committed")
			c.expect(c.values("alice"), "alice=1")
		},
		"one nonce for other work": func(c *cluster, id string) {
			c.expect(c.commit(id, c.receipt(adding(id, "n", "alice")), c.receipt(adding(id, "n", "{alice}2"))), "committed")
			c.expect(c.values("alice", "{alice}2"), "alice=1 {alice}2=1")
		},
		"the same work under other nonces, or none": func(c *cluster, id string) {
			var receipts []string
			for _, nonce := range []string{"m", "n", "", ""} {
				receipts = append(receipts, c.receipt(adding(id, nonce, "alice")))
			}
			c.expect(c.commit(id, receipts...), "committed")
			c.expect(c.values("alice"), "alice=4")
		},
		"none, or another transaction's": func(c *cluster, id string) {
			own := c.receipt(adding(id, "n", "alice"))
			c.expect(c.commit(id), "InvalidArgument")
			c.expect(c.commit(id, c.receipt(adding(c.begin(""), "n", "alice"))), "InvalidArgument")
			c.expect(c.commit(id, own), "committed")
		},
		"a slow database beside the shards": func(c *cluster, id string) {
			request := adding(id, "", "alice", "bob")
			request.Branches = c.branch(c.attemptOf(id))
			c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
				if call.GetGroup() == orders {
					time.Sleep(100 * time.Millisecond)
				}
				return serve()
			})
			c.expect(c.commit(id, c.receipt(request)), "committed")
			c.expect(fmt.Sprint(c.db.count()), "0 1") // its caller would read the old rows otherwise
			c.expect(c.values("alice", "bob"), "alice=1 bob=1")
		},
		"a later branch refuses": func(c *cluster, id string) {
			receipt := c.receipt(adding(id, "", "alice"))
			c.expect(c.prepare(&api.PrepareRequest{Transaction: id, Operations: []*api.Operation{exists("bob")}}), "aborted check_failed")
			c.expect(c.values("alice"), "alice=")
			c.expect(c.commit(id, receipt), "aborted check_failed")
		},
		"the caller of a Prepare leaves": func(c *cluster, id string) {
			ctx, leave := context.WithCancel(c.t.Context())
			defer leave()
			c.intercept(func(_ *wire.Call, serve delivery) (*wire.Result, error) { leave(); return serve() })
			response, err := c.node.Prepare(ctx, adding(id, "n", "alice"))
			c.expect(told(response.GetEnded(), err), "unknown unavailable")
			c.expect(c.commit(id, c.receipt(adding(id, "n", "alice"))), "committed")
		},
		"a second send cannot get the reads": func(c *cluster, id string) {
			request := &api.PrepareRequest{Transaction: id, Nonce: "n", Operations: []*api.Operation{add("alice"), get("alice")}, TimeoutMs: 100}
			receipt := c.receipt(request)
			c.cut(firstShard)
			c.expect(c.prepare(request), "unknown unavailable")
			c.heal()
			c.expect(c.commit(id, receipt), "committed")
			c.expect(c.values("alice"), "alice=1")
		},
	} {
		inCluster(t, name, fsm.Level2, func(c *cluster) { test(c, c.begin("")) })
	}
}

func TestOnlyALeaseThatIsRenewedKeepsATransactionOpen(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		begun, err := c.node.Begin(c.t.Context(), &api.BeginRequest{LeaseMs: 2000})
		c.must(err)
		for _, step := range []struct {
			after time.Duration
			want  string
		}{{time.Second, "OK"}, {time.Second, "OK"}, {time.Second, "OK"}, {2 * time.Second, "aborted abandoned"}} {
			c.pass(step.after)
			response, err := c.node.Renew(c.t.Context(), &api.RenewRequest{Transaction: begun.GetTransaction()})
			c.expect(told(response.GetEnded(), err), step.want)
		}
	})
}

func TestOnlyItsWorkOrItsOwnerConsumesTheNameOfATransaction(t *testing.T) {
	abortWith := func(cause api.Cause) func(*cluster, string) {
		return func(c *cluster, id string) {
			_, err := c.node.Abort(c.t.Context(), &api.AbortRequest{Subject: &api.AbortRequest_Transaction{Transaction: id}, Cause: cause})
			c.must(err)
		}
	}
	for name, each := range map[string]struct {
		end  func(c *cluster, id string)
		want string
	}{
		"it is open":       {func(*cluster, string) {}, "unknown no_record"},
		"it is cancelled":  {abortWith(api.Cause_cancelled), "unknown no_record"},
		"a wrong database": {abortWith(api.Cause_wrong_resource), "unknown no_record"},
		"it is refused":    {abortWith(api.Cause_refused), "aborted refused"},
		"another role": {func(c *cluster, id string) {
			c.db.prepare(fsm.BranchID{Attempt: c.attemptOf(id)}, "stranger")
			c.prepare(&api.PrepareRequest{Transaction: id, Branches: []*api.Branch{{Resource: orders, Identity: "east"}}})
		}, "unknown no_record"},
	} {
		for _, level := range []uint32{fsm.Level1, fsm.Level2} {
			inCluster(t, fmt.Sprint(name, "/level ", level), level, func(c *cluster) {
				each.end(c, c.begin("named"))
				c.expect(c.outcomeOf("named", ""), each.want)
				begun, err := c.node.Begin(c.t.Context(), &api.BeginRequest{Name: "named"})
				c.expect(told(begun.GetEnded(), err), map[string]string{"unknown no_record": "OK", "aborted refused": "aborted refused replayed"}[each.want])
			})
		}
	}
}

func TestGivingUpANameIsFinalAndEndsOnlyWhatIsOpenUnderIt(t *testing.T) {
	for _, level := range []uint32{fsm.Level1, fsm.Level2} {
		inCluster(t, fmt.Sprint("level ", level), level, func(c *cluster) {
			giveUp := func(name, fingerprint string) string {
				return told(c.node.Abort(c.t.Context(), &api.AbortRequest{Subject: &api.AbortRequest_Name{Name: name}, Fingerprint: []byte(fingerprint)}))
			}
			doomed, spared := c.begin("doomed"), c.begin("spared")
			c.receipt(adding(doomed, "", "alice"))
			receipt := c.receipt(adding(spared, "", "bob"))
			c.cut(route.Coordinator)
			c.expect(giveUp("doomed", "a"), "unknown refused")
			c.expect(c.outcomeOf("doomed", ""), "Unavailable")
			c.heal()

			c.expect(giveUp("doomed", "a"), "aborted refused")
			c.expect(c.values("alice"), "alice=")
			c.expect(giveUp("doomed", "b"), "AlreadyExists")
			c.expect(c.outcomeOf("doomed", "a"), "aborted refused")
			c.expect(c.outcomeOf("doomed", "b"), "AlreadyExists")
			c.expect(c.commit(spared, receipt), "committed")
			c.expect(giveUp("spared", ""), "committed replayed")
		})
	}
}
