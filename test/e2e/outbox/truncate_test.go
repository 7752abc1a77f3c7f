package outbox

import (
	"fmt"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestPostgreSQLRefusesToTruncateEvents(t *testing.T) {
	clustertest.Parallel(t)
	s := setUp(t, api.Database_postgres, 1)
	refuses := func() {
		t.Helper()
		if _, err := s.db.ExecContext(t.Context(), "TRUNCATE outbox"); !strings.Contains(fmt.Sprint(err), "has events that were not delivered") {
			t.Fatalf("TRUNCATE gave %v", err)
		}
	}
	s.db.Run(t, "TRUNCATE outbox")
	s.emit(t, event("a/1"))
	refuses()

	// A table that has only the trigger for deletes is relayed, and gets the other from the DDL.
	s.db.Run(t, "DROP TRIGGER decree_guard_truncate ON outbox")
	url, hook := startHook(t, nil)
	s.relayTo(t, url)
	hook.expect(t, "a/1")
	s.await(t, drained)
	must(t, s.Client.RemoveRelay(t.Context(), "r"))
	s.db.Run(t, s.table.DDL()...)
	s.emit(t, event("a/2"))
	refuses()
	s.db.Run(t, "DELETE FROM outbox", "TRUNCATE outbox")
}
