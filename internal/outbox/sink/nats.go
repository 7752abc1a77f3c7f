package sink

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/callout"
	"github.com/decree/decree/internal/rm/database"
)

// jetStream publishes to whichever stream takes the topic.
type jetStream struct {
	jetstream.JetStream
	topic topic
}

func openJetStream(t *Target, _ *callout.Caller) (Sink, error) {
	// The relay connects again by itself, and only to the hosts that were allowed.
	options := []nats.Option{nats.Name("decree relay " + t.relay), nats.NoReconnect(), nats.IgnoreDiscoveredServers(),
		nats.Timeout(reachTimeout), nats.FlusherTimeout(reachTimeout), nats.PingInterval(reachTimeout),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})} // the default one prints
	if password, given := t.user.Password(); given {
		options = append(options, nats.UserInfo(t.user.Username(), password))
	} else if t.user != nil {
		options = append(options, nats.Token(t.user.Username()))
	}
	if t.tls {
		options = append(options, nats.Secure())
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
		if errors.Is(err, jetstream.ErrNoStreamResponse) {
			return fmt.Errorf("no stream takes the subject %s", subject)
		}
		return err
	})
}

func (j *jetStream) Ping(ctx context.Context) error { return j.Conn().FlushWithContext(ctx) }

func (j *jetStream) Close() { j.Conn().Close() }

func (j *jetStream) diagnose(ctx context.Context) *api.Finding {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	subjects := j.topic.wildcard()
	stream, err := j.StreamNameBySubject(ctx, subjects)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return database.Finding("stream", false, "no stream takes "+subjects,
			fmt.Sprintf("nats stream add OUTBOX --subjects '%s' --defaults, or add that to a stream's subjects", subjects))
	case err != nil:
		return database.Finding("stream", false, "JetStream does not list its streams: "+err.Error(),
			"start nats-server with --jetstream, and let this user publish to $JS.API.STREAM.NAMES")
	default:
		return database.Finding("stream", true, stream, "")
	}
}
