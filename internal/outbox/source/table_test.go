package source_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/outbox/eventtable"
	"github.com/decree/decree/internal/outbox/source"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/mysql"
	"github.com/decree/decree/rm/postgres"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestMain(m *testing.M) { os.Exit(dbtest.Main(m.Run)) }

var must = clustertest.Must

type server func(*wire.Call) (*wire.Result, error)

func (s server) Serve(_ context.Context, call *wire.Call) (*wire.Result, error) { return s(call) }

const shardName = "shard-0"

var plan = &wire.Plan{Nodes: []string{"n1"}, Coordinator: &wire.Placement{Group: route.Coordinator, Nodes: []string{"n1"}},
	Shards: []*wire.Placement{{Group: shardName, Nodes: []string{"n1"}}}}

func routerTo(group string, s server) *route.Router {
	local := route.Local{group: {Server: s, Leader: func() string { return "" }}}
	return route.New(plan, map[string]route.Node{"n1": local}, route.NewClock(rand.Uint64))
}

// tappedPostgres has a heartbeat that a tap sees. The real one needs the driver's own connection.
type tappedPostgres struct{ postgres.Dialect }

func (tappedPostgres) Heartbeat(ctx context.Context, conn *sql.Conn) (uint64, error) {
	_, err := conn.ExecContext(ctx, "SELECT 'decree_heartbeat'")
	return 1, err
}

// fixture is a database with an outbox, and what the log knows of it.
type fixture struct {
	dbtest.Database
	tap     *dbtest.Tap
	dialect database.Dialect
	binding *wire.Binding
	primary *wire.Primary
}

const columns = "aggregatetype varchar(99), aggregateid varchar(99), type varchar(99), payload text, created_at timestamp NULL"

func newFixture(t *testing.T, kind api.Database) *fixture {
	t.Helper()
	dead := eventtable.Table{Database: kind, Name: "outbox"}.Dead()
	f := &fixture{Database: dbtest.Create(t, dbtest.Shared(t, kind), dead.Create()), dialect: tappedPostgres{}}
	if f.tap = f.Tap(t); kind == api.Database_mysql {
		f.dialect = &mysql.Dialect{}
		f.Run(t, "CREATE TABLE decree_heartbeat (server VARCHAR(36) PRIMARY KEY, beat BIGINT NOT NULL)")
	}
	var err error
	f.binding, err = f.agent().Binding(t.Context())
	must(t, err)
	f.create(t, "varchar(99)")
	return f
}

func (f *fixture) create(t *testing.T, idType string) {
	t.Helper()
	f.Run(t, "DROP TABLE IF EXISTS outbox", "CREATE TABLE outbox (seq bigint PRIMARY KEY, id "+idType+", "+columns+")")
}

func (f *fixture) agent() *database.Agent {
	return database.NewAgent("", "shop", f.tap.Database, f.dialect, nil)
}

// open returns the table as a new relay has it.
func (f *fixture) open(t *testing.T) *source.Table {
	t.Helper()
	agent := f.agent()
	catalog := database.NewCatalog(routerTo(route.Coordinator, func(*wire.Call) (*wire.Result, error) {
		return &wire.Result{Coordinator: &wire.CoordinatorAnswer{Bindings: []*wire.Binding{f.binding}, Primaries: []*wire.Primary{f.primary}}}, nil
	}), map[string]*database.Agent{"shop": agent})
	table, err := source.OpenTable(&wire.RelayPlan{Resource: "shop", Table: "outbox"}, catalog)
	must(t, err)
	table.Use(agent.Pool)
	return table
}

func event(seq int64, aggregate string) *wire.Pending {
	return &wire.Pending{Sequence: seq, Event: &api.Event{Id: fmt.Sprint(seq), Aggregatetype: "order", Aggregateid: aggregate, Type: "t", Payload: "old"}}
}

func insertion(pending *wire.Pending) string {
	return fmt.Sprintf("INSERT INTO outbox (seq, %s) VALUES (%d, '%s', 'order', '%s', 't', 'old')",
		eventtable.Fields, pending.GetSequence(), pending.GetEvent().GetId(), pending.GetEvent().GetAggregateid())
}

