package client

import (
	"context"

	"github.com/decree/decree/api"
)

// Emit puts an event in the shards' outbox, if the request commits. Events with
// one aggregateid are delivered in the order of their commits.
func Emit(event *api.Event) Op { return Op{&api.Operation{Kind: &api.Operation_Emit{Emit: event}}} }

// AddRelay checks an outbox and a sink, and has the cluster drain the one into
// the other. Adding the same relay again changes nothing.
func (c *Client) AddRelay(ctx context.Context, relay *api.AddRelayRequest) error {
	_, err := change(ctx, c, api.DecreeClient.AddRelay, relay)
	return err
}

// RemoveRelay stops a relay. What it has not delivered stays in the outbox.
func (c *Client) RemoveRelay(ctx context.Context, name string) error {
	_, err := change(ctx, c, api.DecreeClient.RemoveRelay, &api.RemoveRelayRequest{Name: name})
	return err
}

// Relays lists the relays, with their backlogs and failing events.
func (c *Client) Relays(ctx context.Context) (*api.ListRelaysResponse, error) {
	return ask(ctx, c, api.DecreeClient.ListRelays, &api.ListRelaysRequest{})
}

// RetryEvents makes a failing event's next try now, or that of all if the id is empty. It counts them.
func (c *Client) RetryEvents(ctx context.Context, relay, id string) (int, error) {
	response, err := change(ctx, c, api.DecreeClient.RetryEvents, &api.RetryEventsRequest{Relay: relay, Event: id})
	return int(response.GetRetried()), err
}

// DeadLetterEvent moves a failing event out of its aggregate's way, and tells where it is now.
func (c *Client) DeadLetterEvent(ctx context.Context, relay, id string) (place string, _ error) {
	response, err := change(ctx, c, api.DecreeClient.DeadLetterEvent, &api.DeadLetterEventRequest{Relay: relay, Event: id})
	return response.GetPlace(), err
}
