package outbox

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestADeadLetterKeepsTheBytes(t *testing.T) {
	clustertest.Parallel(t)
	type letter struct {
		table, columns, values string
		// dead changes the dead-letter table, which add must then refuse.
		dead string
		// kept reads the payload in hex.
		kept, id, want string
	}
	for kind, letters := range map[api.Database][]letter{api.Database_postgres: {
		{"texts", "id text, payload json", `'é', '{"b":1,  "ë":2}'`, "", "encode(convert_to(payload, 'UTF8'), 'hex')", "é", `{"b":1,  "ë":2}`},
		{"blobs", "id bytea, payload bytea", "uuid_send('" + uuid1 + `'), '\x00ff'`, "", "encode(payload::bytea, 'hex')", uuid1, "\x00\xff"},
		{"objects", "id int, payload oid", `1, lo_from_bytea(0, '\x00ff')`, "ALTER payload TYPE varchar(2)", "encode(payload::bytea, 'hex')", "1", "\x00\xff"},
		{"raw", "id int, payload bytea", `1, '\x00ff'`, "DROP error, ALTER payload TYPE bytea USING NULL", "encode(payload, 'hex')", "1", "\x00\xff"},
	}, api.Database_mysql: {
		{"texts", "id varchar(9) CHARACTER SET latin1, payload text CHARACTER SET utf16", "'é', 'Zoë'", "", "LOWER(HEX(payload))", "é", "Zoë"},
		{"blobs", "id binary(16), payload blob", unhexed(uuid1) + ", x'00ff'", "MODIFY payload tinytext, ENGINE = MyISAM", "LOWER(HEX(payload))", uuid1, "\x00\xff"},
	}} {
		t.Run(kind.String(), func(t *testing.T) {
			s := setUpSite(t, kind, map[api.Database]string{api.Database_postgres: "LATIN1"}[kind])
			if kind == api.Database_postgres {
				s.db.Run(t, "ALTER ROLE "+s.account+" SET lo_compat_privileges = on")
			}
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "не сейчас", http.StatusConflict) }))
			defer server.Close()
			for _, c := range letters {
				t.Run(c.table, func(t *testing.T) {
					s.script(t, fmt.Sprintf("CREATE TABLE %s (%s, aggregatetype text, aggregateid text, type text, seq serial PRIMARY KEY, created_at timestamp NULL);"+
						"INSERT INTO %[1]s VALUES (%[3]s, 'o', 'a', 't', 1, NULL); %s GRANT TRIGGER ON %[1]s TO %[5]s", c.table, c.columns, c.values, s.ddl(t, c.table, true), s.account))
					if c.dead != "" {
						s.db.Run(t, "ALTER TABLE "+c.table+"_dead "+c.dead)
						refusal := s.add(t, c.table, server.URL, false)
						if !strings.Contains(fmt.Sprint(refusal), c.table+"_dead has no") {
							t.Fatal(refusal)
						}
						s.follow(t, refusal)
					}
					must(t, s.add(t, c.table, server.URL, false))
					s.await(t, func(r *api.Relay) bool { return r.GetFailingCount() == 1 })
					place, err := s.Client.DeadLetterEvent(t.Context(), "r", c.id)
					must(t, err)
					want := fmt.Sprintf("%s o a t %x 0", c.id, c.want)
					if got := s.db.Value(t, "SELECT concat_ws(' ', id, aggregatetype, aggregateid, type, "+c.kept+", (SELECT count(*) FROM "+c.table+")) FROM "+place); got != want {
						t.Errorf("got %q, want %q", got, want)
					}
				})
			}
		})
	}
}

