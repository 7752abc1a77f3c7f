package sink

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/workflow/callout"
)

var raiseMaxPayload = fmt.Sprintf("set max_payload: %d in the configuration of each nats-server, and restart it", maxMessageBytes)

// jetStream publishes to whichever stream takes the topic.
type jetStream struct {
	jetstream.JetStream
	topic topic
}

func openJetStream(t *Target, caller *callout.Caller) (Sink, error) {
	secret, err := t.readSecret(caller)
	if err != nil {
		return nil, err
	}
	// The relay connects again by itself, and only to the hosts that were allowed.
	options := []nats.Option{nats.Name("decree relay " + t.relay), nats.NoReconnect(), nats.IgnoreDiscoveredServers(),
		nats.Timeout(reachTimeout), nats.FlusherTimeout(reachTimeout), nats.PingInterval(reachTimeout),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})} // the default one prints
	switch t.secret.part {
	case partPassword:
		options = append(options, nats.UserInfo(t.user, secret))
	case partToken:
		options = append(options, nats.Token(secret))
	}
	if t.tls {
		options = append(options, nats.Secure(caller.TLS()))
	}
	conn, err := nats.Connect(strings.Join(t.hosts, ","), options...)
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(conn)
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &jetStream{js, t.topic}, nil
}

func (j *jetStream) Send(ctx context.Context, event *api.Event) error {
	subject, err := j.topic.of(event)
	if err != nil {
		return err
	}
	message := &nats.Msg{Subject: subject, Data: []byte(event.GetPayload()), Header: nats.Header{jetstream.MsgIDHeader: {api.EscapeHeader(event.GetId())}}}
	api.BrokerHeaders.Write(event, message.Header.Set)
	return within(ctx, func(ctx context.Context) error {
		_, err := j.PublishMsg(ctx, message)
		switch {
		case errors.Is(err, jetstream.ErrNoStreamResponse):
			return fmt.Errorf("no stream takes the subject %s", subject)
		case errors.Is(err, nats.ErrMaxPayload):
			return fmt.Errorf("its payload of %d bytes and its headers pass the server's max_payload of %d; %s", len(message.Data), j.Conn().MaxPayload(), raiseMaxPayload)
		}
		return err
	})
}

func (j *jetStream) Ping(ctx context.Context) error { return j.Conn().FlushWithContext(ctx) }

func (j *jetStream) Close() { j.Conn().Close() }