// fill leaves just these events in the outbox.
func (f *fixture) fill(t *testing.T, events ...*wire.Pending) {
	t.Helper()
	f.Run(t, "DELETE FROM outbox")
	for _, pending := range events {
		f.Run(t, insertion(pending))
	}
}

// rows counts those of the outbox, and of its dead letters.
func (f *fixture) rows(t *testing.T) string {
	t.Helper()
	return f.Value(t, "SELECT concat((SELECT count(*) FROM outbox), ' and ', (SELECT count(*) FROM outbox_dead))")
}

// sendable lists the sequence numbers of the events that a relay would send.
func sendable(batch source.Batch) (sequences []int64) {
	for _, pending := range batch.Events {
		if batch.Unfit[pending] == nil {
			sequences = append(sequences, pending.GetSequence())
		}
	}
	return sequences
}

func TestAReadFailsWithAnyOfItsSteps(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		f := newFixture(t, kind)
		f.fill(t, event(1, "a"))
		steps := f.tap.FailEach(t, func() error {
			batch, err := f.open(t).Read(t.Context(), nil)
			if (err == nil) != (len(batch.Events) == 1) {
				t.Errorf("it read %v, with the error %v", batch.Events, err)
			}
			return err
		})
		// A heartbeat covers only what was seen before it.
		read := slices.IndexFunc(steps, func(step string) bool {
			return strings.HasPrefix(step, "the end of") && strings.Contains(step, "ORDER BY 1 LIMIT")
		})
		if beat := slices.IndexFunc(steps, func(step string) bool { return strings.Contains(step, "decree_heartbeat") }); read < 0 || beat < read {
			t.Errorf("the rows are read by step %d, and the heartbeat is step %d", read, beat)
		}
	})
}

func TestEveryReadOfEventsHasItsOwnHeartbeat(t *testing.T) {
	f := newFixture(t, api.Database_postgres)
	f.fill(t, event(1, "a"), event(2, "b"))
	f.expectHeartbeats(t, false)
	f.Run(t, "INSERT INTO outbox (seq, "+eventtable.Fields+") SELECT n, n, 'order', n, 't', 'old' FROM generate_series(3, 20000) n")
	f.expectHeartbeats(t, true)
}

func (f *fixture) expectHeartbeats(t *testing.T, full bool) {
	t.Helper()
	f.tap.Before = nil
	table := f.open(t)
	for _, read := range []func(context.Context, []string) (source.Batch, error){table.Read, table.Heads} {
		for _, skip := range [][]string{nil, {"a"}} {
			f.tap.Before = nil
			if batch, err := read(t.Context(), skip); err != nil || batch.More != full {
				t.Fatalf("it read %d events: %v", len(batch.Events), err)
			}
			f.tap.Before = func(step string) error {
				if strings.Contains(step, "decree_heartbeat") {
					return dbtest.ErrInjected
				}
				return nil
			}
			if batch, err := read(t.Context(), skip); err == nil {
				t.Errorf("skipping %v, it read %d events with no heartbeat", skip, len(batch.Events))
			}
		}
	}
}

func TestARemovalFailsWithAnyOfItsSteps(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		f := newFixture(t, kind)
		f.tap.FailEach(t, func() error {
			f.fill(t, event(1, "a"), event(3, "a"))
			err := f.open(t).Remove(t.Context(), []*wire.Pending{event(1, "a"), event(2, "gone")})
			if _, some := errors.AsType[source.Undeleted](err); some {
				t.Errorf("a failure of the database is blamed on rows: %v", err)
			}
			return err
		})
		if left := f.Value(t, "SELECT sum(seq) FROM outbox"); left != "3" {
			t.Errorf("the rows that are left add up to %s, want only row 3", left)
		}
	})
}

