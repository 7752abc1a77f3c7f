package service

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

// trial is one piece of work, and all that its sends were told.
type trial struct {
	*cluster
	shape, name, obstacle string
	first                 *api.ExecuteRequest
	leave                 func() // ends the first send
	severed               atomic.Bool
	answers               []*api.Answer
}

func (r *trial) newRequest() *api.ExecuteRequest {
	request := r.request(r.name, exists("{alice}ready"), add("alice"), get("alice"))
	if r.shape != "one shard" {
		request.Operations = append(request.Operations, add("bob"))
	}
	if r.shape == "a database" {
		r.withBranch(request)
	}
	return request
}

// execute finishes the request's branch as the SDK does.
func (r *trial) execute(ctx context.Context, node *Service, request *api.ExecuteRequest) {
	answer, err := node.Execute(ctx, request)
	if err != nil {
		r.t.Errorf("a request that may have changed something failed with %v", err)
		return
	}
	if r.answers = append(r.answers, answer); answer.Verdict != nil && answer.GetVerdict() != api.Verdict_wait {
		r.db.finish(fsm.BranchID{Attempt: r.idOf(request), Number: 1}, answer.GetVerdict() == api.Verdict_commit)
	}
}

// mishaps each take the place of one call's delivery.
var mishaps = map[string]func(*trial, *wire.Call, delivery) (*wire.Result, error){
	"the group is cut off": func(r *trial, _ *wire.Call, _ delivery) (*wire.Result, error) {
		r.severed.Store(true)
		return nil, errCut
	},
	"the answer is lost for good": func(r *trial, _ *wire.Call, serve delivery) (*wire.Result, error) {
		_, _ = serve()
		r.severed.Store(true)
		return nil, errCut
	},
	"the answer is lost once": func(_ *trial, _ *wire.Call, serve delivery) (*wire.Result, error) {
		_, _ = serve()
		return nil, errCut
	},
	"the answer is lost, and the id expires": func(r *trial, _ *wire.Call, serve delivery) (*wire.Result, error) {
		_, _ = serve()
		r.pass(time.Minute)
		return nil, errCut
	},
	"the id expires": func(r *trial, _ *wire.Call, serve delivery) (*wire.Result, error) {
		r.pass(time.Minute)
		return serve()
	},
	"the caller leaves": func(r *trial, _ *wire.Call, serve delivery) (*wire.Result, error) {
		r.leave()
		return serve()
	},
	"recovery comes first": func(r *trial, call *wire.Call, serve delivery) (*wire.Result, error) {
		if vote := call.GetCommand().GetVote(); vote != nil {
			r.presumeAbort(vote.GetAttempt())
		}
		return serve()
	},
	"another node gets the request": func(r *trial, _ *wire.Call, serve delivery) (*wire.Result, error) {
		r.execute(r.t.Context(), r.other, r.first)
		return serve()
	},
}

func TestARequestIsAtomicHonestAndAppliedOnceWhateverBefallsACall(t *testing.T) {
	for _, shape := range []string{"one shard", "two shards", "a database"} {
		for _, name := range []string{"", "named"} {
			for _, obstacle := range []string{"no obstacle", "a failed check", "a lock"} {
				for mishap := range mishaps {
					for _, group := range []string{route.Coordinator, firstShard} {
						for nth, met := int32(1), true; met && nth <= 2; nth++ {
							inCluster(t, fmt.Sprint(shape, "/", name, "/", obstacle, "/", mishap, "/", group, "/", nth), fsm.Level2, func(c *cluster) {
								met = (&trial{cluster: c, shape: shape, name: name, obstacle: obstacle}).run(mishap, group, nth)
							})
						}
					}
				}
			}
		}
	}
}

