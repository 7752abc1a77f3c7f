package sink

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/decree/decree/api"
)

// DefaultTopic is Debezium's.
const DefaultTopic = "outbox.event." + aggregateType

const (
	aggregateType = "{aggregatetype}"
	eventType     = "{type}"
	// maxTopicBytes is Kafka's limit.
	maxTopicBytes = 249
)

// topic is a template that gives what both NATS and Kafka take as a plain name.
type topic string

var (
	validTopic = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
	// filledToken is a part between dots that depends on the event.
	filledToken = regexp.MustCompile(`[^.]*\{[^.]*`)
)

func parseTopic(text string) (topic, error) {
	t := topic(text)
	sample, err := t.of(&api.Event{Aggregatetype: "x", Type: "x"})
	if err == nil && !validTopic.MatchString(sample) {
		err = errors.New("a topic has letters, digits, _, -, " + aggregateType + " and " + eventType + ", between single dots")
	}
	return t, err
}

func (t topic) of(event *api.Event) (string, error) {
	name := strings.ReplaceAll(string(t), aggregateType, token(event.GetAggregatetype()))
	name = strings.ReplaceAll(name, eventType, token(event.GetType()))
	if len(name) > maxTopicBytes {
		return "", fmt.Errorf("the topic has %d bytes; the limit is %d", len(name), maxTopicBytes)
	}
	return name, nil
}

// wildcard is the NATS subject that matches all that the topic can give.
func (t topic) wildcard() string { return filledToken.ReplaceAllString(string(t), "*") }

// pattern matches all that the topic can give.
func (t topic) pattern() *regexp.Regexp {
	const filled = `[\w-]+`
	return regexp.MustCompile("^" + strings.NewReplacer(".", `\.`, aggregateType, filled, eventType, filled).Replace(string(t)) + "$")
}

// fixed reports whether all events go to one topic.
func (t topic) fixed() bool { return !filledToken.MatchString(string(t)) }

func token(text string) string {
	return cmp.Or(strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' {
			return r
		}
		return '_'
	}, text), "_")
}