func TestADeadLetterMovesWholeOrNotAtAll(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		f := newFixture(t, kind)
		f.fill(t, event(1, "a"), event(2, "a"))
		f.tap.FailEach(t, func() error {
			_, err := f.open(t).DeadLetter(t.Context(), event(1, "a"), "why")
			if rows := f.rows(t); err != nil && (rows != "2 and 0" || errors.Is(err, source.ErrGone)) || err == nil && rows != "1 and 1" {
				t.Fatalf("it gave %v, and the tables have %s rows", err, rows)
			}
			return err
		})

		// Somebody fixes the row between its copy and its delete.
		changed := false
		f.tap.Before = func(step string) error {
			if strings.Contains(step, "DELETE") && f.QueryRowContext(t.Context(), "SELECT seq FROM outbox FOR UPDATE NOWAIT").Scan(new(int)) == nil {
				changed = true
				f.Run(t, "UPDATE outbox SET payload = 'new'")
			}
			return nil
		}
		if _, err := f.open(t).DeadLetter(t.Context(), event(2, "a"), "why"); (err != nil) != changed {
			t.Errorf("the row was changed meanwhile: %t; moving it gave %v", changed, err)
		}
	})
}

func TestARowIsKnownByItsSeqAndItsIDTogether(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		f := newFixture(t, kind)
		delivered := []*wire.Pending{event(1, "a"), event(2, "a")}
		f.fill(t, &wire.Pending{Sequence: 1, Event: delivered[1].GetEvent()}, &wire.Pending{Sequence: 2, Event: delivered[0].GetEvent()})
		table := f.open(t)
		must(t, table.Remove(t.Context(), delivered))
		if _, err := table.DeadLetter(t.Context(), delivered[0], "why"); !errors.Is(err, source.ErrGone) || f.rows(t) != "2 and 0" {
			t.Errorf("moving it gave %v, and the tables have %s rows", err, f.rows(t))
		}
	})
}

func TestOnAnotherServerAnIDThatIsANumberRemovesNothing(t *testing.T) {
	f := newFixture(t, api.Database_postgres)
	f.create(t, "bigint")
	f.fill(t, event(1, "a"))
	table := f.open(t)
	batch, err := table.Read(t.Context(), nil)
	must(t, err)
	f.tap.Instead = map[string]string{xa.ServerQuery(f.Kind): "SELECT '" + f.binding.GetIdentity() + "', '', '', 'promoted', ''"}
	// These run beside the relay, and must not take the news from it.
	_, err = table.Count(t.Context())
	must(t, err)
	if _, err := table.DeadLetter(t.Context(), event(2, "a"), "why"); !errors.Is(err, source.ErrGone) {
		t.Fatal(err)
	}
	if err := table.Remove(t.Context(), batch.Events); !errors.Is(err, source.ErrReplaced) || f.rows(t) != "1 and 0" {
		t.Errorf("it gave %v, and the tables have %s rows", err, f.rows(t))
	}
	_, err = table.Read(t.Context(), nil)
	must(t, err)
	f.tap.Instead = nil
	if _, err := table.Read(t.Context(), nil); !errors.Is(err, source.ErrReplaced) {
		t.Errorf("a read on yet another server gave %v", err)
	}
}

func TestATableIsUsedOnlyOnItsPrimary(t *testing.T) {
	f := newFixture(t, api.Database_postgres)
	f.fill(t, event(1, "a"))
	identity := f.binding.GetIdentity()
	f.primary = &wire.Primary{Server: "00000002/1"}
	for what, c := range map[string]struct {
		identity, server string
		flaw             xa.Flaw
	}{
		"another database": {"other", "00000002/1", ""},
		"a standby":        {identity, "00000002/1", xa.Standby},
		"a former primary": {identity, "00000001/1", ""},
	} {
		f.tap.Instead = map[string]string{xa.ServerQuery(f.Kind): fmt.Sprintf("SELECT '%s', '%s', '', '%s', ''", c.identity, string(c.flaw), c.server)}
		batch, err := f.open(t).Read(t.Context(), nil)
		if err == nil || f.open(t).Remove(t.Context(), []*wire.Pending{event(1, "a")}) == nil {
			t.Errorf("on %s it read %v, or removed an event", what, batch.Events)
		}
	}
}

