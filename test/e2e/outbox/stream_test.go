package outbox

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localnats"
	"github.com/decree/decree/test/rig/clustertest"
)

type streamConfig = jetstream.StreamConfig

func named(config streamConfig) streamConfig {
	config.Name, config.Subjects = localnats.Stream, []string{"outbox.event.*"}
	return config
}

func TestAStreamThatMayLoseEventsIsRefused(t *testing.T) {
	clustertest.Parallel(t)
	server, _ := startNATS(t)
	s, js := onShards(t), server.JetStream
	const recreate = "nats stream rm OUTBOX && nats stream add OUTBOX --subjects 'outbox.event.*' --defaults"
	for name, c := range map[string]struct {
		config streamConfig
		advice string
		// edited is the stream after that advice, unless it must be made anew.
		edited *streamConfig
	}{
		"memory":      {streamConfig{Storage: jetstream.MemoryStorage}, recreate, nil},
		"async":       {streamConfig{PersistMode: jetstream.AsyncPersistMode}, recreate, nil},
		"counters":    {streamConfig{AllowMsgCounter: true}, recreate, nil},
		"no ack":      {streamConfig{NoAck: true}, "edit OUTBOX --ack", &streamConfig{}},
		"window":      {streamConfig{Duplicates: 10 * time.Second}, "edit OUTBOX --dupe-window 2m", &streamConfig{Duplicates: 2 * time.Minute}},
		"age":         {streamConfig{MaxAge: time.Second}, "--dupe-window 2m --max-age 24h", &streamConfig{Duplicates: 2 * time.Minute, MaxAge: 24 * time.Hour}},
		"count":       {streamConfig{MaxMsgs: 10}, "edit OUTBOX --discard new", &streamConfig{MaxMsgs: 10, Discard: jetstream.DiscardNew}},
		"bytes":       {streamConfig{MaxBytes: 1 << 20}, "edit OUTBOX --discard new", &streamConfig{MaxBytes: 1 << 20, Discard: jetstream.DiscardNew}},
		"per subject": {streamConfig{MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew}, "edit OUTBOX --max-msgs-per-subject=-1", &streamConfig{MaxMsgsPerSubject: -1}},
	} {
		t.Run(name, func(t *testing.T) {
			must(t, js.DeleteStream(t.Context(), localnats.Stream))
			_, err := js.CreateStream(t.Context(), named(c.config))
			must(t, err)
			s.refuses(t, server.URL, c.advice)
			if c.edited == nil {
				must(t, js.DeleteStream(t.Context(), localnats.Stream))
				c.edited = &streamConfig{}
			}
			_, err = js.CreateOrUpdateStream(t.Context(), named(*c.edited))
			must(t, err)
			s.relayTo(t, server.URL)
			must(t, s.Client.RemoveRelay(t.Context(), "r"))
		})
	}

	// Each stream that takes a part of the topics counts, and doctor finds what changes later.
	must(t, js.DeleteStream(t.Context(), localnats.Stream))
	_, err := js.CreateStream(t.Context(), streamConfig{Name: "A", Subjects: []string{"outbox.event.a"}, Retention: jetstream.WorkQueuePolicy})
	must(t, err)
	s.relayTo(t, server.URL)
	b, err := js.CreateStream(t.Context(), streamConfig{Name: "B", Subjects: []string{"outbox.event.b"}, Retention: jetstream.InterestPolicy})
	must(t, err)
	if failed := s.failedChecks(t); len(failed) != 1 || !strings.Contains(failed["retention"], "nats consumer add B") {
		t.Errorf("with no consumer, the failed checks are %q", failed)
	}
	_, err = b.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "reader"})
	must(t, err)
	if failed := s.failedChecks(t); len(failed) > 0 {
		t.Errorf("with a consumer, the failed checks are %q", failed)
	}
	sealed := b.CachedInfo().Config
	sealed.Sealed = true
	_, err = js.UpdateStream(t.Context(), sealed)
	must(t, err)
	if failed := s.failedChecks(t); !strings.Contains(failed["stream"], "nats stream rm B") {
		t.Errorf("once it is sealed, the failed checks are %q", failed)
	}
}

func TestAStreamThatTheUserMayNotSeeIsRefused(t *testing.T) {
	clustertest.Parallel(t)
	server, _ := startNATS(t)
	const users = `no_auth_user: relay, authorization { users: [{user: admin, password: x}, {user: relay, password: x, permissions: {publish: ["outbox.>", "$JS.API.STREAM.NAMES", %s]}}] }`
	must(t, server.Reconfigure(clustertest.Context(t), fmt.Sprintf(users, ""), nats.UserInfo("admin", "x")))
	s := onShards(t)
	s.refuses(t, server.URL, "let this user publish to $JS.API.STREAM.INFO.OUTBOX")
	must(t, server.Reconfigure(clustertest.Context(t), fmt.Sprintf(users, `"$JS.API.STREAM.INFO.OUTBOX"`), nats.UserInfo("admin", "x")))
	s.relayTo(t, server.URL)
}

func TestAStreamInAClusterNeedsReplicas(t *testing.T) {
	clustertest.Parallel(t)
	servers, err := localnats.StartCluster(clustertest.Context(t), 3)
	must(t, err)
	for _, server := range servers {
		t.Cleanup(func() { must(t, server.Close()) })
	}
	s, sink := onShards(t), servers[0].URL
	replicate := func(replicas int) {
		clustertest.Eventually(t, func() error { // until the cluster's leader knows all the servers
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			_, err := servers[0].JetStream.CreateOrUpdateStream(ctx, named(streamConfig{Replicas: replicas}))
			return err
		})
	}
	s.refuses(t, sink, "nats stream add OUTBOX --subjects 'outbox.event.*' --replicas 3 --defaults")
	replicate(1)
	s.refuses(t, sink, "nats stream edit OUTBOX --replicas 3")
	replicate(3)
	clustertest.Eventually(t, func() error { return s.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "r", Sink: sink}) })
	s.emit(t, event("a/1"))
	s.await(t, drained)
}

func TestTheLargestEventReachesJetStreamOnceItsLimitIsRaised(t *testing.T) {
	clustertest.Parallel(t)
	server, events := startNATS(t)
	s, large := onShards(t), largest("order", false)
	s.relayTo(t, server.URL)
	diagnosis, err := s.Client.Diagnose(t.Context())
	must(t, err)
	s.emit(t, large, event("b/1"))
	relay := s.await(t, func(r *api.Relay) bool { return r.GetDelivered() == 1 && r.GetFailingCount() == 1 })
	advice := regexp.MustCompile(`max_payload: \d+`).FindString(relay.GetFailing()[0].GetError())
	if advice == "" || !strings.Contains(diagnosis.String(), advice) {
		t.Fatalf("the event fails with %q, and doctor said %v", relay.GetFailing()[0].GetError(), diagnosis)
	}
	must(t, server.Reconfigure(clustertest.Context(t), advice))
	s.await(t, drained)
	if got := events(); len(got) != 2 || !proto.Equal(got[1], large) {
		t.Errorf("the stream has %d events: %.200v", len(got), got)
	}
}
