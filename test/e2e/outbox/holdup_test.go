package outbox

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestAFullShardLetsItsFailingEventGo(t *testing.T) {
	clustertest.Parallel(t)
	s := scene{Cluster: clustertest.Start(t, 1, "--shards", "1", "--quota", "256KiB")}
	url, _ := startHook(t, func(_ *http.Request, e *api.Event) bool { return e.GetType() != "poison" })
	s.relayTo(t, url)
	poison, behind := event("a/poison"), event("a/behind")
	poison.Id, poison.Payload, behind.Payload = "poison", strings.Repeat("x", 4000), strings.Repeat("x", 2000)
	s.emit(t, poison)
	var err error
	for err == nil {
		_, err = s.Client.Do(t.Context(), client.Emit(behind))
	}
	if !errors.Is(err, client.ErrAborted) || !strings.Contains(err.Error(), "the shard is full") {
		t.Fatal(err)
	}
	s.await(t, func(r *api.Relay) bool { return r.GetFailingCount() == 1 })
	_, err = s.Client.DeadLetterEvent(t.Context(), "r", "poison")
	must(t, err)
	s.await(t, drained)
}

func TestHangingAggregatesWithBacklogsHoldBackNoOther(t *testing.T) {
	clustertest.Parallel(t)
	s := setUp(t, api.Database_postgres, 1)
	hanging, free := context.WithCancel(t.Context())
	defer free()
	url, hook := startHook(t, func(_ *http.Request, e *api.Event) bool {
		if e.GetType() == "slow" {
			<-hanging.Done()
		}
		return true
	})
	s.db.Run(t, "INSERT INTO outbox (aggregatetype, aggregateid, type) SELECT 'order', (n / 1000)::text, 'slow' FROM generate_series(0, 19999) n")
	s.emit(t, event("free/1"))
	s.relayTo(t, url)
	hook.expect(t, "free/1")
}

func TestAFailingAggregateWithABinaryIDHoldsBackNoOther(t *testing.T) {
	clustertest.Parallel(t)
	s := setUp(t, api.Database_mysql, 1)
	url, hook := startHook(t, func(_ *http.Request, e *api.Event) bool { return e.GetType() != "poison" })
	s.db.Run(t, "ALTER TABLE outbox MODIFY aggregateid varbinary(16) NOT NULL",
		"INSERT INTO outbox (aggregatetype, aggregateid, type) VALUES "+strings.Repeat("('order', x'ff01', 'poison'), ", 1100)+"('order', 'free', '1')")
	s.relayTo(t, url)
	hook.expect(t, "free/1")
}
