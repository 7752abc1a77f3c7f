package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/outbox"
	"github.com/decree/decree/internal/local/localnats"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/history"
	"github.com/decree/decree/jepsen-like/internal/remote"
)

// A transaction locks an aggregate in one of the stores, appends a number to its
// ledger, and emits that number. A relay for each store carries it to JetStream.
var outboxWorkload = Workload{Name: "outbox", Open: openOutbox, Check: checker.Outbox}

const (
	storeAggregates = 12
	// duplicateWindow is JetStream's least, so that it hides little from the checker.
	duplicateWindow = 100 * time.Millisecond
	// lateCommit is longer than a relay's pause between reads.
	lateCommit = 150 * time.Millisecond
)

type relayed struct {
	backend
	broker *localnats.Server
	client *client.Client
}

func openOutbox(ctx context.Context, faults []string, _ *Recorder) (_ *Instance, err error) {
	r := &relayed{}
	instance := &Instance{Setup: r.setUp, Step: r.emit, Settled: func(ctx context.Context) error { return errors.Join(r.settled(ctx), r.drained(ctx)) },
		LastReads: func() []Task { return []Task{r.readAll, noHeuristics} },
		Close:     func() error { return errors.Join(r.close(), r.broker.Close()) }}
	if r.broker, err = localnats.Start(ctx); err != nil {
		return nil, err
	}
	if _, err = r.broker.CreateStream(ctx, 0); err == nil {
		err = r.open(ctx, instance, faults, outboxSchema)
	}
	if err != nil {
		return nil, errors.Join(err, r.broker.Close())
	}
	instance.Faults = append(instance.Faults, relayFaults(r.broker)...)
	return instance, nil
}

func outboxSchema(kind api.Database) []string {
	schema := append(map[api.Database]outbox.Outbox{api.Database_postgres: outbox.Postgres, api.Database_mysql: outbox.MySQL}[kind].DDL(),
		"CREATE TABLE aggregates (id INT PRIMARY KEY, version INT)", "CREATE TABLE ledger (aggregate INT, id INT, number INT, PRIMARY KEY (aggregate, id))")
	for id := range storeAggregates {
		schema = append(schema, fmt.Sprintf("INSERT INTO aggregates VALUES (%d, 0)", id))
	}
	return schema
}

func (r *relayed) setUp(ctx context.Context, w *Worker) error {
	for i, store := range stores {
		relay := &api.AddRelayRequest{Name: store, Sink: r.broker.URL}
		if i < len(r.databases) {
			relay.Resource = store
		}
		if err := w.Client.AddRelay(ctx, relay); err != nil {
			return err
		}
	}
	r.client = w.Client
	// Only now, since a relay is not added to such a stream.
	if _, err := r.broker.CreateStream(ctx, duplicateWindow); err != nil {
		return err
	}
	return r.startApplications(w)
}

func aggregateKey(store string, id int) string { return fmt.Sprintf("%s/%d", store, id) }

func (r *relayed) emit(ctx context.Context, w *Worker) {
	at, id, number := w.Random.IntN(len(stores)), w.Random.IntN(storeAggregates), w.Unique()
	store, key, rollBack := stores[at], aggregateKey(stores[at], id), w.Random.IntN(8) == 0
	steps := []history.Step{{Do: history.Append, Key: key, Value: number}}
	if at == len(r.databases) {
		_ = w.transact(ctx, func(tx *client.Tx) ([]history.Step, error) { return steps, emitOnShards(tx, key, number, rollBack) })
		return
	}
	request := remote.Request{Databases: r.urls, RollBack: rollBack, Statements: []remote.Statement{
		{Resource: store, Text: fmt.Sprintf("UPDATE aggregates SET version = version + 1 WHERE id = %d", id)},
		{Resource: store, Text: fmt.Sprintf("INSERT INTO ledger SELECT id, version, %d FROM aggregates WHERE id = %d", number, id)},
		{Resource: store, Text: fmt.Sprintf("INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('%s', '%s', 'appended', '%d')", store, key, number)}}}
	if w.Random.IntN(20) == 0 {
		request.Linger = lateCommit
	}
	app := &r.applications[w.Process%applications]
	app.busy.Add(1)
	defer app.busy.Add(-1)
	_ = w.Record(ctx, history.Op{Via: "local", Steps: steps}, func(ctx context.Context, _ *history.Op) error { return app.process.Load().Local(ctx, request) })
}

// emitOnShards has the ledger's keys on other shards than the event, as a rule.
func emitOnShards(tx *client.Tx, key string, number int64, rollBack bool) error {
	version, err := tx.Get("version/" + key)
	tx.Apply(client.Add("version/"+key, 1), client.Put(fmt.Sprintf("ledger/%s/%09s", key, version.Value), format(number)),
		client.Emit(&api.Event{Aggregatetype: "shards", Aggregateid: key, Type: "appended", Payload: format(number)}))
	if rollBack {
		tx.Apply(client.CheckExists("nothing"))
	}
	return err
}

// drained wants the counts from the tables themselves, since a relay's may be a moment old.
func (r *relayed) drained(ctx context.Context) error {
	for _, db := range r.databases {
		var rows int
		if err := db.QueryRowContext(ctx, "SELECT count(*) FROM outbox").Scan(&rows); err != nil || rows > 0 {
			return errors.Join(err, fmt.Errorf("the outbox in %s still has %d rows", db.Kind, rows))
		}
	}
	list, err := r.client.Relays(ctx)
	for _, relay := range list.GetRelays() {
		if relay.GetBacklog() > 0 || relay.GetError() != "" {
			return fmt.Errorf("a relay is not done: %v", relay)
		}
	}
	return err
}

func (r *relayed) readAll(ctx context.Context, w *Worker) error {
	return w.Record(ctx, history.Op{Via: viaLedgers}, func(ctx context.Context, op *history.Op) error {
		committed, err := r.readLedgers(ctx, w.Client)
		if err != nil {
			return err
		}
		// The ledgers may have a commit that was still under way when all seemed settled.
		if err := r.drained(ctx); err != nil {
			return err
		}
		events, err := r.broker.Events(ctx)
		delivered := map[string][]int64{}
		for _, event := range events {
			number, garbled := parse(event.GetPayload())
			delivered[event.GetAggregateid()], err = append(delivered[event.GetAggregateid()], number), errors.Join(err, garbled)
		}
		op.Steps = slices.Concat(listSteps(history.ReadList, committed), listSteps(history.Scan, delivered))
		return err
	})
}

func listSteps(action history.Action, lists map[string][]int64) (steps []history.Step) {
	for _, key := range slices.Sorted(maps.Keys(lists)) {
		steps = append(steps, history.Step{Do: action, Key: key, List: lists[key]})
	}
	return steps
}

func (r *relayed) readLedgers(ctx context.Context, c *client.Client) (map[string][]int64, error) {
	ledgers := map[string][]int64{}
	reads, _, err := scanNumbers(c.Scan(ctx, "ledger/"))
	for _, read := range reads {
		key := read.Key[len("ledger/"):strings.LastIndexByte(read.Key, '/')]
		ledgers[key] = append(ledgers[key], read.Value)
	}
	for i, db := range r.databases {
		_, locked := column(ctx, db, "version", "aggregates")
		err = errors.Join(err, locked)
		for id := range storeAggregates {
			numbers, queryErr := column(ctx, db, "number", fmt.Sprint("ledger WHERE aggregate = ", id))
			ledgers[aggregateKey(stores[i], id)], err = numbers, errors.Join(err, queryErr)
		}
	}
	return ledgers, err
}
