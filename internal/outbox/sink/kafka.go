package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/callout"
)

var mechanisms = map[string]func(user, password string) sasl.Mechanism{
	"plain": func(user, password string) sasl.Mechanism {
		return plain.Auth{User: user, Pass: password}.AsMechanism()
	},
	"scram-sha-256": func(user, password string) sasl.Mechanism {
		return scram.Auth{User: user, Pass: password}.AsSha256Mechanism()
	},
	"scram-sha-512": func(user, password string) sasl.Mechanism {
		return scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
	},
}

// kafka has the client's defaults: all in-sync replicas acknowledge, and a key's partition is the one that Java's client picks.
type kafka struct {
	*kgo.Client
	topic  topic
	caller *callout.Caller
}

func openKafka(t *Target, caller *callout.Caller) (Sink, error) {
	options := []kgo.Opt{kgo.SeedBrokers(t.hosts...), kgo.ClientID("decree"), kgo.AllowAutoTopicCreation(),
		// An idempotent send that gets no answer never returns. And its sequence numbers start anew after a
		// purge, so that the broker may take a new event for a duplicate. Order rests on acknowledgements anyway.
		kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(5),
		// A broker names others, which have to be allowed too.
		kgo.Dialer(func(ctx context.Context, _, host string) (net.Conn, error) {
			if err := caller.Permit(host); err != nil {
				return nil, err
			}
			return t.dial(ctx, host)
		})}
	if t.user != nil {
		password, _ := t.user.Password()
		options = append(options, kgo.SASL(mechanisms[cmp.Or(t.sasl, "plain")](t.user.Username(), password)))
	}
	client, err := kgo.NewClient(options...)
	return &kafka{client, t.topic, caller}, err
}

func (k *kafka) Send(ctx context.Context, event *api.Event) error {
	topic, err := k.topic.of(event)
	if err != nil {
		return err
	}
	record := &kgo.Record{Topic: topic, Key: []byte(event.GetAggregateid()), Value: []byte(event.GetPayload())}
	api.BrokerHeaders.Write(event, func(name, value string) {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	})
	return within(ctx, func(ctx context.Context) error {
		err := k.ProduceSync(ctx, record).FirstErr()
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			return fmt.Errorf("the broker has no topic %s, and does not create it", topic)
		}
		if errors.Is(err, kerr.UnknownTopicID) { // it was made anew, and the client would keep its old id for ever
			k.PurgeTopicsFromProducing(topic)
		}
		return err
	})
}

// Ping also finds a broker that sends would wait for in vain, since it is not allowed.
func (k *kafka) Ping(ctx context.Context) error {
	metadata, err := k.metadata(ctx)
	if err != nil {
		return err
	}
	for _, broker := range metadata.Brokers {
		if err := k.caller.Permit(net.JoinHostPort(broker.Host, fmt.Sprint(broker.Port))); err != nil {
			return err
		}
	}
	return nil
}

// metadata asks all brokers at once, since one that is silent would take up all the time.
func (k *kafka) metadata(ctx context.Context) (_ *kmsg.MetadataResponse, err error) {
	type answer struct {
		metadata *kmsg.MetadataResponse
		err      error
	}
	brokers := append(k.SeedBrokers(), k.DiscoveredBrokers()...)
	answers := make(chan answer, len(brokers))
	for _, broker := range brokers {
		go func() {
			request := kmsg.NewPtrMetadataRequest()
			request.Topics = []kmsg.MetadataRequestTopic{} // nil would ask for all
			metadata, err := request.RequestWith(ctx, broker)
			answers <- answer{metadata, err}
		}()
	}
	for range brokers {
		each := <-answers
		if each.err == nil {
			return each.metadata, nil
		}
		err = cmp.Or(err, each.err)
	}
	return nil, err
}
