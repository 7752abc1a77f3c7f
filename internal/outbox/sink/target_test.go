package sink

import (
	"cmp"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

func TestASinkNeverShowsItsSecret(t *testing.T) {
	for address, want := range map[string]string{
		"nats://u:secret@a,b:1":                           "nats://a:4222,b:1",
		"NATS://secret@[::1]/?tls=true":                   "nats://[::1]:4222",
		"kafka://u:se@cret%2F@a?sasl=SCRAM-SHA-512&tls=1": "kafka://a:9092",
		"https://a/events?token=secret":                   "https://a/events",
		"nats://u:1/secret@a":                             "password is malformed",
		"nats://u:secret":                                 "is not HOST or HOST:PORT",
		"nats://a?password=secret":                        "only parameters of a nats URL are: tls",
		"nats://a/secret":                                 "is not HOST or HOST:PORT",
		"kafka://a?sasl=plain":                            "needs USER:PASSWORD@",
		"kafka://u:secret@a?tls=maybe":                    "neither true nor false",
		"http://u:1/secret@a":                             "takes no user or password",
		"http://a:99999?token=secret":                     "port is not from 1 to 65535",
		"u:secret@a":                                      "must start with",
		"http://a?" + strings.Repeat("secret", 2000):      "the limit is",
	} {
		target, err := Parse(&wire.RelayPlan{Sink: address, Topic: DefaultTopic})
		if err == nil && target.String() != want || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "cret")) {
			t.Errorf("%.60s gives %v, %v; want %q", address, target, err, want)
		}
	}
}

func TestARowFillsOnlyItsOwnPartOfATopic(t *testing.T) {
	for _, c := range []struct{ template, text, want, wildcard string }{
		{DefaultTopic, "Order-Line_2", "outbox.event.Order-Line_2", "outbox.event.*"},
		{"a.{type}.v1", "*.> \r\n$é\xff", "a._________.v1", "a.*.v1"},
		{"a.x-{aggregatetype}-{type}", "{type}", "a.x-_type_-_type_", "a.*"},
		{"a.{type}", strings.Repeat("x", 248), "", "a.*"},
	} {
		parsed, err := parseTopic(c.template)
		got, tooLong := parsed.of(&api.Event{Aggregatetype: c.text, Type: c.text})
		if err != nil || got != c.want || (tooLong != nil) != (c.want == "") || parsed.wildcard() != c.wildcard {
			t.Errorf("%s with %q gives %q within %s, %v", c.template, c.text, got, parsed.wildcard(), cmp.Or(err, tooLong))
		}
	}
	for _, template := range []string{"", "a.*", "a.>", "a..b", ".a", "a b", "$JS.API.{type}", "a.{aggregateid}"} {
		if _, err := parseTopic(template); err == nil {
			t.Errorf("the topic %q was taken", template)
		}
	}
}