// run sends the request into a mishap at a group's nth call, and then again with nothing in its way.
func (r *trial) run(mishap, group string, nth int32) (met bool) {
	release := func() {}
	if r.obstacle != "a failed check" {
		r.do(put("{alice}ready", "yes"))
	}
	if r.obstacle == "a lock" {
		release = r.lock("alice")
	}
	var calls atomic.Int32
	r.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
		switch {
		case call.GetGroup() != group:
		case r.severed.Load():
			return nil, errCut
		case call.GetCommand() != nil && calls.Add(1) == nth:
			return mishaps[mishap](r, call, serve)
		}
		return serve()
	})
	ctx, leave := context.WithCancel(r.t.Context())
	defer leave()
	r.first, r.leave = r.newRequest(), leave
	if r.execute(ctx, r.node, r.first); calls.Load() < nth {
		return false
	}
	r.heal()
	release()
	// Recovery would give up the only attempt of a request with a branch.
	if mishap != "the caller leaves" {
		r.recoverFor(time.Second)
	}
	r.do(put("{alice}ready", "yes"))
	r.execute(r.t.Context(), r.node, r.first)
	if r.name != "" {
		r.recoverFor(time.Second)
		r.execute(r.t.Context(), r.node, r.newRequest())
	}
	r.recoverFor(time.Second)
	r.judge(r.name != "" && r.obstacle != "a failed check" || r.obstacle == "no obstacle" && mishap == "the caller leaves")
	return true
}

func (r *trial) judge(mustCommit bool) {
	var heard []string
	outcomes, fresh := map[api.Outcome]bool{}, 0
	for _, answer := range r.answers {
		heard, outcomes[answer.GetOutcome()] = append(heard, told(answer, nil)), true
		reads := 0
		if answer.GetOutcome() == api.Outcome_committed && !answer.GetReplayed() {
			fresh, reads = fresh+1, 1
		} else if answer.GetOutcome() == api.Outcome_committed && r.name != "" {
			reads = 1 // the first send's
		}
		if got := answer.GetReads(); len(got) != reads || reads == 1 && got[0].GetValue() != "1" {
			r.t.Errorf("%s came with the reads %v", told(answer, nil), got)
		}
	}
	applied := r.values("alice") != "alice="
	if fresh > 1 || applied && outcomes[api.Outcome_aborted] || !applied && (mustCommit || outcomes[api.Outcome_committed]) {
		r.t.Errorf("its sends were told %q, and that it applied is %t", heard, applied)
	}
	want := "alice= bob= 0 0"
	if applied {
		want = map[string]string{"one shard": "alice=1 bob= 0 0", "two shards": "alice=1 bob=1 0 0", "a database": "alice=1 bob=1 0 1"}[r.shape]
	}
	prepared, committed := r.db.count()
	r.expect(fmt.Sprintf("%s %d %d", r.values("alice", "bob"), prepared, committed), want)
}

func TestWhatTwoSendsOfARequestAreTold(t *testing.T) {
	for name, each := range map[string]struct {
		// obstruct returns what removes the obstacle before the second send.
		obstruct       func(*cluster) func()
		unnamed, named string
	}{
		"no obstacle": {func(*cluster) func() { return func() {} }, "committed; committed replayed", "committed; committed replayed"},
		"a lock":      {func(c *cluster) func() { return c.lock("alice") }, "aborted conflict; aborted conflict replayed", "unknown conflict; committed"},
		"no number": {func(c *cluster) func() {
			c.do(put("alice", "text"))
			return func() { c.do(put("alice", "0")) }
		}, "aborted not_a_number; aborted not_a_number replayed", "aborted not_a_number; aborted not_a_number replayed"},
		"an expired id": {func(c *cluster) func() {
			c.pass(time.Minute)
			return func() {}
		}, "unknown no_record; unknown no_record", "unknown no_record; unknown no_record"},
	} {
		for _, second := range []string{"{alice}2", "bob"} {
			for key, want := range map[string]string{"": each.unnamed, "named": each.named} {
				inCluster(t, name+"/"+second+"/"+key, fsm.Level2, func(c *cluster) {
					request := c.request(key, add("alice"), add(second))
					request.TimeoutMs = 1000
					remove := each.obstruct(c)
					first := c.send(request)
					remove()
					c.expect(first+"; "+c.send(request), want)
				})
			}
		}
	}
}

func TestANameHoldsItsRequestsToOneBody(t *testing.T) {
	// A body is plain operations, or an optimistic request's or a database request's fingerprint.
	build := map[string]func(c *cluster, body string) *api.ExecuteRequest{
		"write": func(c *cluster, body string) *api.ExecuteRequest { return c.request("named", put("alice", body)) },
		"read":  func(c *cluster, body string) *api.ExecuteRequest { return c.request("named", get(body)) },
		"function": func(c *cluster, body string) *api.ExecuteRequest {
			request := c.request("named", put("alice", c.node.clock.NewID(0).String()))
			request.Optimistic, request.Fingerprint = true, []byte(body)
			return request
		},
		"database": func(c *cluster, body string) *api.ExecuteRequest {
			request := c.withBranch(c.request("named"))
			request.Fingerprint = []byte(body)
			return request
		},
	}
	for name, request := range build {
		inCluster(t, name, fsm.Level2, func(c *cluster) {
			for _, step := range [][2]string{{"a", "committed"}, {"b", "AlreadyExists"}, {"a", "committed replayed"}} {
				answer, _, _ := strings.Cut(c.send(request(c, step[0])), ",")
				c.expect(answer, step[1])
			}
		})
	}
}