func TestAggregatesAndRowsAreToldApartByTheirBytes(t *testing.T) {
	clustertest.Parallel(t)
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		s := setUpSite(t, kind, "")
		// Each column takes the first two values for the same, or stores them otherwise than they are shown.
		types := map[string][2]string{"varchar(9) CHARACTER SET latin1": {"'é'", "'É '"}, "binary(16)": {unhexed(uuid1), unhexed(uuid2)}, "int(5) ZEROFILL": {"1", "2"}}
		if kind == api.Database_postgres {
			types = map[string][2]string{"numeric": {"1.0", "1.00"}, "bytea": {"uuid_send('" + uuid1 + "')", "uuid_send('" + uuid2 + "')"}, "char(9)": {"'a'", "'b'"}}
		}
		for declared, values := range types {
			t.Run(declared, func(t *testing.T) {
				// More than a batch waits behind the first row. The last has its seq, and an id that compares as equal.
				s.script(t, fmt.Sprintf("DROP TABLE IF EXISTS outbox; CREATE TABLE outbox (id %s, aggregateid %[1]s, aggregatetype text, type text, payload text, seq int);"+
					"CREATE INDEX ranks ON outbox (seq); GRANT SELECT, DELETE ON outbox TO %s;", declared, s.account)+
					"INSERT INTO outbox VALUES "+strings.Repeat(fmt.Sprintf("(%s, %[1]s, 'o', 'poison', '', 1), ", values[0]), 1100)+
					fmt.Sprintf("(%s, %[1]s, 'o', 'free', '', 1), (%[1]s, %[1]s, 'o', 'free', '', 2)", values[1]))
				url, hook := startHook(t, func(_ *http.Request, e *api.Event) bool { return e.GetType() == "free" })
				must(t, s.add(t, "outbox", url, true))
				s.await(t, func(r *api.Relay) bool { return r.GetDelivered() == 2 && r.GetBacklog() <= 1100 })
				if left := s.db.Value(t, "SELECT count(*) FROM outbox WHERE type = 'poison'"); left != "1100" || len(hook()) != 2 {
					t.Errorf("%s rows are left, and the sink has %v", left, hook())
				}
			})
		}
	})
}

func TestATableThatIsAlteredUnderARelay(t *testing.T) {
	clustertest.Parallel(t)
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		s := setUp(t, kind, 1)
		url, hook := startHook(t, nil)
		s.relayTo(t, url)
		const insert = "INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload) VALUES (%s, 'o', 'a', 't', %s)"
		s.db.Run(t, fmt.Sprintf(insert, "'"+uuid1+"'", "'1'"))
		s.await(t, drained)
		if kind == api.Database_postgres {
			s.db.Run(t, "ALTER TABLE outbox ALTER payload TYPE oid USING NULL", fmt.Sprintf(insert, "'"+uuid2+"'", "lo_from_bytea(0, 'Zoë')"))
		} else {
			s.db.Run(t, "ALTER TABLE outbox MODIFY id binary(16)", fmt.Sprintf(insert, unhexed(uuid2), `'"Zoë"'`))
		}
		want := []string{uuid1 + "|o|a|t|1", uuid2 + "|o|a|t|" + map[api.Database]string{api.Database_postgres: "Zoë", api.Database_mysql: `"Zoë"`}[kind]}
		hook.expectExactly(t, want...)
		s.await(t, drained)

		s.db.Run(t, "ALTER TABLE outbox ADD COLUMN sent boolean", "INSERT INTO outbox (id, aggregatetype, aggregateid, type, sent) VALUES ("+
			map[api.Database]string{api.Database_postgres: "DEFAULT", api.Database_mysql: "'x'"}[kind]+", 'o', 'a', 't', true)")
		s.await(t, func(r *api.Relay) bool { return strings.Contains(r.String(), "marks rows as sent") })
		hook.expectExactly(t, want...)
	})
}

func TestAdviceNamesTheTableThatWasMeant(t *testing.T) {
	clustertest.Parallel(t)
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		s := setUp(t, kind, 1)
		s.db.Run(t, "CREATE VIEW pending AS SELECT * FROM outbox")
		url, hook := startHook(t, nil)
		for _, table := range []string{"Outbox", "pending"} {
			t.Run(table, func(t *testing.T) {
				refusal := s.add(t, table, url, false)
				meant := regexp.MustCompile(`add the relay with --table ([\w.]+)`).FindStringSubmatch(fmt.Sprint(refusal))
				if meant == nil {
					t.Fatal(refusal)
				}
				s.emit(t, event("a/"+table))
				must(t, s.add(t, meant[1], url, false))
				s.await(t, drained)
			})
		}
		hook.expect(t, "a/Outbox", "a/pending")
	})
}
