package monitoring

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

// beginWithoutLease opens a transaction that only its time-out ends.
func beginWithoutLease(t *testing.T, c clustertest.Cluster, name string, timeout time.Duration) {
	t.Helper()
	body := strings.NewReader(fmt.Sprintf(`{"name": %q, "timeout_ms": %d}`, name, timeout.Milliseconds()))
	response, err := http.Post("http://"+c.Nodes[0].HTTP+"/v1/begin", "application/json", body)
	must(t, err)
	if must(t, response.Body.Close()); response.StatusCode != http.StatusOK {
		t.Fatal(response.Status)
	}
}

func TestDashboardFindsWhatAnOperatorLooksFor(t *testing.T) {
	t.Parallel()
	b, c := startBrowser(t), clustertest.Start(t, 1)
	beginWithoutLease(t, c, "slow", time.Millisecond)
	for i := range 50 {
		beginWithoutLease(t, c, fmt.Sprint("open-", i), api.MaxTimeout)
	}
	for _, name := range []string{"paid", "spaced "} {
		_, err := c.Client.DoNamed(t.Context(), name, transfer()...)
		must(t, err)
	}
	page := "http://" + c.Nodes[0].HTTP
	b.open(page)
	b.choose("slow", "^Transaction slow last attempt aborted .*timed_out: .* Its name is still free")
	b.photograph("timed-out")
	b.choose(" paid ", "^Transaction paid committed")
	b.choose("spaced ", "^Transaction spaced committed")
	b.choose("spaced", "Nothing is on record under “spaced”")
	b.open(page + "/#name=" + url.QueryEscape("\u200bpaid\u00a0\t\n"))
	b.expect("#lookup", "^Transaction paid committed")

	b.await(`document.querySelectorAll("#doubt tbody tr").length === 50`)
	youngest, prepared := leaveInDoubt(t, c, "youngest", client.Put("carol", "1"))
	b.expect("#doubt", "1 younger not shown")
	b.choose("youngest", "^Transaction youngest open .* "+prepared.Shards[0]+" its owner Abort…$")
	b.choose(youngest.ID()+" ", "^Transaction "+youngest.ID()+" open .* its owner Abort…$")
}
