package outbox

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/outbox"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestABacklogOfSeveralBatchesKeepsEachAggregatesOrder(t *testing.T) {
	clustertest.Parallel(t)
	eachOutbox(t, func(t *testing.T, s scene) { //nolint:thelper // the body of a subtest
		events, labels := series(0, 2500, 3)
		s.emit(t, events...)
		nats, stream := startNATS(t)
		s.relayTo(t, nats.URL)
		if relay := s.await(t, drained); relay.GetDelivered() != 2500 {
			t.Errorf("with no fault, 2500 events took %d deliveries", relay.GetDelivered())
		}
		stream.expect(t, labels...)
	})
}

func TestALateCommitIsNotSkippedAndARollbackIsNotSeen(t *testing.T) {
	clustertest.Parallel(t)
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		s := setUp(t, kind, 1)
		url, hook := startHook(t, nil)
		s.relayTo(t, url)
		late, err := s.db.BeginTx(t.Context(), nil)
		must(t, err)
		undone, err := s.db.BeginTx(t.Context(), nil)
		must(t, err)
		s.emit(t, event("a/1"))
		must(t, s.table.Emit(t.Context(), late, event("late/1")))
		s.emit(t, event("a/2"), event("a/3"), event("a/4"))
		must(t, s.table.Emit(t.Context(), undone, event("undone/1")))
		hook.expect(t, "a/1", "a/2", "a/3", "a/4")
		s.await(t, drained) // so the open transactions hold no delete up
		must(t, errors.Join(undone.Rollback(), late.Commit()))
		s.emit(t, event("late/2"))
		hook.expect(t, "a/1", "a/2", "a/3", "a/4", "late/1", "late/2")
	})
}

func TestTheShardsEmitOnlyWithTheirWrites(t *testing.T) {
	clustertest.Parallel(t)
	s := scene{Cluster: clustertest.Start(t, 1)}
	url, hook := startHook(t, nil)
	s.relayTo(t, url)
	pay := func(name, label string) error {
		_, err := s.Client.DoNamed(t.Context(), name, client.Add("alice", -60, client.Min(-100)), client.Add("bob", 60), client.Emit(event(label)))
		return err
	}
	must(t, errors.Join(pay("first", "a/paid"), pay("first", "a/paid")))
	if err := pay("first", "a/other"); !errors.Is(err, client.ErrNameReused) {
		t.Errorf("the name with another event: %v", err)
	}
	if err := pay("second", "a/overdrawn"); !errors.Is(err, client.ErrCheckFailed) {
		t.Errorf("the overdraft: %v", err)
	}
	must(t, s.Client.Transact(t.Context(), func(tx *client.Tx) error {
		tx.Apply(client.Emit(event("a/audited")))
		_, err := tx.Scan("")
		return err
	}))
	_, err := s.Client.RunSaga(t.Context(), "saga", client.Saga{Steps: []client.Step{{Name: "close", Txn: []client.Op{client.Emit(event("a/closed"))}}}})
	must(t, err)
	hook.expect(t, "a/paid", "a/audited", "a/closed")
	s.Expect(t, "alice", "-60", "bob", "60")
}