// Operations that were computed from reads count only once every shard has found those reads valid.
func TestAFailedCheckOfAFunctionCountsOnlyOnValidReads(t *testing.T) {
	for _, path := range []string{"read", "write", "named", "database", "second attempt"} {
		for _, keys := range [][2]string{{"alice", "bob"}, {"bob", "alice"}} {
			for read, want := range map[string]string{"valid": "check_failed", "stale": "stale_read", "locked": "conflict", "cut off": "unavailable"} {
				if path == "second attempt" && read == "cut off" {
					want = "conflict" // the first attempt's, since the second runs out of time
				}
				inCluster(t, path+"/"+keys[0]+"/"+read, fsm.Level2, func(c *cluster) {
					got, _, _ := strings.Cut(c.send(c.functionRequest(path, keys[0], keys[1], read)), ",")
					if !strings.HasSuffix(strings.ToLower(got), want) {
						c.t.Errorf("got %q, want the cause %s", got, want)
					}
				})
			}
		}
	}
}

// functionRequest validates a read of one key, and has a check of another that fails.
func (c *cluster) functionRequest(path, readKey, checkedKey, read string) *api.ExecuteRequest {
	request := c.request("", unchanged(readKey, c.do(get(readKey)).GetReads()[0].GetVersion()), exists(checkedKey))
	request.Optimistic, request.OwnOperations, request.TimeoutMs = true, 1, 1000
	if path != "read" {
		request.Operations, request.OwnOperations = append(request.Operations, add(checkedKey)), 2
	}
	switch path {
	case "named":
		request.Name = "named"
	case "database":
		c.withBranch(request)
	}
	switch read {
	case "stale":
		c.do(add(readKey))
	case "locked":
		c.lock(readKey)
	}
	var secondAttempt atomic.Bool
	c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
		ofRead := call.GetGroup() == c.node.Store.Locate(readKey)
		switch {
		case call.GetOutcomes() != nil:
		case call.GetCommand().GetVote() != nil:
			secondAttempt.Store(true)
		case call.GetCommand().GetStage() != nil:
		case path == "second attempt" && !secondAttempt.Load() && ofRead:
			return &wire.Result{Evaluation: &wire.Evaluation{}}, nil
		case path == "second attempt" && !secondAttempt.Load():
			// The next attempt asks this shard alone at first.
			return &wire.Result{Evaluation: &wire.Evaluation{Blocked: &wire.Blocked{}}}, nil
		case ofRead && read == "cut off":
			return nil, errCut
		case ofRead:
			time.Sleep(time.Millisecond) // so the failed check is heard first
		}
		return serve()
	})
	return request
}

func TestOnlyTheValidationsOfAFunctionAreStaleReads(t *testing.T) {
	for _, last := range []*api.Operation{get("alice"), add("alice"), add("bob")} {
		for own, want := range map[uint32]string{1: "aborted stale_read", 2: "aborted check_failed"} {
			inCluster(t, "", fsm.Level2, func(c *cluster) {
				c.do(add("alice"))
				request := c.request("", unchanged("bob", "0"), unchanged("alice", "0"), last)
				if last.GetAdd().GetKey() == "alice" {
					request.Operations[0] = unchanged("{alice}2", "0")
				}
				request.Optimistic, request.OwnOperations = true, own
				c.expect(c.send(request), want)
			})
		}
	}
}

// look is a way for a read to depend on a key that goes from "old" to "new".
type look struct {
	name string
	// presumes is the value with which a check passes. The others return theirs.
	presumes string
	build    func(c *cluster, key string) *api.Operation
}

