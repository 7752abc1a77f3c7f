package monitoring

import (
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestARelaysBacklogShowsUntilItIsDelivered(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	c, s := clustertest.Start(t, 1), startService(t)
	must(t, c.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "events", Sink: s.URL + "/down"}))
	for _, id := range []string{"<b>1</b>", "2", "3"} {
		c.Do(t, client.Emit(&api.Event{Id: id, Aggregatetype: "order", Aggregateid: "17", Type: "paid", Payload: "{}"}))
	}
	const (
		backlog = `decree_relay_backlog_events{relay="events"}`
		oldest  = `decree_relay_oldest_seconds{relay="events"}`
		failing = `decree_relay_failing_events{relay="events"}`
	)
	expectMetrics(t, c.Nodes[0], samples{backlog: 3, oldest: positive, failing: 1})
	b.open("http://" + c.Nodes[0].HTTP)
	b.expect("#verdict", "The relay events is failing")
	b.expect("#relays", `events the shards failing 3 [\d.]+ m?s .*event <b>1</b> of 17, try \d+: .*503`)
	b.photograph("relay")

	s.mended.Store(true)
	expectMetrics(t, c.Nodes[0], samples{backlog: 0, oldest: 0, failing: 0})
	b.expect("#relays", "events the shards delivering 0 –$")
	must(t, c.Client.RemoveRelay(t.Context(), "events"))
	expectMetrics(t, c.Nodes[0], samples{backlog: absent})
}