func TestAFailingEventHoldsBackOnlyItsAggregate(t *testing.T) {
	clustertest.Parallel(t)
	eachOutbox(t, func(t *testing.T, s scene) { //nolint:thelper // the body of a subtest
		var mended atomic.Bool
		url, hook := startHook(t, func(_ *http.Request, e *api.Event) bool {
			return e.GetType() != "poison" && (e.GetType() != "early" || mended.Load())
		})
		poison, early := event("é/poison"), event("b/early")
		poison.Id, poison.Payload, early.Id = api.NewEventID(), `{"n": 1}`, api.NewEventID()
		// More than a batch waits behind it. A collation may take É for é.
		behind, labels := series(0, 1200, 1)
		for i, each := range behind {
			each.Aggregateid, labels[i] = "é", "é/"+each.GetType()
		}
		s.emit(t, append(append([]*api.Event{event("é/first"), poison, early}, behind...), event("b/next"), event("É/free"))...)
		s.relayTo(t, url)
		hook.expect(t, "é/first", "É/free")

		relay := s.await(t, func(r *api.Relay) bool {
			return r.GetBacklog() == 1203 && r.GetFailingCount() == 2 && r.GetFailing()[0].GetTries() > 1
		})
		if why := relay.GetFailing()[0].GetError(); !strings.HasSuffix(why, "answered 422 Unprocessable Entity: not this one") || relay.GetOldestMs() < 100 || relay.GetOldestMs() > 60_000 {
			t.Errorf("the relay shows as %v", relay)
		}
		mended.Store(true)
		if _, err := s.Client.RetryEvents(t.Context(), "r", ""); err != nil {
			t.Fatal(err)
		}
		hook.expect(t, "é/first", "É/free", "b/early", "b/next")
		if _, err := s.Client.DeadLetterEvent(t.Context(), "r", early.GetId()); !errors.Is(err, client.ErrWrongState) {
			t.Errorf("moving an event that was delivered: %v", err)
		}

		place, err := s.Client.DeadLetterEvent(t.Context(), "r", poison.GetId())
		must(t, err)
		hook.expect(t, append([]string{"é/first", "É/free", "b/early", "b/next"}, labels...)...)
		s.await(t, drained)
		var kept string
		if s.db.DB != nil {
			kept = s.db.Value(t, "SELECT concat(id, error, payload) FROM "+place)
		} else {
			reads := s.Do(t, client.Scan(place)).Reads
			kept = reads[0].Value + reads[1].Value
		}
		if !strings.Contains(kept, poison.GetId()) || !strings.Contains(kept, "422") || !strings.HasSuffix(kept, poison.GetPayload()) {
			t.Errorf("%s has %s", place, kept)
		}
		if s.db.DB == nil {
			return
		}
		columns := "id::uuid, payload::jsonb"
		if s.table == outbox.MySQL {
			columns = "id, CONVERT(payload USING utf8mb4)"
		}
		s.db.Run(t, "INSERT INTO outbox (aggregatetype, aggregateid, type, id, payload) SELECT aggregatetype, aggregateid, 'revived', "+columns+" FROM outbox_dead")
		hook.expect(t, append(append([]string{"é/first", "É/free", "b/early", "b/next"}, labels...), "é/revived")...)
	})
}

func TestAnEventThatHangsHoldsBackOnlyItsAggregate(t *testing.T) {
	clustertest.Parallel(t)
	s := setUp(t, api.Database_postgres, 1)
	hanging, free := context.WithCancel(t.Context())
	defer free()
	var tries atomic.Int64
	url, hook := startHook(t, func(_ *http.Request, e *api.Event) bool {
		if e.GetType() == "slow" {
			tries.Add(1)
			<-hanging.Done()
		}
		return true
	})
	s.emit(t, event("a/slow"), event("a/next"), event("b/1"))
	s.relayTo(t, url)
	hook.expect(t, "b/1")
	s.emit(t, event("b/2"))
	hook.expect(t, "b/1", "b/2")
	if relay := s.await(t, func(r *api.Relay) bool { return r.GetBacklog() == 2 }); relay.GetFailingCount() > 0 || tries.Load() != 1 {
		t.Errorf("the others waited for its time-out, or it was sent %d times: %v", tries.Load(), relay)
	}
	free()
	hook.expect(t, "a/slow", "a/next", "b/1", "b/2")
}

func TestARowPastTheLimitFailsUntilItIsMended(t *testing.T) {
	clustertest.Parallel(t)
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		s := setUp(t, kind, 1)
		url, hook := startHook(t, nil)
		large := event("large/1")
		large.Payload = `"` + strings.Repeat("x", api.MaxValueBytes-2) + `"`
		for _, label := range []string{"huge/1", "gone/1"} {
			s.emit(t, event(label))
		}
		s.db.Run(t, `UPDATE outbox SET payload = '"`+strings.Repeat("x", api.MaxValueBytes)+`"'`,
			"INSERT INTO outbox (aggregatetype, aggregateid, type) VALUES ('order', 'bare', '1')")
		s.emit(t, slices.Repeat([]*api.Event{large}, 10)...)
		s.relayTo(t, url)
		taken := append(slices.Repeat([]string{"large/1"}, 10), "bare/1")
		hook.expect(t, taken...)
		for _, each := range hook() {
			if want := map[string]string{"large": large.GetPayload()}[each.GetAggregateid()]; each.GetPayload() != want {
				t.Errorf("%s came with %d bytes, not %d", labelOf(each), len(each.GetPayload()), len(want))
			}
		}
		s.await(t, func(r *api.Relay) bool {
			return r.GetFailingCount() == 2 && strings.Contains(r.GetFailing()[0].GetError(), "limit of 1 MiB")
		})
		s.db.Run(t, "DELETE FROM outbox WHERE aggregateid = 'gone'", "UPDATE outbox SET payload = '{}'")
		hook.expect(t, append(taken, "huge/1")...)
		s.await(t, drained)
	})
}

