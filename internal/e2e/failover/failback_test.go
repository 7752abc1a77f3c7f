package failover

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/localcluster/clustertest"
	"github.com/decree/decree/internal/localdb"
	"github.com/decree/decree/internal/localdb/dbtest"
)

// The first primary has never heard of its successor's timeline, takes the same number, and has the longer log.
func TestPostgresPromotedToItsSuccessorsTimeline(t *testing.T) {
	t.Parallel()
	pair := dbtest.OwnPair(t, api.Database_postgres, localdb.Asynchronous)
	db := pair.Database(t, schema...)
	b := start(t, db, pair.URLAs(localdb.Admin, db.Name), "--failover-window", "1h")
	b.pair = pair
	first := pair.Primary()
	data, err := first.Value(t.Context(), "SHOW data_directory")
	must(t, err)
	b.cutOff(t)
	db.Run(t, "CREATE TABLE filler AS SELECT generate_series(1, 50000)")
	pair.FailOver(t)
	b.commit(t, db, "lost")
	must(t, os.WriteFile(filepath.Join(data, "standby.signal"), nil, 0o644))
	pair.Do(t, first.Restart)
	pair.FailOver(t)
	clustertest.Eventually(t, func() error {
		got := b.heuristics(t)
		return expect(slices.Equal(got, []string{"lost:lost"}) || slices.Equal(got, []string{"lost:maybe_lost"}), "the heuristic outcomes are %v", got)
	})
}
