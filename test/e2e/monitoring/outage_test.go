package monitoring

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestDashboardMarksWhatIsNotCurrent(t *testing.T) {
	t.Parallel()
	b, c := startBrowser(t), clustertest.Start(t, 1)
	node := c.Nodes[0]
	beginWithoutLease(t, c, "payout-88", api.MaxTimeout)
	b.open("http://" + node.HTTP + "/#name=payout-88")
	b.expect("#lookup", "^Transaction payout-88 open")
	const every = `[...document.querySelectorAll("main .card:not(:empty, [hidden])")].every((card) => getComputedStyle(card, "::before").content.includes("Not current") === %t)`
	expectOutage := func() {
		t.Helper()
		b.await(fmt.Sprintf(every, true))
		b.expect("#verdict", "^This node does not answer. What follows is from")
		b.await(`document.title.startsWith("Alert")`)
	}
	b.expect("#verdict", "^All is well")
	b.await(fmt.Sprintf(every, false))

	// A node that hangs refuses no connection.
	node.Signal(syscall.SIGSTOP)
	expectOutage()
	node.Signal(syscall.SIGCONT)
	b.expect("#verdict", "^All is well")
	b.await(fmt.Sprintf(every, false))
	b.expect("#lookup", "^Transaction payout-88 open Abort for good") // and not its replica's word, as during an election

	localcluster.Kill(node)
	expectOutage()
	b.photograph("stale")
	b.press("#lookup", "abort-name", "Abort “payout-88” for good?")
	b.click("#confirm-yes")
	b.expect("#confirm-error", "^Not confirmed, so it may or may not have taken effect")
	b.click("#confirm-no")
	// What is on show must not pass for the answer to another question.
	b.choose("refund-3", "^Lookup “refund-3” cannot be looked up: the node does not answer.$")
	b.click(`[data-state="stuck"]`)
	b.expect("#sagas", "^Sagas They cannot be listed")
}

func TestDashboardSaysWhatAnOutageStops(t *testing.T) {
	t.Parallel()
	b, c := startBrowser(t), clustertest.Start(t, 3, "--shards", "1", "--replicas", "1", "--shard-nodes", "n3", "--quota", "1MiB")
	b.open("http://" + c.Nodes[0].HTTP)
	b.expect("#verdict", "^All is well")
	c.Do(t, client.Put("most", strings.Repeat("x", 850<<10)))
	b.expect("#verdict .warn", "^Running out of room. shard-0 has used 85. KiB of 1.0 MiB")
	for i, size := 0, 512<<10; size >= 1<<10; i++ {
		if _, err := c.Client.Do(t.Context(), client.Put(fmt.Sprint(i), strings.Repeat("x", size))); errors.Is(err, client.ErrFull) {
			size /= 2
		} else {
			must(t, err)
		}
	}
	b.expect("#verdict .bad", "^Needs an operator now. shard-0 is full, at .* of 1.0 MiB; delete data or run decree config set quota.$")
	b.expect("#groups", "of 1 MiB full$")
	localcluster.Kill(c.Nodes[2])
	b.expect("#verdict .bad", "^Outage: keys on shard-0 cannot be read or written. .* n3 is unreachable. One more failure can stop coordinator.$")
	b.photograph("shard-lost")
	c.Revive(t)
	localcluster.Kill(c.Nodes[1])
	b.expect("#verdict", "n2 is unreachable. One more failure can stop coordinator.$")

	localcluster.Kill(c.Nodes[0])
	b.open("http://" + c.Nodes[2].HTTP)
	b.expect("#verdict .bad", "^Outage: no transaction that has a name, .* can commit. This node reaches no majority of coordinator. Sagas and relays stand still.")
}
