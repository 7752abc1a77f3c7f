package outbox

import (
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

// session runs statements on a connection of its own, and leaves that open.
func (s scene) session(t *testing.T, statements ...string) *sql.Conn {
	t.Helper()
	s.db.SetMaxIdleConns(0) // to MySQL's guard, one that has emitted is a writer's
	conn, err := s.db.Conn(t.Context())
	must(t, err)
	t.Cleanup(func() { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) }) // that closes it, whatever its state
	run(t, conn, statements...)
	return conn
}

func run(t *testing.T, conn *sql.Conn, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if _, err := conn.ExecContext(t.Context(), statement); err != nil {
			t.Fatalf("%s: %v", statement, err)
		}
	}
}

func TestARowThatCannotBeDeletedHoldsBackOnlyItsAggregate(t *testing.T) {
	clustertest.Parallel(t)
	const lock = "SELECT seq FROM outbox WHERE seq = 2 FOR UPDATE"
	type hold struct {
		name, says string
		take       []string
		// release runs on the same connection.
		release string
	}
	common := []hold{
		{"a lock", "locked", []string{"BEGIN", lock}, "COMMIT"},
		{"a delete that rolls back", "locked", []string{"BEGIN", "DELETE FROM outbox WHERE seq = 2"}, "ROLLBACK"},
		{"a foreign key", "cannot be deleted", []string{"CREATE TABLE notes (event bigint, FOREIGN KEY (event) REFERENCES outbox (seq))", "INSERT INTO notes VALUES (2)"}, "DROP TABLE notes"},
	}
	holds := map[api.Database][]hold{api.Database_postgres: {
		{"a prepared branch", "locked", []string{"BEGIN", lock, "PREPARE TRANSACTION 'held'"}, "COMMIT PREPARED 'held'"},
		{"a shared lock", "locked", []string{"BEGIN", "SELECT FROM outbox WHERE seq = 2 FOR KEY SHARE"}, "COMMIT"},
		{"a trigger", "still there", []string{"CREATE TRIGGER keep BEFORE DELETE ON outbox FOR EACH ROW WHEN (OLD.seq = 2) EXECUTE FUNCTION keep()"}, "DROP TRIGGER keep ON outbox"},
	}, api.Database_mysql: {
		{"a prepared branch", "locked", []string{"XA START 'held'", "UPDATE outbox SET payload = '[]' WHERE seq = 2", "XA END 'held'", "XA PREPARE 'held'"}, "XA ROLLBACK 'held'"},
		{"a gap lock", "locked", []string{"BEGIN", lock, "SELECT seq FROM outbox WHERE seq = 0 FOR UPDATE"}, "COMMIT"},
		{"a lock in another index", "locked", []string{"CREATE UNIQUE INDEX ids ON outbox (id)", "BEGIN", "SELECT id FROM outbox WHERE id = '" + uuid1 + "' LOCK IN SHARE MODE"}, "COMMIT"},
	}}
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		s := setUpSite(t, kind, "")
		if kind == api.Database_postgres {
			s.db.Run(t, "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'")
		}
		for _, h := range append(holds[kind], common...) {
			t.Run(h.name, func(t *testing.T) {
				s.script(t, "DROP TABLE IF EXISTS outbox;"+s.ddl(t, "outbox", true))
				held := event("a/1")
				held.Id = uuid1
				s.emit(t, event("b/1"), held, event("c/1"))
				conn := s.session(t, h.take...)
				url, hook := startHook(t, nil)
				must(t, s.add(t, "outbox", url, true))
				relay := s.await(t, func(r *api.Relay) bool { return r.GetFailingCount() == 1 && r.GetBacklog() == 1 })
				if f := relay.GetFailing()[0]; f.GetId() != uuid1 || !strings.HasPrefix(f.GetError(), "delivered, but") || !strings.Contains(f.GetError(), h.says) || relay.GetError() != "" {
					t.Errorf("the relay shows as %v", relay)
				}
				if _, err := s.Client.DeadLetterEvent(t.Context(), "r", uuid1); !strings.Contains(fmt.Sprint(err), h.says) {
					t.Errorf("moving it gave %v", err)
				}
				second, other := event("a/2"), event("b/2")
				// MariaDB's lock in the index of ids covers the gap below, where a random one may fall.
				second.Id, other.Id = "f"+uuid1[1:], "e"+uuid1[1:]
				s.emit(t, second, other)
				hook.expect(t, "a/1", "b/1", "b/2", "c/1")
				run(t, conn, h.release)
				hook.expect(t, "a/1", "a/2", "b/1", "b/2", "c/1")
				if s.await(t, drained); len(hook()) != 5 || s.db.Value(t, "SELECT count(*) FROM outbox_dead") != "0" {
					t.Errorf("something was sent twice, or moved: %v", hook())
				}
			})
		}
		t.Run("300 locks", func(t *testing.T) {
			events, labels := series(0, 300, 300)
			s.script(t, "DROP TABLE outbox;"+s.ddl(t, "outbox", true))
			s.emit(t, append(events, event("free/1"))...)
			conn := s.session(t, "BEGIN")
			for seq := range events {
				run(t, conn, fmt.Sprint("SELECT seq FROM outbox WHERE seq = ", seq+1, " FOR UPDATE"))
			}
			url, hook := startHook(t, nil)
			must(t, s.add(t, "outbox", url, false))
			s.await(t, func(r *api.Relay) bool { return r.GetFailingCount() == 300 })
			s.emit(t, event("free/2"))
			hook.expect(t, append(labels, "free/1", "free/2")...)
			run(t, conn, "COMMIT")
			if s.await(t, drained); len(hook()) != 302 {
				t.Errorf("302 events took %d deliveries", len(hook()))
			}
		})
	})
}
