package outbox

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/network"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func denied(relay *api.Relay) bool { return strings.Contains(relay.GetError(), "decree service deny") }

func TestARunningRelayFollowsTheSettings(t *testing.T) {
	clustertest.Parallel(t)
	table := outboxOf(api.Database_mysql)
	s := scene{clustertest.Start(t, 1, "--shards", "1"), dbtest.Create(t, dbtest.Shared(t, api.Database_mysql), table.DDL()...), table}
	clustertest.PutSecret(t, "app", s.db.Server.Password, s.Nodes...)
	old, url := network.New(), s.db.LoggedURL("password_file=app")
	address, err := old.Proxy(network.Path{}, "127.0.0.1:0", s.db.Server.Address)
	must(t, err)
	_, err = s.Client.AddResource(t.Context(), "app", strings.Replace(url, s.db.Server.Address, address.String(), 1), false)
	must(t, err)
	server, delivered := startNATS(t)
	s.relayTo(t, server.URL)
	s.emit(t, event("a/1"))
	s.await(t, drained)

	must(t, old.Close())
	s.emit(t, event("a/2"))
	_, err = s.Client.SetResource(t.Context(), "app", url, false)
	must(t, err)
	delivered.expect(t, "a/1", "a/2")

	_, err = s.Client.DenyService(t.Context(), server.Address)
	must(t, err)
	s.emit(t, event("a/3"))
	s.await(t, denied)
	delivered.expect(t, "a/1", "a/2")
	_, err = s.Client.AllowService(t.Context(), server.Address)
	must(t, err)
	delivered.expect(t, "a/1", "a/2", "a/3")
}

func TestADenialHoldsForABrokerThatKafkaNamed(t *testing.T) {
	clustertest.Parallel(t)
	const topic = "outbox.event.order"
	fake, err := kfake.NewCluster(kfake.NumBrokers(2), kfake.BrokerConfigs(map[string]string{"min.insync.replicas": "2"}), kfake.SeedTopics(1, topic))
	must(t, err)
	defer fake.Close()
	must(t, fake.MoveTopicPartition(topic, 0, 1))
	s := onShards(t)
	s.relayTo(t, "kafka://"+fake.ListenAddrs()[0])
	s.emit(t, event("a/1"))
	s.await(t, drained)
	_, err = s.Client.DenyService(t.Context(), fake.ListenAddrs()[1])
	must(t, err)
	s.emit(t, event("a/2"))
	if relay := s.await(t, denied); relay.GetDelivered() != 1 {
		t.Errorf("the relay stands as %v", relay)
	}
}
