package conformance

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/decree/decree/api"
)

const firstEvent, secondEvent = "00000000-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002"

// relay returns the first event that a relay delivers from a resource's outbox, or from that of the shards.
func (s suite) relay(t *testing.T, resource string) *api.Event {
	t.Helper()
	events := make(chan *api.Event, 1)
	sink := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // the test compares it
		if event, err := api.CloudEventHeaders.Read(r.Header.Get, body); err == nil {
			select {
			case events <- event:
			default:
			}
		}
	}))
	defer sink.Close()
	name := "from" + resource
	must(t, s.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: name, Resource: resource, Sink: sink.URL}))
	defer func() { must(t, s.Client.RemoveRelay(t.Context(), name)) }()
	return await(t, events)
}

func (s suite) outbox(t *testing.T, d *driver) {
	id := s.account(t, 1000)
	for _, via := range d.vias(t) {
		s.orders.Run(t, "DELETE FROM outbox")
		d.do(t, "transfer", fields{"via": via, "id": id, "amount": "1", "event": firstEvent, "fail": true}).fails(t, "own")
		d.do(t, "transfer", fields{"via": via, "id": id, "amount": "1", "event": secondEvent}).commits(t)
		if got := s.orders.Value(t, "SELECT coalesce(string_agg(id::text, ' '), '') FROM outbox"); got != secondEvent {
			t.Fatalf("through %s the outbox has %q, want only the event that committed", via, got)
		}
	}
	if event := s.relay(t, "orders"); event.GetId() != secondEvent {
		t.Errorf("the table's relay delivered %v", event)
	}

	const payload = `{"n": 9007199254740993, "text": "世界"}`
	emit := func(payload string) fields { return fields{"op": "emit", "key": "ann", "value": []byte(payload)} }
	d.execute(t, "", emit("{}"), fields{"op": "at_least", "key": "none", "number": "1"}).fails(t, "aborted", "check_failed")
	d.execute(t, "", emit(payload)).commits(t)
	if event := s.relay(t, ""); event.GetPayload() != payload || event.GetAggregateid() != "ann" || event.GetAggregatetype() != "test" || event.GetType() != "test" {
		t.Errorf("the shards' relay delivered %v", event)
	}
}

func (s suite) inbox(t *testing.T, d *driver) {
	id := s.account(t, 100)
	for _, resource := range []string{"orders", "billing"} {
		consume := func(event, amount string) reply {
			return d.do(t, "consume", fields{"resource": resource, "event": event, "id": id, "amount": amount})
		}
		r := consume(firstEvent, "-500")
		r.check(t, r.Error != nil, "the constraint's error")
		for i, event := range []string{firstEvent, secondEvent, firstEvent, secondEvent} {
			r := consume(event, "30").succeeds(t)
			r.check(t, r.Duplicate == (i >= 2), "a duplicate only the second time")
		}
	}
	s.expectBalances(t, id, 160, 160)
}
