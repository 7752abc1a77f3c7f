package sink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/singleflight"
)

// How long a topic's check counts, if it passed and if it failed. The second only spares the brokers one for each event.
const passLife, failureLife = 10 * time.Second, 100 * time.Millisecond

// errTopicUnseen means that there is nothing to check yet.
var errTopicUnseen = errors.New("the broker does not list the topic yet, so its replicas cannot be checked")

// gate remembers the checks of topics. A topic may appear or change at any time, so those of outbox add are not enough.
type gate struct {
	check   func(ctx context.Context, topic string) error
	flights singleflight.Group

	mu      sync.Mutex
	results map[string]gateResult
}

type gateResult struct {
	err     error
	expires time.Time
}

// admit returns nil if the topic's acknowledgement is enough to delete an event.
func (g *gate) admit(ctx context.Context, topic string) error {
	g.mu.Lock()
	last := g.results[topic]
	g.mu.Unlock()
	if time.Now().Before(last.expires) {
		return last.err
	}
	_, err, _ := g.flights.Do(topic, func() (any, error) {
		err := g.check(ctx, topic)
		g.remember(topic, err)
		return nil, err
	})
	return err
}

// forget is for a topic that has been made anew, perhaps with other settings.
func (g *gate) forget(topic string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.results, topic)
}

func (g *gate) remember(topic string, err error) {
	if errors.Is(err, errTopicUnseen) { // the next send may create it
		return
	}
	now, life := time.Now(), passLife
	if err != nil {
		life = failureLife
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.results, func(_ string, r gateResult) bool { return now.After(r.expires) })
	g.results[topic] = gateResult{err, now.Add(life)}
}

func (k *kafka) checkTopic(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	request := kmsg.NewMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	metadata, err := askAny(ctx, k.batched, request, (*kmsg.MetadataRequest).RequestWith)
	if err != nil {
		return fmt.Errorf("checking the topic %s: %w", name, err)
	}
	if len(metadata.Topics) == 0 || len(metadata.Topics[0].Partitions) == 0 {
		return errTopicUnseen // or it is forbidden, which a send tells
	}
	topics, err := k.describeTopics(ctx, len(metadata.Brokers), metadata.Topics)
	if err != nil {
		return fmt.Errorf("checking the topic %s: %w", name, err)
	}
	if errors.Is(topics[0].undescribed, kerr.UnknownTopicOrPartition) { // another broker answered, which is behind
		return errTopicUnseen
	}
	if detail, fix := topics[0].risk(); detail != "" {
		return fmt.Errorf("%s; %s", detail, fix)
	}
	return nil
}
