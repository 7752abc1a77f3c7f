package sink

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/workflow/callout"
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
	address, err := w.target.webhookURL(w.caller)
	if err != nil {
		return err
	}
	return within(ctx, func(ctx context.Context) error {
		err := w.caller.Post(ctx, address, header, event.GetPayload())
		// An error page may quote the request's URL, in any encoding, and errors are listed, logged and dead-lettered.
		if status, ok := errors.AsType[*callout.StatusError](err); ok && (w.target.secret.ref != "" || w.target.exposed != "") {
			status.Body = nil
		}
		return err
	})
}

// validQuery is NAME=VALUE&..., in the characters that a URL's query may have.
var validQuery = regexp.MustCompile(`^[\w.~%-]+=[\w.~%!$&'()*+,;=:@/?-]*$`)

// webhookURL has the secret as it is now. A webhook's connections outlast a rotation, so each request reads it.
func (t *Target) webhookURL(caller *callout.Caller) (string, error) {
	if err := caller.Check(t.webhook); err != nil || t.secret.ref == "" {
		return t.webhook, err
	}
	query, err := t.readSecret(caller)
	if err != nil {
		return "", err
	}
	if !validQuery.MatchString(query) {
		return "", fmt.Errorf("the secret in %s must be NAME=VALUE&... on one line, percent-encoded as in a URL", t.secret.ref)
	}
	return t.webhook + query, caller.Check(t.webhook + query)
}

// Ping only connects, since any request might be taken for an event.
func (w *webhook) Ping(ctx context.Context) error {
	if err := w.target.permitted(w.caller); err != nil {
		return err
	}
	conn, err := w.target.dial(ctx, w.caller, w.target.hosts[0])
	if err == nil {
		_ = conn.Close() // nothing was sent
	}
	return err
}

func (*webhook) Close() {}

func (t *Target) dial(ctx context.Context, caller *callout.Caller, host string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	if t.tls {
		return (&tls.Dialer{Config: caller.TLS()}).DialContext(ctx, "tcp", host)
	}
	return caller.Dial(ctx, host)
}