func TestAReadHasOnlyCommittedEventsInOrder(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		f := newFixture(t, kind)
		f.fill(t, event(10, "a"), event(9, "a"), event(5, "c"), event(4, "b"), event(3, "b"), event(2, "a"), event(11, "A"))
		tx, err := f.BeginTx(t.Context(), nil)
		must(t, err)
		_, err = tx.ExecContext(t.Context(), insertion(event(1, "open")))
		must(t, err)
		if kind == api.Database_mysql { // on the tap's one connection
			_, err = f.tap.ExecContext(t.Context(), "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
			must(t, err)
		}
		table := f.open(t)
		for _, c := range []struct {
			read func(context.Context, []string) (source.Batch, error)
			skip []string
			want []int64
		}{
			{table.Read, nil, []int64{2, 3, 4, 5, 9, 10, 11}},
			{table.Read, []string{"a", "c"}, []int64{3, 4, 11}},
			{table.Heads, nil, []int64{2, 3, 5, 11}},
			{table.Heads, []string{"a"}, []int64{3, 5, 11}},
		} {
			if batch, err := c.read(t.Context(), c.skip); err != nil || !slices.Equal(sendable(batch), c.want) {
				t.Errorf("skipping %v, it read %v, want %v: %v", c.skip, sendable(batch), c.want, err)
			}
		}
		must(t, tx.Rollback())
	})
}

func TestWhatIsReadTheWrongWayIsNotSent(t *testing.T) {
	f := newFixture(t, api.Database_postgres)
	f.fill(t, event(1, "a"))
	table := f.open(t)
	for _, row := range []string{"1, -1, '1', 'order', 'a', 't', NULL", "NULL, -1, '1', 'order', 'a', 't', 'old'"} {
		f.tap.Instead = map[string]string{"CASE WHEN false THEN -1": "SELECT " + row}
		if batch, _ := table.Read(t.Context(), nil); len(sendable(batch)) > 0 {
			t.Errorf("it would send the row %s", row)
		}
	}
	f.tap.Instead = nil
	_, err := table.Read(t.Context(), nil)
	must(t, err)
	f.Run(t, "ALTER TABLE outbox ADD COLUMN decree_payload text DEFAULT 'new'")
	var payloads []string
	for range 2 {
		batch, err := table.Read(t.Context(), nil)
		must(t, err)
		for _, pending := range batch.Events {
			payloads = append(payloads, pending.GetEvent().GetPayload())
		}
	}
	if !slices.Equal(slices.Compact(payloads), []string{"new"}) {
		t.Errorf("from the altered table it read %q", payloads)
	}
}

func TestARunningRelayTakesNothingFromAnUnfitTable(t *testing.T) {
	changes := map[api.Database][]string{
		api.Database_postgres: {"ALTER TABLE outbox ALTER payload TYPE float USING 1", "CREATE RULE keep AS ON DELETE TO outbox DO INSTEAD NOTHING"},
		api.Database_mysql:    {"ALTER TABLE outbox ENGINE = MyISAM", "ALTER TABLE outbox DROP PRIMARY KEY, MODIFY seq text"},
	}
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		f := newFixture(t, kind)
		for _, change := range append(changes[kind], "ALTER TABLE outbox DROP COLUMN payload", "ALTER TABLE outbox ADD COLUMN status varchar(9) DEFAULT 'SENT'",
			"ALTER TABLE outbox ADD COLUMN cause bigint, ADD FOREIGN KEY (cause) REFERENCES outbox (seq) ON DELETE CASCADE") {
			f.create(t, "varchar(99)")
			f.Run(t, insertion(event(1, "a")), change)
			if batch, _ := f.open(t).Read(t.Context(), nil); len(sendable(batch)) > 0 {
				t.Errorf("after %s, it would send %v", change, batch.Events)
			}
		}
	})
}
