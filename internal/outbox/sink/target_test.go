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
		"nats://a?password=secret":                        "only parameters of a nats URL are: tls, password_file",
		"nats://a/secret":                                 "is not HOST or HOST:PORT",
		"kafka://a?sasl=plain":                            "needs USER@ and password_file",
		"kafka://u:secret@a?tls=maybe":                    "neither true nor false",
		"http://u:1/secret@a":                             "takes no user or password",
		"http://a:99999?token=secret":                     "port is not from 1 to 65535",
		"nats://u@a?password_file=/x":                     "nats://a:4222",
		"https://a/events?query_env=X":                    "https://a/events",
		"nats://u:secret@a?password_file=/x":              "and no password",
		"nats://a?password_env=X":                         "needs USER@",
		"nats://secret@a?token_env=X":                     "takes no USER@",
		"nats://a?token_env=X&token_file=/x":              "more than one file or variable",
		"nats://a?token_env=my-secret":                    "must name a file or a variable",
		"nats://a?token_file=":                            "must name a file or a variable",
		"nats://u@host?password_file=/x@y":                "as %40",
		"kafka://a?token_file=/x":                         "only parameters of a kafka URL",
		"http://a?query_file=/x;y":                        "query_env is malformed",
		"u:secret@a":                                      "must start with",
		"http://a?" + strings.Repeat("secret", 2000):      "the limit is",
	} {
		target, err := Parse(&wire.RelayPlan{Sink: address, Topic: DefaultTopic})
		if err == nil && target.String() != want || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "cret")) {
			t.Errorf("%.60s gives %v, %v; want %q", address, target, err, want)
		}
	}
}

func TestAURLWithASecretIsNotStored(t *testing.T) {
	for address, advice := range map[string]string{
		"nats://u:hunter2@a,b":                "--allow-secret a:4222,b:4222=file:/etc/decree/sink-secret, and write the URL with USER@ with no password and the parameter password_file=",
		"nats://:hunter2@a":                   "password_file=",
		"nats://hunter2@a":                    "token_file=",
		"kafka://hunter2@a":                   "password_file=",
		"https://a/?token=hunter2":            "--allow-secret a:443=file:",
		"https://a/?x=1&apiKey=hunter2":       "query_file=",
		"https://a/?X-Amz-Signature=hunter2":  "query_file=",
		"https://a/?%70assword=hunter2":       "query_file=",
		"https://a/?code=hunter2&query_env=X": "query_file=",
		"https://a/?token_file=/hunter2":      "query_file=",
		"https://a/?t=hunter2hunter2hunter2":  "query_file=",
		"https://a/?tenant=17&zipcode=1&author=me&target_env=prod&query_file=/run/secrets/a1b2c3d4e5f6a7b8c9d0e1": "",
		"nats://a":             "",
		"nats://a?token_env=X": "",
		"kafka://u@a?password_file=/x&sasl=plain": "",
	} {
		target, err := Parse(&wire.RelayPlan{Sink: address, Topic: DefaultTopic})
		if err != nil {
			t.Fatalf("%s: %v", address, err)
		}
		if err := target.CheckStorable(); (err == nil) != (advice == "") || err != nil && (!strings.Contains(err.Error(), advice) || strings.Contains(err.Error(), "hunter")) {
			t.Errorf("%s gives %v; want %q", address, err, advice)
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
