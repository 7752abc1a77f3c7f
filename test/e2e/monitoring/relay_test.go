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

func TestEventsWithoutARelayShowUntilOneIsAdded(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	c, s := clustertest.Start(t, 3), startService(t)
	for _, aggregate := range []string{"alice", "bob", "bob"} { // on two shards
		c.Do(t, client.Emit(&api.Event{Aggregatetype: "account", Aggregateid: aggregate, Type: "opened"}))
	}
	const (
		backlog = `decree_relay_backlog_events{relay="(none)"}`
		oldest  = `decree_relay_oldest_seconds{relay="(none)"}`
	)
	for _, node := range c.Nodes {
		expectMetrics(t, node, samples{backlog: 3, oldest: positive})
	}
	b.open("http://" + c.Nodes[0].HTTP)
	b.expect("#verdict", "No relay drains 3 events on the shards")
	b.expect("#relays", `which hold 3 events. The oldest has waited [\d.]+ m?s`)
	b.photograph("unrelayed")

	must(t, c.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "events", Sink: s.URL + "/down"}))
	expectMetrics(t, c.Nodes[0], samples{backlog: absent, oldest: absent, `decree_relay_backlog_events{relay="events"}`: 3})
	b.expect("#relays", "^Outbox relays Relay .*events the shards failing 3")
}
