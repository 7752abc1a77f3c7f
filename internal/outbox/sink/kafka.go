package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"golang.org/x/sync/semaphore"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/workflow/callout"
)

// mechanism is the SASL of the sink's URL. It asks for the password at each connection.
func (t *Target) mechanism(caller *callout.Caller) sasl.Mechanism {
	if hash := scramHashes[t.sasl]; hash != nil {
		return hash(func(context.Context) (scram.Auth, error) {
			password, err := t.readSecret(caller)
			return scram.Auth{User: t.user, Pass: password}, err
		})
	}
	return plain.Plain(func(context.Context) (plain.Auth, error) {
		password, err := t.readSecret(caller)
		return plain.Auth{User: t.user, Pass: password}, err
	})
}

var scramHashes = map[string]func(func(context.Context) (scram.Auth, error)) sasl.Mechanism{"scram-sha-256": scram.Sha256, "scram-sha-512": scram.Sha512}

// kafka has the client's defaults: all in-sync replicas acknowledge, and a key's partition is the one that Java's client picks.
//
// A broker's limit on size is on a whole batch, after compression. So a record that was refused for its size may only
// have had large neighbours, or may fit if it is packed harder. It gets a second try, alone and with gzip.
type kafka struct {
	batched *kgo.Client
	// alone has one record at a time: that of the holder of turn. It connects only once it is needed.
	alone  *kgo.Client
	turn   *semaphore.Weighted
	topic  topic
	caller *callout.Caller
	gate   *gate
	// brokers has as its keys each HOST:PORT that was dialled.
	brokers *sync.Map
}

func openKafka(t *Target, caller *callout.Caller) (Sink, error) {
	brokers := new(sync.Map)
	options := []kgo.Opt{kgo.SeedBrokers(t.hosts...), kgo.ClientID("decree"), kgo.AllowAutoTopicCreation(),
		// An idempotent send that gets no answer never returns. And its sequence numbers start anew after a
		// purge, so that the broker may take a new event for a duplicate. Order rests on acknowledgements anyway.
		kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(5),
		// A broker names others, which have to be allowed too.
		kgo.Dialer(func(ctx context.Context, _, host string) (net.Conn, error) {
			if err := caller.Permit(host); err != nil {
				return nil, err
			}
			brokers.Store(host, nil)
			return t.dial(ctx, caller, host)
		})}
	if t.secret.part != "" {
		options = append(options, kgo.SASL(t.mechanism(caller)))
	}
	batched, err := kgo.NewClient(options...)
	if err != nil {
		return nil, err
	}
	// A broker's default limit is 12 bytes over the largest payload, which leaves no room for headers. Snappy, the
	// client's default, shortens only repeats; gzip shortens any text.
	alone, err := kgo.NewClient(append(options, kgo.ProducerBatchMaxBytes(maxMessageBytes), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.GzipCompression()))...)
	if err != nil {
		batched.Close()
		return nil, err
	}
	k := &kafka{batched: batched, alone: alone, turn: semaphore.NewWeighted(1), topic: t.topic, caller: caller, brokers: brokers}
	k.gate = &gate{check: k.checkTopic, results: map[string]gateResult{}}
	return k, nil
}

func (k *kafka) dialled() (hosts []string) {
	for host := range k.brokers.Range {
		hosts = append(hosts, host.(string))
	}
	return hosts
}

func (k *kafka) Send(ctx context.Context, event *api.Event) error {
	topic, err := k.topic.of(event)
	if err != nil {
		return err
	}
	switch err := k.gate.admit(ctx, topic); {
	case err == nil:
		return k.send(ctx, topic, event)
	case !errors.Is(err, errTopicUnseen):
		return err
	}
	// The send may create the topic, and its acknowledgement counts only if that passes.
	switch err := k.send(ctx, topic, event); {
	case errors.Is(err, errUnacknowledged): // the client gives up on a topic quickly only the first time
		return noTopic(topic)
	case err != nil:
		return err
	}
	return k.gate.admit(ctx, topic)
}

func noTopic(topic string) error {
	return fmt.Errorf("the broker has no topic %s, and does not create it", topic)
}

func (k *kafka) send(ctx context.Context, topic string, event *api.Event) error {
	if err := k.produce(ctx, k.batched, topic, event); !tooLarge(err) {
		return err
	}
	if err := k.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer k.turn.Release(1)
	if err := k.produce(ctx, k.alone, topic, event); !tooLarge(err) {
		return err
	}
	return fmt.Errorf("its payload of %d bytes is too large for the topic; raise the limit with kafka-configs.sh --bootstrap-server BROKER --alter --topic %s --add-config max.message.bytes=%d",
		len(event.GetPayload()), topic, maxMessageBytes)
}

func tooLarge(err error) bool { return errors.Is(err, kerr.MessageTooLarge) }

func (k *kafka) produce(ctx context.Context, client *kgo.Client, topic string, event *api.Event) error {
	record := &kgo.Record{Topic: topic, Key: []byte(event.GetAggregateid()), Value: []byte(event.GetPayload())}
	api.BrokerHeaders.Write(event, func(name, value string) {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	})
	return within(ctx, func(ctx context.Context) error {
		err := client.ProduceSync(ctx, record).FirstErr()
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			return noTopic(topic)
		}
		if errors.Is(err, kerr.UnknownTopicID) { // it was made anew, and the client would keep its old id for ever
			k.gate.forget(topic)
			client.PurgeTopicsFromProducing(topic)
		}
		return err
	})
}

func (k *kafka) Close() {
	k.batched.Close()
	k.alone.Close()
}

// Ping also finds a broker that sends would wait for in vain, since it is not allowed.
func (k *kafka) Ping(ctx context.Context) error {
	request := kmsg.NewMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{} // nil would ask for all
	metadata, err := askAny(ctx, k.batched, request, (*kmsg.MetadataRequest).RequestWith)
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

// askAny asks all brokers at once, since one that is silent would take up all the time. Each gets its own
// copy of the request, in which the client sets that broker's version.
func askAny[Request, Response any](ctx context.Context, client *kgo.Client, request Request,
	ask func(*Request, context.Context, kmsg.Requestor) (*Response, error),
) (_ *Response, err error) {
	type answer struct {
		response *Response
		err      error
	}
	// A cancel closes a connection under other requests, so the slower brokers get a moment.
	// No longer, or requests would queue at a silent one, ahead of the producer's own.
	const grace = 250 * time.Millisecond
	asking, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer func() { time.AfterFunc(grace, cancel) }()
	brokers := append(client.SeedBrokers(), client.DiscoveredBrokers()...)
	answers := make(chan answer, len(brokers))
	for _, broker := range brokers {
		go func() {
			own := request
			response, err := ask(&own, asking, broker)
			answers <- answer{response, err}
		}()
	}
	for range brokers {
		select {
		case each := <-answers:
			if each.err == nil {
				return each.response, nil
			}
			err = cmp.Or(err, each.err)
		case <-ctx.Done():
			return nil, cmp.Or(err, ctx.Err())
		}
	}
	return nil, err
}
