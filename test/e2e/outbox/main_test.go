package outbox

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/outbox"
	"github.com/decree/decree/internal/local/localnats"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestMain(m *testing.M) {
	os.Exit(dbtest.Main(m.Run))
}

var must = clustertest.Must

// scene is a cluster, and a database with an outbox table as its resource "app".
type scene struct {
	clustertest.Cluster
	db    dbtest.Database
	table outbox.Outbox
}

func outboxOf(kind api.Database) outbox.Outbox {
	if kind == api.Database_mysql {
		return outbox.MySQL
	}
	return outbox.Postgres
}

func setUp(t *testing.T, kind api.Database, nodes int, args ...string) scene {
	t.Helper()
	db := dbtest.Create(t, dbtest.Shared(t, kind), outboxOf(kind).DDL()...)
	return scene{clustertest.Start(t, nodes, append(args, "--resource", "app="+db.URL)...), db, outboxOf(kind)}
}

// relayTo adds the relay "r".
func (s scene) relayTo(t *testing.T, sink string) {
	t.Helper()
	request := &api.AddRelayRequest{Name: "r", Sink: sink}
	if s.db.DB != nil {
		request.Resource = "app"
	}
	must(t, s.Client.AddRelay(t.Context(), request))
}

// event reads "AGGREGATE/TYPE".
func event(label string) *api.Event {
	aggregate, kind, _ := strings.Cut(label, "/")
	return &api.Event{Aggregatetype: "order", Aggregateid: aggregate, Type: kind, Payload: "{}"}
}

func labelOf(event *api.Event) string { return event.GetAggregateid() + "/" + event.GetType() }

// emit commits events together, in the table or else on the shards.
func (s scene) emit(t *testing.T, events ...*api.Event) {
	t.Helper()
	if s.db.DB == nil {
		var ops []client.Op
		for _, each := range events {
			ops = append(ops, client.Emit(each))
		}
		s.Do(t, ops...)
		return
	}
	tx, err := s.db.BeginTx(t.Context(), nil)
	must(t, err)
	for _, each := range events {
		must(t, s.table.Emit(t.Context(), tx, each))
	}
	must(t, tx.Commit())
}

// eachOutbox runs a subtest on each kind of database, and on the shards.
func eachOutbox(t *testing.T, test func(*testing.T, scene)) {
	t.Helper()
	dbtest.Each(t, func(t *testing.T, kind api.Database) { test(t, setUp(t, kind, 1)) })
	t.Run("shards", func(t *testing.T) { test(t, scene{Cluster: clustertest.Start(t, 1)}) })
}

// await waits until the only relay stands as wanted.
func (s scene) await(t *testing.T, wanted func(*api.Relay) bool) (relay *api.Relay) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		list, err := s.Client.Relays(t.Context())
		if err != nil || len(list.GetRelays()) != 1 || !wanted(list.GetRelays()[0]) {
			return errors.Join(err, fmt.Errorf("the relays are %.2000v", list))
		}
		relay = list.GetRelays()[0]
		return nil
	})
	return relay
}

func drained(relay *api.Relay) bool {
	return relay.GetBacklog() == 0 && relay.GetError() == "" && relay.GetFailingCount() == 0 && relay.GetDelivered() > 0
}

// log is the events that a sink has taken.
type log func() []*api.Event

// expect waits until the first deliveries are these, in this order within each aggregate.
func (l log) expect(t *testing.T, want ...string) {
	t.Helper()
	byAggregate := func(a, b string) int { return strings.Compare(event(a).GetAggregateid(), event(b).GetAggregateid()) }
	want = slices.SortedStableFunc(slices.Values(want), byAggregate)
	clustertest.Eventually(t, func() error {
		var got []string
		seen := map[string]bool{}
		for _, each := range l() {
			if !seen[each.GetId()] {
				seen[each.GetId()], got = true, append(got, labelOf(each))
			}
		}
		if slices.SortStableFunc(got, byAggregate); !slices.Equal(got, want) {
			return fmt.Errorf("the sink has %d events, %.500s; want %d, %.500s", len(got), fmt.Sprint(got), len(want), fmt.Sprint(want))
		}
		return nil
	})
}

// startHook starts a webhook that takes the events of which accept, if it is not nil, says so.
func startHook(t *testing.T, accept func(*http.Request, *api.Event) bool) (url string, _ log) {
	t.Helper()
	var mu sync.Mutex
	var taken []*api.Event
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		payload, cut := io.ReadAll(r.Body)
		event, err := api.CloudEventHeaders.Read(r.Header.Get, payload)
		if err != nil {
			t.Error(err)
		}
		if cut != nil || accept != nil && !accept(r, event) {
			http.Error(w, "not this\none", http.StatusUnprocessableEntity)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		taken = append(taken, event)
	}))
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return server.URL, func() []*api.Event {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(taken)
	}
}

// startNATS starts a server that has its stream.
func startNATS(t *testing.T) (*localnats.Server, log) {
	t.Helper()
	server, err := localnats.Start(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, server.Close()) })
	_, err = server.CreateStream(t.Context(), 0)
	must(t, err)
	return server, func() []*api.Event {
		events, err := server.Events(t.Context())
		must(t, err)
		return events
	}
}

// series is so many events, dealt to the aggregates in turn.
func series(from, to, aggregates int) (events []*api.Event, labels []string) {
	for i := from; i < to; i++ {
		labels = append(labels, fmt.Sprintf("%d/%d", i%aggregates, i))
		events = append(events, event(labels[len(labels)-1]))
	}
	return events, labels
}
