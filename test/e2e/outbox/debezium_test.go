package outbox

import (
	"fmt"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

// writeAsForDebezium returns nil if a transaction that inserts an event and deletes it is refused, and told why.
func (s scene) writeAsForDebezium(t *testing.T, table string, between ...string) error {
	t.Helper()
	id := api.NewEventID()
	conn := s.session(t, append([]string{"BEGIN", "SAVEPOINT s",
		"INSERT INTO " + table + " (id, aggregatetype, aggregateid, type) VALUES ('" + id + "', 'order', 'vanishing', '1')"}, between...)...)
	defer conn.Close()
	defer run(t, conn, "ROLLBACK")
	if _, err := conn.ExecContext(t.Context(), "DELETE FROM "+table+" WHERE id = '"+id+"'"); !strings.Contains(fmt.Sprint(err), "would never be delivered: leave the DELETE to the relay") {
		return fmt.Errorf("the delete gave %w", err)
	}
	return nil
}

func TestAWriterThatDeletesItsOwnEventFails(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		s := setUpSite(t, kind, "")
		insert := func(table, label string) string {
			e := event(label)
			return fmt.Sprintf("INSERT INTO %s (aggregatetype, aggregateid, type) VALUES ('order', '%s', '%s')", table, e.GetAggregateid(), e.GetType())
		}
		t.Run("a new table", func(t *testing.T) {
			s.script(t, s.ddl(t, "outbox", true)+s.ddl(t, "outbox", true))
			must(t, s.writeAsForDebezium(t, "outbox"))
			must(t, s.writeAsForDebezium(t, "outbox", "RELEASE SAVEPOINT s", insert("outbox", "other/1")))

			// An operator's transaction may delete what others have written, even after it began.
			operator := s.session(t, "BEGIN", insert("outbox", "a/1"))
			s.session(t, insert("outbox", "gone/1"), insert("outbox", "old/1"))
			run(t, operator, "DELETE FROM outbox WHERE aggregateid = 'gone'", "COMMIT")

			// This is how a relay of the first release deletes.
			seq, id := s.db.Value(t, "SELECT max(seq) FROM outbox"), s.db.Value(t, "SELECT id FROM outbox WHERE aggregateid = 'old'")
			deletion := "DELETE FROM outbox WHERE seq = ANY('{%s}'::bigint[]) AND concat(id) = ANY('{%s}'::text[])"
			if kind == api.Database_mysql {
				deletion = "DELETE o FROM outbox AS o FORCE INDEX (`PRIMARY`) WHERE seq IN (%s) AND id IN ('%s')"
			}
			node, err := dburl.Open(s.db.Server.URLAs(s.account, s.db.Name))
			must(t, err)
			defer node.Close()
			_, err = node.ExecContext(t.Context(), fmt.Sprintf(deletion, seq, id))
			must(t, err)

			url, hook := startHook(t, nil)
			if err := s.add(t, "outbox", url, false); err != nil {
				if product, _ := s.db.Product(t.Context()); !strings.HasPrefix(product, "MySQL") || !strings.Contains(err.Error(), "GRANT TRIGGER") {
					t.Fatal(err)
				}
				s.follow(t, err)
				must(t, s.add(t, "outbox", url, false))
			}
			s.await(t, drained)
			hook.expect(t, "a/1")
		})
		t.Run("an old table that the node may not alter", func(t *testing.T) {
			s.script(t, s.ddl(t, "plain", false)+insert("plain", "a/1"))
			url, hook := startHook(t, nil)
			refusal := s.add(t, "plain", url, false)
			if !strings.Contains(fmt.Sprint(refusal), "lacks its guard") {
				t.Fatal(refusal)
			}
			must(t, s.add(t, "plain", url, true)) // as after an upgrade
			must(t, s.add(t, "plain", url, false))
			s.await(t, drained)
			hook.expect(t, "a/1")
			unguarded := func() bool {
				diagnosis, err := s.Client.Diagnose(t.Context())
				must(t, err)
				return strings.Contains(diagnosis.String(), "lacks its guard")
			}
			if !unguarded() {
				t.Error("the doctor does not miss the guard")
			}
			if s.follow(t, refusal); unguarded() {
				t.Error("the doctor still misses the guard")
			}
			must(t, s.writeAsForDebezium(t, "plain"))
		})
		for table, force := range map[string]bool{"added": false, "upgraded": true} {
			t.Run("an old table that the node may alter, "+table, func(t *testing.T) {
				s.script(t, s.ddl(t, table, false)+"GRANT TRIGGER ON "+table+" TO "+s.account+";"+
					map[api.Database]string{api.Database_postgres: "GRANT CREATE ON SCHEMA public TO " + s.account, api.Database_mysql: "SET GLOBAL log_bin_trust_function_creators = 1"}[kind])
				url, hook := startHook(t, nil)
				must(t, s.add(t, table, url, force))
				if force {
					clustertest.Eventually(t, func() error { return s.writeAsForDebezium(t, table) })
				}
				must(t, s.writeAsForDebezium(t, table))
				s.db.Run(t, insert(table, "a/1"))
				s.await(t, drained)
				hook.expect(t, "a/1")
			})
		}
	})
}