var looks = []look{
	{"get", "", func(_ *cluster, key string) *api.Operation { return get(key) }},
	{"scan", "", func(_ *cluster, key string) *api.Operation { return scan(key) }},
	{"is old", "old", func(_ *cluster, key string) *api.Operation {
		return check(&api.Check{Key: key, Test: &api.Check_Equals{Equals: "old"}})
	}},
	{"is new", "new", func(_ *cluster, key string) *api.Operation {
		return check(&api.Check{Key: key, Test: &api.Check_Equals{Equals: "new"}})
	}},
	{"version", "old", func(c *cluster, key string) *api.Operation {
		return unchanged(key, c.do(get(key)).GetReads()[0].GetVersion())
	}},
	{"scan version", "old", func(c *cluster, key string) *api.Operation {
		return check(&api.Check{Key: key, Test: &api.Check_ScanVersion{ScanVersion: c.do(scan(key)).GetPages()[0].GetVersion()}})
	}},
}

func TestAReadOfTwoShardsSeesOneMoment(t *testing.T) {
	for _, early := range []string{firstShard, secondShard} {
		for _, more := range []string{"nothing", "{alice}idle", "{bob}idle", "an outage"} {
			inCluster(t, early+"/"+more, fsm.Level2, func(c *cluster) {
				request := c.request("") // one id for all, which must not make replays of them
				for _, a := range looks {
					for _, b := range looks {
						c.readAcrossAWrite(request, a, b, early, more)
					}
				}
			})
		}
	}
}

// readAcrossAWrite commits a write to both shards just after the early one was first read.
func (c *cluster) readAcrossAWrite(request *api.ExecuteRequest, a, b look, early, more string) {
	c.do(put("{alice}", "old"), put("{bob}", "old"))
	request.Operations = []*api.Operation{a.build(c, "{alice}"), b.build(c, "{bob}")}
	if strings.HasSuffix(more, "idle") {
		request.Operations = append(request.Operations, unchanged(more, "0"))
	}
	written := make(chan struct{})
	write := sync.OnceFunc(func() { c.do(put("{alice}", "new"), put("{bob}", "new")); close(written) })
	var reads atomic.Int32
	c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
		if call.GetGroup() != early {
			<-written
		} else if call.GetRead() != nil && reads.Add(1) > 1 && more == "an outage" {
			return nil, errCut
		}
		defer write()
		return serve()
	})
	answer, err := c.node.Execute(c.t.Context(), request)
	seen := slices.DeleteFunc([]string{a.presumes, b.presumes}, func(value string) bool { return value == "" })
	if len(seen) == 0 && more != "an outage" {
		c.expect(told(answer, err), "committed")
	}
	for _, read := range answer.GetReads() {
		seen = append(seen, read.GetValue())
	}
	if answer.GetOutcome() == api.Outcome_committed && (len(seen) != 2 || seen[0] != seen[1]) {
		c.t.Errorf("%s and %s found %q", a.name, b.name, seen)
	}
}

func TestAReadThatFallsBackOnLocksAndFailsIsAnError(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
			if call.GetGroup() == route.Coordinator {
				return nil, errCut
			}
			if call.GetRead() != nil && call.GetGroup() == firstShard {
				c.do(add("alice"))
			}
			return serve()
		})
		c.expect(c.send(c.request("", get("alice"), get("bob"))), "Unavailable")
	})
}

func TestEachCheckMeansWhatItSays(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		for _, each := range []struct {
			test  *api.Check
			holds string // for which of the values 4, 5 and 6
		}{
			{&api.Check{Test: &api.Check_Exists{Exists: true}}, "456"}, {&api.Check{Test: &api.Check_Exists{}}, ""},
			{&api.Check{Test: &api.Check_Equals{Equals: "5"}}, "5"}, {&api.Check{Test: &api.Check_Differs{Differs: "5"}}, "46"},
			{&api.Check{Test: &api.Check_EqualsBinary{EqualsBinary: []byte("5")}}, "5"},
			{&api.Check{Test: &api.Check_AtLeast{AtLeast: 5}}, "56"}, {&api.Check{Test: &api.Check_AtMost{AtMost: 5}}, "45"},
			{&api.Check{Test: &api.Check_Above{Above: 5}}, "6"}, {&api.Check{Test: &api.Check_Below{Below: 5}}, "4"},
		} {
			each.test.Key = "alice"
			holds := ""
			for value := 4; value <= 6; value++ {
				if c.send(c.request("", put("alice", strconv.Itoa(value)), check(each.test))) == "committed" {
					holds += strconv.Itoa(value)
				}
			}
			c.expect(holds, each.holds)
		}
	})
}

