package sink

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"net"
	"net/http"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/callout"
)

// webhook posts CloudEvents 1.0, in the binary mode of their HTTP binding.
type webhook struct {
	target *Target
	caller *callout.Caller
}

func openWebhook(t *Target, caller *callout.Caller) (Sink, error) {
	return &webhook{t, caller}, nil
}

func (w *webhook) Send(ctx context.Context, event *api.Event) error {
	topic, err := w.target.topic.of(event)
	if err != nil {
		return err
	}
	header := http.Header{"Ce-Specversion": {"1.0"}, "Ce-Source": {"/decree/outbox/" + w.target.relay}, "Ce-Topic": {topic},
		"Ce-Partitionkey": {api.EscapeHeader(event.GetAggregateid())}, "Idempotency-Key": {api.EscapeHeader(event.GetId())}}
	api.CloudEventHeaders.Write(event, header.Set)
	switch payload := event.GetPayload(); {
	case json.Valid([]byte(payload)):
		header.Set("Content-Type", "application/json")
	case payload != "":
		header.Set("Content-Type", "application/octet-stream")
	}
	done, err := w.caller.Admit(ctx, w.target.webhook) // the wait is no part of a send's time
	if err != nil {
		return err
	}
	defer done()
	return within(ctx, func(ctx context.Context) error {
		return w.caller.Post(ctx, w.target.webhook, header, event.GetPayload())
	})
}

// Ping only connects, since any request might be taken for an event.
func (w *webhook) Ping(ctx context.Context) error {
	conn, err := w.target.dial(ctx, w.target.hosts[0])
	if err == nil {
		_ = conn.Close() // nothing was sent
	}
	return err
}

func (*webhook) Close() {}

func (t *Target) dial(ctx context.Context, host string) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: reachTimeout}
	if t.tls {
		return (&tls.Dialer{NetDialer: dialer}).DialContext(ctx, "tcp", host)
	}
	return dialer.DialContext(ctx, "tcp", host)
}
