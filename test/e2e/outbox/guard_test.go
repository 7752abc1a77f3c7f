package outbox

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestATableHasOneRelayUnderAnyName(t *testing.T) {
	clustertest.Parallel(t)
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		server := dbtest.Shared(t, kind)
		db, other := dbtest.Create(t, server, outboxOf(kind).DDL()...), dbtest.Create(t, server, outboxOf(kind).DDL()...)
		s := scene{Cluster: clustertest.Start(t, 1, "--resource", "app="+db.URL, "--resource", "alias="+db.URL, "--resource", "other="+other.URL), db: db}
		hook, _ := startHook(t, nil)
		s.relayTo(t, hook)
		must(t, s.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "other", Resource: "other", Sink: hook}))

		qualified := db.Value(t, map[api.Database]string{api.Database_postgres: "SELECT current_schema()", api.Database_mysql: "SELECT DATABASE()"}[kind]) + ".outbox"
		const objection = "the relay r drains that outbox already"
		for resource, table := range map[string]string{"app": qualified, "alias": "outbox"} {
			for _, force := range []bool{false, true} {
				err := s.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "again", Resource: resource, Table: table, Sink: hook, Force: force})
				if !strings.Contains(fmt.Sprint(err), objection) {
					t.Errorf("%s in %s, forced %v: %v", table, resource, force, err)
				}
			}
		}
		if kind == api.Database_mysql {
			return // it knows a table by its name, so that even a missing one is refused
		}
		db.Run(t, "ALTER TABLE outbox RENAME TO hidden")
		must(t, s.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "forced", Resource: "alias", Sink: hook, Force: true}))
		db.Run(t, "ALTER TABLE hidden RENAME TO outbox")
		if diagnosis, err := s.Client.Diagnose(t.Context()); !strings.Contains(diagnosis.String(), objection) {
			t.Errorf("the doctor says %v, %v", diagnosis, err)
		}
	})
}

func TestRowSecurityStopsARelayAndSaysSo(t *testing.T) {
	clustertest.Parallel(t)
	db := dbtest.Create(t, dbtest.Shared(t, api.Database_postgres), outboxOf(api.Database_postgres).DDL()...)
	role := "relay_" + db.Value(t, "SELECT current_database()")
	db.Run(t, "CREATE ROLE "+role+" LOGIN PASSWORD 'relay'", "GRANT ALL ON outbox, outbox_dead TO "+role, "ALTER TABLE outbox ENABLE ROW LEVEL SECURITY")
	asRole, err := url.Parse(db.URL)
	must(t, err)
	asRole.User = url.UserPassword(role, "relay")
	s := scene{clustertest.Start(t, 1, "--resource", "app="+asRole.String()), db, outboxOf(api.Database_postgres)}
	s.emit(t, event("a/1"))
	sink, hook := startHook(t, nil)
	request := &api.AddRelayRequest{Name: "r", Resource: "app", Sink: sink}
	if err := s.Client.AddRelay(t.Context(), request); !strings.Contains(fmt.Sprint(err), "BYPASSRLS") {
		t.Errorf("want the fix, got %v", err)
	}
	request.Force = true
	must(t, s.Client.AddRelay(t.Context(), request))
	s.await(t, func(r *api.Relay) bool { return strings.Contains(r.GetError(), "row-level security") })
	db.Run(t, "ALTER ROLE "+role+" BYPASSRLS")
	hook.expect(t, "a/1")
}