// The shard takes longer than recovery's grace, and than the first attempt waits.
func TestASlowShardStillCommits(t *testing.T) {
	for _, database := range []bool{false, true} {
		inCluster(t, "", fsm.Level2, func(c *cluster) {
			go c.recoverFor(time.Minute)
			c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
				if call.GetGroup() == secondShard && call.GetCommand().GetPrepare() != nil {
					time.Sleep(4 * time.Second)
				}
				return serve()
			})
			request, want := c.request("", add("alice"), add("bob")), "committed"
			if request.TimeoutMs = 20_000; database {
				request, want = c.withBranch(request), "committed, commit"
			}
			c.expect(c.send(request), want)
		})
	}
}

// It keeps its age, and its second attempt holds nothing while it waits for the older lock.
func TestARequestThatHasDiedOnALockWaitsItsTurn(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		release := c.lock("bob")
		time.AfterFunc(50*time.Millisecond, release)
		var attempts atomic.Int32
		c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
			if call.GetCommand().GetVote() != nil {
				attempts.Add(1)
			}
			if prepare := call.GetCommand().GetPrepare(); prepare != nil && prepare.GetAge() != 7 {
				c.t.Errorf("an attempt has the age %d, and not its request's", prepare.GetAge())
			}
			return serve()
		})
		request := c.request("", add("alice"), add("bob"))
		request.AgeNs = 7
		c.expect(fmt.Sprint(c.send(request), " in ", attempts.Load()), "committed in 2")
	})
}

func TestADeposedLeaderAnswersNothing(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		c.runChores()
		for _, log := range c.logs {
			log.deposed.Store(true)
		}
		for _, call := range []*wire.Call{
			{Group: route.Coordinator, Kind: &wire.Call_Lookup{Lookup: &wire.Lookup{Name: "named"}}},
			{Group: route.Coordinator, Kind: &wire.Call_Survey{Survey: &wire.Call_Empty{}}},
			{Group: route.Coordinator, Kind: &wire.Call_Saga{Saga: &wire.SagaCall{Kind: &wire.SagaCall_Reservations{Reservations: true}}}},
			{Group: route.Coordinator, Kind: &wire.Call_Saga{Saga: &wire.SagaCall{Kind: &wire.SagaCall_Get{Get: api.ReservationPrefix + "x"}}}},
			{Group: route.Coordinator, Kind: &wire.Call_Saga{Saga: sagaCommand(&wire.SagaCommand{Kind: &wire.SagaCommand_Verdict{Verdict: &wire.SagaVerdict{Name: "x"}}})}},
			{Group: firstShard, Kind: &wire.Call_Read{Read: &wire.Read{}}},
			{Group: firstShard, Kind: &wire.Call_Survey{Survey: &wire.Call_Empty{}}},
			{Group: firstShard, Kind: &wire.Call_Outcomes_{Outcomes: &wire.Call_Outcomes{Finishes: []*wire.Finish{{}}}}},
		} {
			if result, err := c.local.Call(c.t.Context(), call); err == nil {
				c.t.Errorf("it answers %v with %v", call, result)
			}
		}
	})
}

func TestAnIDMustBeOfThisClustersTime(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		request := c.request("", add("alice"))
		request.RequestId.ExpiresNs += int64(maxIDLife + time.Minute)
		c.expect(c.send(request), "InvalidArgument")
		// A node that has not heard the time lately cannot tell, and the caller should try another.
		time.Sleep(time.Minute)
		c.expect(c.send(request), "Unavailable")
		c.expect(c.send(c.request("", add("alice"), add("bob"))), "committed")
	})
}

func TestABackupWaitsForStagedAttemptsAndAllowsNoMore(t *testing.T) {
	inCluster(t, "", fsm.Level2, func(c *cluster) {
		settle := func() error {
			ctx, cancel := context.WithTimeout(c.t.Context(), time.Second)
			defer cancel()
			_, err := c.leader.Serve(ctx, &wire.Call{Kind: &wire.Call_Cut{Cut: &wire.Cut{Step: wire.Cut_SETTLE}}})
			return err
		}
		c.intercept(func(call *wire.Call, serve delivery) (*wire.Result, error) {
			if call.GetCommand().GetConclude() != nil {
				return nil, errCut
			}
			return serve()
		})
		c.expect(c.send(c.request("", add("alice"), add("bob"))), "committed")
		if settle() == nil {
			c.t.Error("a backup could have an attempt that is staged")
		}
		c.recoverFor(2 * time.Second)
		c.must(settle())
		c.expect(c.send(c.request("", add("alice"), add("bob"))), "committed")
		c.must(settle())
	})
}
