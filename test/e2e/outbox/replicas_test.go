package outbox

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decree/decree/api"
	"github.com/decree/decree/test/rig/clustertest"
)

// holdsBack waits until the only event in the outbox fails for a reason.
func (s scene) holdsBack(t *testing.T, reason string) {
	t.Helper()
	s.await(t, func(r *api.Relay) bool {
		return r.GetBacklog() == 1 && r.GetFailingCount() == 1 && strings.Contains(r.GetFailing()[0].GetError(), reason)
	})
}

func (s scene) expectFinding(t *testing.T, ok bool, detail string) {
	t.Helper()
	diagnosis, err := s.Client.Diagnose(t.Context())
	must(t, err)
	if !slices.ContainsFunc(diagnosis.GetFindings(), func(f *api.Finding) bool { return f.GetOk() == ok && strings.Contains(f.GetDetail(), detail) }) {
		t.Errorf("doctor finds %v; want %q", diagnosis, detail)
	}
}

func (k kafka) isSentNothingThatOneBrokerCouldLose(t *testing.T) {
	s, sink := onShards(t), "kafka://"+k.Brokers[0].Open
	create := func(topic string, replicas int) { must(t, k.CreateTopic(clustertest.Context(t), topic, 2, replicas)) }
	raise := func(topic string) { must(t, k.Configure(clustertest.Context(t), topic, "min.insync.replicas", "2")) }
	const early, late, lone = "outbox.event.early", "outbox.event.late", "outbox.event.lone"

	create("outbox.event.not.ours", 1)
	create(early, 3)
	s.refuses(t, sink, early+" has min.insync.replicas=1", "--topic "+early+" --add-config min.insync.replicas=2")
	raise(early)
	s.relayTo(t, sink)

	create(late, 3)
	s.emit(t, ofType("late", event("a/1"))...)
	s.holdsBack(t, late+" has min.insync.replicas=1")
	raise(late)
	s.await(t, drained)

	create(lone, 1)
	raise(lone) // Kafka asks for no more replicas than there are
	s.emit(t, ofType("lone", event("a/2"))...)
	s.holdsBack(t, lone+" has one replica")
	s.expectFinding(t, false, lone+" has one replica")
}

func (k kafka) hasACompactedTopicRefused(t *testing.T) {
	s, sink := onShards(t), "kafka://"+k.Brokers[0].Open
	topic, events := k.topic(t, "compacted", 1)
	must(t, k.Configure(clustertest.Context(t), topic, "cleanup.policy", "compact,delete"))
	request := &api.AddRelayRequest{Name: "r", Sink: sink, Topic: topic}
	if err := s.Client.AddRelay(t.Context(), request); !strings.Contains(fmt.Sprint(err), "--topic "+topic+" --add-config cleanup.policy=delete") {
		t.Fatalf("want the fix, got %v", err)
	}
	request.Force = true // as after an upgrade
	must(t, s.Client.AddRelay(t.Context(), request))
	s.emit(t, event("a/1"))
	events.expect(t, "a/1")
	s.expectFinding(t, false, topic+" has cleanup.policy=compact,delete")
}

func TestACompactedTopicIsRefusedOnOneBrokerToo(t *testing.T) {
	clustertest.Parallel(t)
	fake := startFakeKafka(t, kfake.NumBrokers(1))
	must(t, fake.CreateTopic("outbox.event.order", 1, map[string]string{"cleanup.policy": "compact"}))
	onShards(t).refuses(t, "kafka://"+fake.ListenAddrs()[0], "outbox.event.order has cleanup.policy=compact")
}

func startFakeKafka(t *testing.T, options ...kfake.Opt) *kfake.Cluster {
	t.Helper()
	fake, err := kfake.NewCluster(options...)
	must(t, err)
	t.Cleanup(fake.Close)
	return fake
}

func TestATopicThatKafkaCreatesIsChecked(t *testing.T) {
	clustertest.Parallel(t)
	start := func(t *testing.T, brokers int, minInSync string) (scene, string) {
		t.Helper()
		fake := startFakeKafka(t, kfake.NumBrokers(brokers), kfake.AllowAutoTopicCreation(),
			kfake.BrokerConfigs(map[string]string{"auto.create.topics.enable": "true", "min.insync.replicas": minInSync}))
		return onShards(t), "kafka://" + fake.ListenAddrs()[0]
	}
	delivers := func(t *testing.T, s scene, sink string) {
		t.Helper()
		s.relayTo(t, sink)
		s.emit(t, event("a/1"))
		s.await(t, drained)
	}
	t.Run("one broker", func(t *testing.T) {
		s, sink := start(t, 1, "1")
		delivers(t, s, sink)
	})
	t.Run("safe defaults", func(t *testing.T) {
		s, sink := start(t, 3, "2")
		delivers(t, s, sink)
	})
	t.Run("made anew with unsafe settings", func(t *testing.T) {
		const topic = "outbox.event.order"
		s, fake := onShards(t), startFakeKafka(t, kfake.NumBrokers(3))
		must(t, fake.CreateTopic(topic, 1, map[string]string{"min.insync.replicas": "2"}))
		delivers(t, s, "kafka://"+fake.ListenAddrs()[0])
		must(t, fake.DeleteTopic(topic))
		must(t, fake.CreateTopic(topic, 1, map[string]string{"min.insync.replicas": "1"}))
		s.emit(t, event("a/2"))
		s.holdsBack(t, topic+" has min.insync.replicas=1")
	})
	t.Run("unsafe defaults", func(t *testing.T) {
		s, sink := start(t, 3, "1")
		s.refuses(t, sink, "create a missing topic with", "--create --topic outbox.event.{aggregatetype}")
		must(t, s.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "r", Sink: sink, Force: true}))
		s.emit(t, event("a/1"))
		s.holdsBack(t, "outbox.event.order has min.insync.replicas=1")
	})
}

func TestAKafkaAccountThatMayNotReadSettings(t *testing.T) {
	clustertest.Parallel(t)
	const password = "s3cret"
	start := func(t *testing.T, brokers int) (scene, string) {
		t.Helper()
		fake := startFakeKafka(t, kfake.NumBrokers(brokers), kfake.SeedTopics(1, "outbox.event.order"), kfake.EnableSASL(), kfake.EnableACLs(),
			kfake.User("PLAIN", "writer", password, kfake.ACL{Resource: kmsg.ACLResourceTypeTopic, Name: "outbox.",
				Pattern: kmsg.ACLResourcePatternTypePrefixed, Operation: kmsg.ACLOperationWrite, Allow: true}))
		file := string(newSecretFile(t, password))
		return onShards(t, "--allow-secret", "127.0.0.1=file:"+file), "kafka://writer@" + fake.ListenAddrs()[0] + "?password_file=" + file
	}
	t.Run("needs no more on one broker", func(t *testing.T) {
		s, sink := start(t, 1)
		s.relayTo(t, sink)
		s.emit(t, event("a/1"))
		s.await(t, drained)
	})
	t.Run("is told the grant, and a running relay goes on", func(t *testing.T) {
		s, sink := start(t, 3)
		s.refuses(t, sink, "--operation DescribeConfigs --topic outbox.event.order")
		must(t, s.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "r", Sink: sink, Force: true}))
		s.emit(t, event("a/1"))
		s.await(t, drained)
		s.expectFinding(t, false, "does not tell the min.insync.replicas")
	})
}
