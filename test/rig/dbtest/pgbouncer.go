package dbtest

import (
	"errors"
	"os"
	"testing"

	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/test/rig/clustertest"
)

// PgBouncer returns a pooler that lasts as long as the test. If the program is not installed,
// it skips the test, or fails it where CI is set.
func PgBouncer(t *testing.T, server *localdb.Server, settings ...string) *localdb.PgBouncer {
	t.Helper()
	pooler, err := server.StartPgBouncer(clustertest.Context(t), settings...)
	if errors.Is(err, localdb.ErrNotInstalled) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	clustertest.Must(t, err)
	t.Cleanup(func() { clustertest.Must(t, pooler.Close()) })
	return pooler
}
