package outbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localkafka"
	"github.com/decree/decree/test/rig/clustertest"
)

// kafka is three real brokers, which its tests share since they are slow to start.
type kafka struct{ *localkafka.Cluster }

func TestARealKafka(t *testing.T) {
	clustertest.Parallel(t)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	cluster, err := localkafka.Start(ctx, 3)
	if errors.Is(err, localkafka.ErrUnavailable) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	must(t, err)
	defer func() { must(t, cluster.Close()) }()
	k := kafka{cluster}
	t.Run("takes the largest event", k.takesTheLargestEvent)
	t.Run("takes a password from a file", k.takesAPasswordFromAFile)
	t.Run("loses nothing with a broker killed", k.losesNothingWithABrokerKilled)
	t.Run("is sent nothing that one broker could lose", k.isSentNothingThatOneBrokerCouldLose)
	t.Run("has a compacted topic refused", k.hasACompactedTopicRefused)
}

// topic makes the topic of an aggregate type. Its log checks that an aggregate's events have its key, and one partition.
func (k kafka) topic(t *testing.T, aggregatetype string, partitions int32) (string, log) {
	t.Helper()
	topic := "outbox.event." + aggregatetype
	must(t, k.CreateTopic(clustertest.Context(t), topic, partitions, len(k.Brokers)))
	must(t, k.Configure(clustertest.Context(t), topic, "min.insync.replicas", "2"))
	return topic, func() (events []*api.Event) {
		records, err := k.Records(clustertest.Context(t), topic)
		must(t, err)
		homes := map[string]int32{}
		for _, record := range records {
			event, err := api.BrokerHeaders.Read(func(name string) string {
				return string(record.Headers[slices.IndexFunc(record.Headers, func(h kgo.RecordHeader) bool { return h.Key == name })].Value)
			}, record.Value)
			must(t, err)
			key := string(record.Key)
			if home, seen := homes[key]; key != event.GetAggregateid() || seen && home != record.Partition {
				t.Errorf("%.200v has the key %s, in partition %d", event, key, record.Partition)
			}
			homes[key], events = record.Partition, append(events, event)
		}
		return events
	}
}

func ofType(aggregatetype string, events ...*api.Event) []*api.Event {
	for _, each := range events {
		each.Aggregatetype = aggregatetype
	}
	return events
}

// noise is random bytes, or random printable ASCII: neither has repeats to compress.
func noise(size int, binary bool) string {
	data := make([]byte, size)
	_, _ = rand.Read(data) // it never fails
	for i := 0; i < size && !binary; i++ {
		data[i] = '!' + data[i]%94
	}
	return string(data)
}

// largest has everything at its limit, and headers that grow threefold by escaping.
func largest(aggregatetype string, binary bool) *api.Event {
	label := strings.Repeat("%", api.MaxEventLabelBytes)
	return &api.Event{Id: rand.Text() + label[:api.MaxEventIDBytes-len(rand.Text())], Aggregatetype: aggregatetype, Aggregateid: label, Type: label, Payload: noise(api.MaxValueBytes, binary)}
}

func (k kafka) takesTheLargestEvent(t *testing.T) {
	topic, events := k.topic(t, "large", 1)
	s := setUp(t, api.Database_postgres, 1, "--shards", "1")
	// Only a table's payload can be binary.
	s.db.Run(t, "ALTER TABLE outbox ALTER payload TYPE bytea USING NULL, ALTER id TYPE text, ALTER aggregateid TYPE text, ALTER type TYPE text")
	emit := func(events ...*api.Event) {
		tx, err := s.db.BeginTx(t.Context(), nil)
		must(t, err)
		for _, e := range events {
			_, err := tx.ExecContext(t.Context(), "INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload) VALUES ($1, 'large', $2, $3, $4)",
				e.GetId(), e.GetAggregateid(), e.GetType(), []byte(e.GetPayload()))
			must(t, err)
		}
		must(t, tx.Commit())
	}
	s.relayTo(t, "kafka://"+k.Brokers[0].Open)
	arrives := func(want *api.Event) {
		t.Helper()
		s.await(t, func(r *api.Relay) bool { return drained(r) && s.db.Value(t, "SELECT count(*) FROM outbox") == "0" })
		if !slices.ContainsFunc(events(), func(got *api.Event) bool { return proto.Equal(got, want) }) {
			t.Errorf("the topic lacks %.100v", want)
		}
	}
	text := largest("large", false)
	emit(text)
	arrives(text)

	// Under a lower limit, events that fit one by one pass at their first try, though their batch does not.
	must(t, k.Configure(clustertest.Context(t), topic, "max.message.bytes", "10000"))
	small, _ := series(0, 50, 50)
	for _, each := range small {
		each.Id, each.Payload = rand.Text(), noise(5000, true)
	}
	binary := largest("large", true)
	emit(append(small, binary)...)
	relay := s.await(t, func(r *api.Relay) bool {
		if slices.ContainsFunc(r.GetFailing(), func(f *api.FailingEvent) bool { return f.GetId() != binary.GetId() }) {
			t.Fatalf("a small event fails: %.1000v", r)
		}
		return r.GetDelivered() == 51 && r.GetFailingCount() == 1
	})
	why := relay.GetFailing()[0].GetError()
	advice := regexp.MustCompile(`payload of 1048576 bytes is too large .* --topic ` + topic + ` --add-config (\S+)=(\d+)$`).FindStringSubmatch(why)
	if advice == nil {
		t.Fatalf("the event fails with %q", why)
	}
	must(t, k.Configure(clustertest.Context(t), topic, advice[1], advice[2]))
	_, err := s.Client.RetryEvents(t.Context(), "r", "")
	must(t, err)
	arrives(binary)
}

