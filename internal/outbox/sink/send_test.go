package sink

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/test/rig/clustertest"
)

var must = clustertest.Must

var errInjected = errors.New("the test fails this step")

func eventWith(payload string) *api.Event {
	return &api.Event{Id: "1", Aggregatetype: "order", Aggregateid: "17", Type: "paid", Payload: payload}
}

func open(t *testing.T, url string) Sink {
	t.Helper()
	caller, err := callout.New(callout.Config{Calls: 1}, true)
	must(t, err)
	target, err := Parse(&wire.RelayPlan{Name: "r", Sink: url, Topic: "events"})
	must(t, err)
	opened, err := target.kind.open(target, caller)
	must(t, err)
	t.Cleanup(opened.Close)
	return opened
}

func TestOnlyA2xxAcknowledgesAnEvent(t *testing.T) {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a failure is no status either
		status, err := strconv.Atoi(string(body))
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(status)
	}))
	defer service.Close()
	hook := open(t, service.URL)
	for _, reply := range []string{"200", "202", "204", "101", "302", "304", "404", "409", "410", "425", "429", "500", "hang up"} {
		if err := hook.Send(t.Context(), eventWith(reply)); (err == nil) != (reply[0] == '2') {
			t.Errorf("%s gave %v", reply, err)
		}
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if hook.Send(ended, eventWith("500")) == nil {
		t.Error("an event that was never admitted counts as acknowledged")
	}
}

// fakeStream answers each message with an error, or none.
type fakeStream struct {
	jetstream.JetStream
	answer func(context.Context) error
}

func (s fakeStream) PublishMsg(ctx context.Context, _ *nats.Msg, _ ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
	return &jetstream.PubAck{}, s.answer(ctx)
}

func (fakeStream) Conn() *nats.Conn { return &nats.Conn{} }

func TestNoFailureOfJetStreamAcknowledgesAnEvent(t *testing.T) {
	for _, failure := range []error{nil, jetstream.ErrNoStreamResponse, nats.ErrMaxPayload, nats.ErrConnectionClosed, nats.ErrTimeout, context.Canceled, errInjected} {
		stream := &jetStream{fakeStream{answer: func(context.Context) error { return failure }}, "events"}
		if err := stream.Send(t.Context(), eventWith("")); (err == nil) != (failure == nil) {
			t.Errorf("%v gave %v", failure, err)
		}
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		silent := &jetStream{fakeStream{answer: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }}, "events"}
		if began, err := time.Now(), silent.Send(ctx, eventWith("")); err == nil || time.Since(began) != sendTimeout {
			t.Errorf("silence gave %v after %v", err, time.Since(began))
		}
	})
}

func TestAnEventWithNoTopicIsNotAcknowledged(t *testing.T) {
	const byType = topic(eventType)
	event := eventWith("")
	event.Type = string(make([]byte, maxTopicBytes+1))
	for _, to := range []Sink{&webhook{target: &Target{topic: byType}}, &jetStream{topic: byType}, &kafka{topic: byType}} {
		if to.Send(t.Context(), event) == nil {
			t.Errorf("a %T has acknowledged it", to)
		}
	}
}

func startKafka(t *testing.T, brokers int) (*kfake.Cluster, *kafka) {
	t.Helper()
	fake, err := kfake.NewCluster(kfake.NumBrokers(brokers), kfake.SeedTopics(1, "events"))
	must(t, err)
	t.Cleanup(fake.Close)
	return fake, open(t, "kafka://"+fake.ListenAddrs()[0]).(*kafka)
}

func TestKafkaAcknowledgesOnlyWhatAllItsReplicasHave(t *testing.T) {
	fake, k := startKafka(t, 1)
	refusals := make(chan *kerr.Error, 2)
	fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		produce := request.(*kmsg.ProduceRequest)
		if produce.Acks != -1 {
			t.Errorf("it asks for acks=%d", produce.Acks)
		}
		if len(refusals) == 0 {
			return nil, nil, false
		}
		response := produce.ResponseKind().(*kmsg.ProduceResponse)
		response.Topics = []kmsg.ProduceResponseTopic{{Topic: produce.Topics[0].Topic, TopicID: produce.Topics[0].TopicID,
			Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: (<-refusals).Code}}}}
		return response, nil, true
	})
	var stored int64
	for _, answers := range [][]*kerr.Error{{}, {kerr.MessageTooLarge}, {kerr.InvalidRecord}, {kerr.MessageTooLarge, kerr.MessageTooLarge}, {kerr.MessageTooLarge, kerr.InvalidRecord}} {
		for _, answer := range answers {
			refusals <- answer
		}
		err := k.Send(clustertest.Context(t), eventWith("{}"))
		if err == nil {
			stored++
		}
		if records := fake.PartitionInfo("events", 0).HighWatermark; records != stored {
			t.Fatalf("after %v it gave %v; %d events are acknowledged, and the topic has %d", answers, err, stored, records)
		}
	}
	if stored != 2 {
		t.Errorf("%d events got through, want 2", stored)
	}
}

