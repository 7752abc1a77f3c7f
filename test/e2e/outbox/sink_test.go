package outbox

import (
	"crypto/rand"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client/barrier"
	"github.com/decree/decree/internal/local/localnats"
	"github.com/decree/decree/test/rig/clustertest"
)

// awkward has text that means something in a header or a subject.
var awkward = &api.Event{Id: "1\r\nX-Extra: 1", Aggregatetype: "a.* >", Aggregateid: "é 100%\n", Type: "\"t\"\r\n\r\n", Payload: `{"n": 1}`}

func TestAWebhookGetsSignedCloudEvents(t *testing.T) {
	clustertest.Parallel(t)
	key, keyFile := rand.Text(), filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(keyFile, []byte(key), 0o600))
	s := scene{Cluster: clustertest.Start(t, 1, "--service-key-file", keyFile, "--service-header", "127.0.0.1=Authorization: Bearer x")}
	headers := make(chan http.Header, 1)
	server := httptest.NewServer(barrier.Signed([]byte(key), http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { headers <- r.Header })))
	defer server.Close()
	s.relayTo(t, server.URL+"/events?tenant=17")
	s.emit(t, awkward)
	if relay := s.await(t, drained); relay.GetSink() != server.URL+"/events" {
		t.Errorf("the sink shows as %s", relay.GetSink())
	}
	got := <-headers
	got.Del(api.SignatureHeader)
	const id, aggregate = "1%0D%0AX-Extra:%201", "%C3%A9%20100%25%0A"
	if diff := cmp.Diff(http.Header{"Ce-Specversion": {"1.0"}, "Ce-Id": {id}, "Ce-Source": {"/decree/outbox/r"}, "Ce-Type": {"%22t%22%0D%0A%0D%0A"},
		"Ce-Subject": {aggregate}, "Ce-Partitionkey": {aggregate}, "Ce-Aggregatetype": {"a.*%20>"}, "Ce-Topic": {"outbox.event.a____"}, "Idempotency-Key": {id},
		"Content-Type": {"application/json"}, "Content-Length": {"8"}, "User-Agent": {"decree"}, "Authorization": {"Bearer x"}}, got); diff != "" {
		t.Errorf("the headers (-want +got):\n%s", diff)
	}
}

func TestJetStreamDropsADuplicateByItsId(t *testing.T) {
	clustertest.Parallel(t)
	s := scene{Cluster: clustertest.Start(t, 1)}
	nats, events := startNATS(t)
	s.relayTo(t, nats.URL)
	s.emit(t, awkward, awkward)
	s.await(t, func(r *api.Relay) bool { return r.GetDelivered() == 2 })
	if got := events(); len(got) != 1 || !proto.Equal(got[0], awkward) {
		t.Errorf("the stream has %v", got)
	}
	stream, err := nats.JetStream.Stream(t.Context(), localnats.Stream)
	must(t, err)
	message, err := stream.GetMsg(t.Context(), 1)
	must(t, err)
	if names := slices.Sorted(maps.Keys(message.Header)); message.Subject != "outbox.event.a____" ||
		!slices.Equal(names, []string{"Nats-Msg-Id", "aggregateid", "aggregatetype", "id", "type"}) {
		t.Errorf("the subject is %s, and the headers are %v", message.Subject, names)
	}

	must(t, nats.JetStream.DeleteStream(t.Context(), localnats.Stream))
	s.emit(t, event("a/1"))
	s.await(t, func(r *api.Relay) bool {
		return r.GetFailingCount() == 1 && r.GetFailing()[0].GetError() == "no stream takes the subject outbox.event.order"
	})
	if err := s.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "r", Sink: nats.URL}); err == nil || !strings.Contains(err.Error(), "nats stream add OUTBOX --subjects 'outbox.event.*'") {
		t.Errorf("adding a relay with no stream: %v", err)
	}
	_, err = nats.CreateStream(t.Context(), 0)
	must(t, err)
	events.expect(t, "a/1")
}

func TestEachBrokerThatKafkaNamesMustBeAllowed(t *testing.T) {
	clustertest.Parallel(t)
	fake, err := kfake.NewCluster(kfake.NumBrokers(2))
	must(t, err)
	defer fake.Close()
	brokers := fake.ListenAddrs()
	scene{Cluster: clustertest.Start(t, 1, "--shards", "1", "--allow-service", brokers[0])}.refuses(t, "kafka://"+brokers[0], "decree service allow "+brokers[1])
}

func TestKafkaIsReachedPastASilentBroker(t *testing.T) {
	clustertest.Parallel(t)
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "outbox.event.order"))
	must(t, err)
	defer fake.Close()
	silent, err := net.Listen("tcp", "127.0.0.1:0") // as a paused broker, it takes connections and answers none
	must(t, err)
	defer silent.Close()
	s := scene{Cluster: clustertest.Start(t, 1, "--shards", "1")}
	must(t, s.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "r", Sink: "kafka://" + silent.Addr().String() + "," + fake.ListenAddrs()[0]}))
	s.emit(t, event("a/1"))
	s.await(t, drained)
}

func TestKafkaTakesEventsAfterItsTopicIsMadeAnew(t *testing.T) {
	clustertest.Parallel(t)
	const topic = "outbox.event.order"
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, topic))
	must(t, err)
	defer fake.Close()
	s := scene{Cluster: clustertest.Start(t, 1, "--shards", "1")}
	s.relayTo(t, "kafka://"+fake.ListenAddrs()[0])
	s.emit(t, event("a/1"))
	s.await(t, drained)

	admin, err := kgo.NewClient(kgo.SeedBrokers(fake.ListenAddrs()...))
	must(t, err)
	defer admin.Close()
	remove := kmsg.NewPtrDeleteTopicsRequest()
	remove.TopicNames, remove.Topics = []string{topic}, []kmsg.DeleteTopicsRequestTopic{{Topic: new(topic)}}
	removed, err := remove.RequestWith(t.Context(), admin)
	must(t, err)
	must(t, kerr.ErrorForCode(removed.Topics[0].ErrorCode))
	create := kmsg.NewPtrCreateTopicsRequest()
	create.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: 1, ReplicationFactor: 1}}
	created, err := create.RequestWith(t.Context(), admin)
	must(t, err)
	must(t, kerr.ErrorForCode(created.Topics[0].ErrorCode))

	s.emit(t, event("a/2"))
	s.await(t, func(r *api.Relay) bool { return r.GetDelivered() == 2 })
}