func (k kafka) takesAPasswordFromAFile(t *testing.T) {
	_, events := k.topic(t, "guarded", 2)
	salted, wrong := "p@ss/"+rand.Text(), rand.Text()
	must(t, k.SetPassword(clustertest.Context(t), salted))
	broker, file := k.Brokers[0].Guarded, newSecretFile(t, wrong)
	s := onShards(t, "--allow-secret", broker+"=file:"+string(file))
	said := s.refuses(t, "kafka://"+url.UserPassword(localkafka.User, k.Password).String()+"@"+broker, "password_file=")
	var labels []string
	for mechanism, password := range map[string]string{"plain": k.Password, "scram-sha-256": salted, "scram-sha-512": salted} {
		sink := fmt.Sprintf("kafka://%s@%s?sasl=%s&password_file=%s", localkafka.User, broker, mechanism, file)
		file.set(t, wrong)
		said += s.refuses(t, sink, "refuses the login")
		file.set(t, password)
		s.relayTo(t, sink)
		labels = append(labels, mechanism+"/1")
		s.emit(t, ofType("guarded", event(mechanism+"/1"))...)
		s.await(t, drained)
		s.keepsSecret(t, "password_file=", password[5:])
		must(t, s.Client.RemoveRelay(t.Context(), "r"))
	}
	events.expect(t, labels...)
	if strings.Contains(said, wrong) || strings.Contains(said, k.Password) {
		t.Errorf("a password is in %q", said)
	}
}

func (k kafka) losesNothingWithABrokerKilled(t *testing.T) {
	topic, events := k.topic(t, "order", 4)
	victim := k.Brokers[1]
	if leaders, err := k.Leaders(t.Context(), topic); !slices.Contains(leaders, victim.ID) {
		t.Fatalf("the leaders are %v, %v", leaders, err)
	}
	first, second := rand.Text(), rand.Text()
	must(t, k.SetPassword(clustertest.Context(t), first))
	file := newSecretFile(t, first)
	s := setUp(t, api.Database_postgres, 1, "--shards", "1", "--allow-secret", "127.0.0.1=file:"+string(file))
	s.relayTo(t, fmt.Sprintf("kafka://%s@%s,%s?sasl=scram-sha-512&password_file=%s", localkafka.User, k.Brokers[0].Guarded, victim.Guarded, file))
	var labels []string
	emit := func(count int) {
		more, names := series(len(labels), len(labels)+count, 12)
		s.emit(t, more...)
		labels = append(labels, names...)
	}
	// kill strikes while events are on their way, and has more follow.
	kill := func(brokers ...*localkafka.Broker) {
		before := uint64(len(labels))
		emit(600)
		s.await(t, func(r *api.Relay) bool { return r.GetDelivered() > before })
		for _, broker := range brokers {
			broker.Kill()
		}
		t.Logf("%s events were left at the kill", s.db.Value(t, "SELECT count(*) FROM outbox"))
		emit(120)
	}
	allArrive := func() {
		t.Helper()
		s.await(t, func(r *api.Relay) bool { return drained(r) && r.GetDelivered() >= uint64(len(labels)) })
		events.expect(t, labels...)
	}

	kill(victim) // the others take its partitions over
	allArrive()

	// The controller goes too. Both come back from their disks, and want a new password of the relay's new connections.
	must(t, k.SetPassword(clustertest.Context(t), second))
	file.set(t, second)
	kill(k.Brokers[0])
	must(t, k.Restart(clustertest.Context(t)))
	allArrive()

	unknown := ofType("unknown", event("b/1"))
	s.emit(t, unknown...)
	s.await(t, func(r *api.Relay) bool {
		// A later try ends otherwise than the first, inside the client.
		return r.GetFailingCount() == 1 && r.GetFailing()[0].GetTries() > 1 && strings.Contains(r.GetFailing()[0].GetError(), "no topic outbox.event.unknown")
	})
}
