package outbox

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/decree/decree/api"
	"github.com/decree/decree/test/rig/clustertest"
)

// Before version 13 of Produce a record names its topic, so some reach the new one before the client knows it is new.
func TestKafkaLosesNoEventAfterItsTopicIsMadeAnew(t *testing.T) {
	clustertest.Parallel(t)
	const topic, other = "outbox.event.order", "outbox.event.other"
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(16, topic, other), kfake.MaxVersions(kversion.V3_9_0()))
	must(t, err)
	defer fake.Close()
	s := scene{Cluster: clustertest.Start(t, 1, "--shards", "1")}
	s.relayTo(t, "kafka://"+fake.ListenAddrs()[0])
	var emitted uint64
	deliver := func(e *api.Event) {
		t.Helper()
		s.emit(t, e)
		emitted++
		s.await(t, func(r *api.Relay) bool { return drained(r) && r.GetDelivered() == emitted })
	}
	deliver(event("a/1"))

	must(t, fake.DeleteTopic(topic))
	must(t, fake.CreateTopic(topic, 16, nil))
	deliver(event("b/1")) // the first in its partition

	// The first event of another topic has the client read the metadata, as it also does every five minutes.
	elsewhere := event("c/1")
	elsewhere.Aggregatetype = "other"
	deliver(elsewhere)

	deliver(event("b/2"))
	var records int64
	for _, partition := range fake.PartitionInfos(topic) {
		records += partition.HighWatermark
	}
	if records < 2 {
		t.Errorf("b/1 and b/2 have left the outbox, and the new topic has %d record", records)
	}
}
