package failover

import (
	"sync"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/internal/outbox/eventtable"
	"github.com/decree/decree/test/rig/clustertest"
)

// The new primary lacks a row that is being delivered, and gives its number to another.
func TestARelayKeepsARowThatHasTheNumberOfALostOne(t *testing.T) {
	t.Parallel()
	b := newBank(t, api.Database_mysql, localdb.Asynchronous)
	table, err := eventtable.Parse(b.db.Kind, eventtable.DefaultName)
	must(t, err)
	b.db.Run(t, `CREATE TABLE outbox (id bigint AUTO_INCREMENT PRIMARY KEY, aggregatetype varchar(255), aggregateid varchar(255),
		type varchar(255), payload text, created_at timestamp DEFAULT now())`, table.Dead().Create())
	reached, gate := make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(gate) })
	in := b.listen(t, sync.OnceFunc(func() { close(reached); <-gate }))
	defer release()
	b.cutOff(t)
	b.db.Run(t, emit("lost"))
	<-reached
	b.pair.FailOver(t)
	b.db.Run(t, emit("kept"))
	release()
	clustertest.Eventually(t, func() error {
		return expect(b.db.Value(t, "SELECT count(*) FROM outbox") == "0", "the outbox is not empty")
	})
	if !in.has("kept") {
		t.Error("the row was deleted, and not delivered")
	}
}