func TestAnotherNodeTakesOverAndADeposedOneLosesNothing(t *testing.T) {
	clustertest.Parallel(t)
	s := setUp(t, api.Database_postgres, 3)
	var victim atomic.Pointer[func()]
	url, hook := startHook(t, func(*http.Request, *api.Event) bool {
		if strike := victim.Swap(nil); strike != nil {
			(*strike)()
		}
		return true
	})
	s.relayTo(t, url)
	var all []string
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		node := s.Node(s.await(t, func(*api.Relay) bool { return true }).GetNode())
		victim.Store(new(func() { node.Signal(signal) }))
		events, labels := series(len(all), len(all)+200, 4)
		all = append(all, labels...)
		began := time.Now()
		s.emit(t, events...)
		hook.expect(t, all...)
		t.Logf("%s was %v; all had been delivered after %v", node.Name, signal, time.Since(began))
		if signal == syscall.SIGKILL {
			localcluster.Kill(node)
			s.Revive(t)
			continue
		}
		// The rows that it has in hand are gone, and others now have their numbers.
		others := scene{Cluster: clustertest.Cluster{Client: clustertest.Connect(t, s.Others(node)...)}}
		others.await(t, drained)
		must(t, others.Client.RemoveRelay(t.Context(), "r"))
		s.db.Run(t, "ALTER TABLE outbox ALTER seq RESTART WITH 201")
		events, labels = series(len(all), len(all)+200, 4)
		s.emit(t, events...)
		node.Signal(syscall.SIGCONT)
		s.Revive(t)
		hook.expect(t, all...)
		s.relayTo(t, url)
		hook.expect(t, append(all, labels...)...)
	}
}

func TestARelayOutlastsItsBrokerAndItsDatabase(t *testing.T) {
	const password = "hunter2"
	t.Setenv("SINK_PASSWORD", password)
	s := setUp(t, api.Database_postgres, 1, "--allow-secret", "127.0.0.1=env:SINK_PASSWORD")
	nats, stream := startNATS(t)
	requirePassword(t, nats, password)
	s.relayTo(t, "nats://decree@"+nats.Address+"?password_env=SINK_PASSWORD")
	s.emit(t, event("a/1"))
	s.await(t, drained)

	nats.Kill()
	s.emit(t, event("a/2"))
	relay := s.await(t, func(r *api.Relay) bool {
		return strings.Contains(r.GetError(), "is unreachable") && r.GetBacklog() == 1 && r.GetFailingCount() == 0
	})
	diagnosis, err := s.Client.Diagnose(t.Context())
	must(t, err)
	if shown := relay.String() + diagnosis.String() + s.Nodes[0].Log(); strings.Contains(shown, password) || !strings.Contains(shown, "start nats-server") {
		t.Errorf("want the fix, and no password: %s", shown)
	}
	must(t, errors.Join(s.db.Server.Kill(), nats.Restart(t.Context())))
	s.await(t, func(r *api.Relay) bool { return strings.Contains(r.GetError(), "reading the outbox") })
	must(t, s.db.Server.Restart(t.Context()))
	stream.expect(t, "a/1", "a/2")
	s.await(t, drained)
}

func TestARelayReadsOnlyTheDatabaseThatTheClusterKnows(t *testing.T) {
	clustertest.Parallel(t)
	s := setUp(t, api.Database_postgres, 1)
	url, hook := startHook(t, nil)
	s.relayTo(t, url)
	node := s.Nodes[0]
	localcluster.Kill(node)
	s.db = dbtest.Create(t, s.db.Server, s.table.DDL()...)
	s.emit(t, event("copy/1"))
	node.Args[len(node.Args)-1] = "app=" + s.db.URL
	s.Revive(t)
	s.await(t, func(r *api.Relay) bool {
		return strings.Contains(r.GetError(), "reading the outbox: the node's URL leads to the database")
	})
	hook.expect(t)
}