func TestKafkasAcknowledgementCountsOnlyIfItsTopicPasses(t *testing.T) {
	fake, k := startKafka(t, 1)
	for _, c := range []struct {
		checks []error
		stored int64
	}{
		{[]error{errInjected}, 0},
		{[]error{errTopicUnseen, errInjected}, 1},
		{[]error{errTopicUnseen, errTopicUnseen}, 1},
		{[]error{errTopicUnseen, nil}, 1},
	} {
		checked, before := 0, fake.PartitionInfo("events", 0).HighWatermark
		k.gate = &gate{results: map[string]gateResult{}, check: func(context.Context, string) error { checked++; return c.checks[checked-1] }}
		err := k.Send(clustertest.Context(t), eventWith("{}"))
		if stored := fake.PartitionInfo("events", 0).HighWatermark - before; !errors.Is(err, c.checks[len(c.checks)-1]) || stored != c.stored {
			t.Errorf("with the checks %v it stored %d records, and gave %v", c.checks, stored, err)
		}
	}
	// The topic passes, but the send that created it has failed.
	checks := []error{errTopicUnseen, nil}
	k.gate = &gate{results: map[string]gateResult{}, check: func(context.Context, string) (err error) { err, checks = checks[0], checks[1:]; return err }}
	if k.Close(); k.Send(t.Context(), eventWith("{}")) == nil {
		t.Error("a send that failed counts as acknowledged")
	}
}

func TestATopicThatCannotBeCheckedDoesNotPass(t *testing.T) {
	fake, k := startKafka(t, 2)
	must(t, fake.CreateTopic("safe", 1, map[string]string{minInSyncSetting: "2"}))
	must(t, k.checkTopic(t.Context(), "safe"))
	if err := k.checkTopic(t.Context(), "missing"); !errors.Is(err, errTopicUnseen) {
		t.Errorf("a missing topic gave %v", err)
	}
	var behind atomic.Bool
	fake.ControlKey(int16(kmsg.DescribeConfigs), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if fake.KeepControl(); !behind.Load() {
			return nil, errInjected, true
		}
		response := request.ResponseKind().(*kmsg.DescribeConfigsResponse)
		response.Resources = []kmsg.DescribeConfigsResponseResource{{ResourceName: "safe", ErrorCode: kerr.UnknownTopicOrPartition.Code}}
		return response, nil, true
	})
	behind.Store(true)
	if err := k.checkTopic(t.Context(), "safe"); !errors.Is(err, errTopicUnseen) {
		t.Errorf("a broker that is behind gave %v", err)
	}
	behind.Store(false)
	if err := k.checkTopic(t.Context(), "safe"); err == nil {
		t.Error("it passes with no answer about its settings")
	}
	if fake.Close(); k.checkTopic(t.Context(), "safe") == nil {
		t.Error("it passes with no broker")
	}
}

func TestATopicIsAsSafeAsItsWeakestPartition(t *testing.T) {
	fake, k := startKafka(t, 1)
	must(t, fake.CreateTopic("safe", 1, map[string]string{minInSyncSetting: "2"}))
	three, one := []int32{0, 1, 2}, []int32{0}
	type partitions = []kmsg.MetadataResponseTopicPartition
	// Only one broker is up, but the replicas show that there are more. The settings of "hidden" cannot be read.
	for _, c := range []struct {
		topic      string
		partitions partitions
		safe       bool
	}{
		{"safe", partitions{{Replicas: three, ISR: one}}, true},
		{"safe", partitions{{Replicas: three, ISR: three}, {Replicas: one, ISR: one}, {Replicas: three, ISR: three}}, false},
		{"events", partitions{{Replicas: three, ISR: three}}, false},
		{"hidden", partitions{{Replicas: three, ISR: three}}, true},
		{"hidden", partitions{{Replicas: three, ISR: one}, {Replicas: three, ISR: three}}, false},
	} {
		topics, err := k.describeTopics(clustertest.Context(t), 1, []kmsg.MetadataResponseTopic{{Topic: &c.topic, Partitions: c.partitions}})
		must(t, err)
		if risk, _ := topics[0].risk(); (risk == "") != c.safe {
			t.Errorf("%+v has the risk %q", topics[0], risk)
		}
	}
}

func TestATopicsCheckCountsOnlyForItAndForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var verdict error
		g := &gate{results: map[string]gateResult{}, check: func(context.Context, string) error { return verdict }}
		expect := func(when, topic string, want error) {
			if err := g.admit(t.Context(), topic); !errors.Is(err, want) {
				t.Errorf("%s, %s gave %v, want %v", when, topic, err, want)
			}
		}
		expect("at first", "a", nil)
		expect("at first", "b", nil)
		verdict = errInjected
		expect("beside one that has passed", "c", errInjected)
		expect("just after it has failed", "c", errInjected)
		g.forget("b")
		expect("made anew", "b", errInjected)
		time.Sleep(passLife)
		expect("later", "a", errInjected)
		verdict = nil
		time.Sleep(failureLife)
		expect("once it is fixed", "a", nil)
	})
}
