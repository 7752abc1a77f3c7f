package api

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode/utf8"
)

// NewEventID returns a random UUID.
func NewEventID() string {
	var id [16]byte
	rand.Read(id[:])
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80 // the version and the variant
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// Bytes is the length of the event's fields together.
func (x *Event) Bytes() int {
	return len(x.GetId()) + len(x.GetAggregatetype()) + len(x.GetAggregateid()) + len(x.GetType()) + len(x.GetPayload())
}

// Validate checks an event against the limits. Its id may be empty.
func (x *Event) Validate() error {
	for _, label := range [...]struct{ name, text string }{
		{"aggregatetype", x.GetAggregatetype()}, {"aggregateid", x.GetAggregateid()}, {"type", x.GetType()},
	} {
		if label.text == "" {
			return fmt.Errorf("the event's %s is empty", label.name)
		}
		if len(label.text) > MaxEventLabelBytes {
			return fmt.Errorf("the event's %s has %d bytes; the limit is %d", label.name, len(label.text), MaxEventLabelBytes)
		}
	}
	if len(x.GetId()) > MaxEventIDBytes {
		return fmt.Errorf("the event's id has %d bytes; the limit is %d", len(x.GetId()), MaxEventIDBytes)
	}
	if len(x.GetPayload()) > MaxValueBytes {
		return fmt.Errorf("the event's payload passes the limit of %d MiB", MaxValueBytes>>20)
	}
	return nil
}

func (x *Event) validateOperation() (int, error) {
	for _, text := range [...]string{x.GetId(), x.GetAggregatetype(), x.GetAggregateid(), x.GetType(), x.GetPayload()} {
		if !utf8.ValidString(text) {
			return 0, errors.New("the event is not UTF-8 text")
		}
	}
	if err := x.Validate(); err != nil {
		return 0, err
	}
	return x.Bytes(), validateFields(x)
}

// EventHeaders names the headers that carry an event beside its payload.
type EventHeaders struct{ ID, AggregateType, AggregateID, Type string }

// The headers at each kind of sink.
var (
	BrokerHeaders     = EventHeaders{"id", "aggregatetype", "aggregateid", "type"}
	CloudEventHeaders = EventHeaders{"Ce-Id", "Ce-Aggregatetype", "Ce-Subject", "Ce-Type"}
)

// Write sets an event's headers.
func (h EventHeaders) Write(event *Event, set func(name, value string)) {
	set(h.ID, EscapeHeader(event.GetId()))
	set(h.AggregateType, EscapeHeader(event.GetAggregatetype()))
	set(h.AggregateID, EscapeHeader(event.GetAggregateid()))
	set(h.Type, EscapeHeader(event.GetType()))
}

// Read puts an event together from what a relay sent.
func (h EventHeaders) Read(get func(name string) string, payload []byte) (*Event, error) {
	var errs []error
	field := func(name string) string {
		text, err := url.PathUnescape(get(name))
		if err != nil || text == "" {
			errs = append(errs, fmt.Errorf("the header %s is missing or malformed", name))
		}
		return text
	}
	event := &Event{Id: field(h.ID), Aggregatetype: field(h.AggregateType), Aggregateid: field(h.AggregateID), Type: field(h.Type), Payload: string(payload)}
	return event, errors.Join(errs...)
}

// EscapeHeader percent-encodes as CloudEvents does, which leaves nothing that could end a header.
func EscapeHeader(text string) string {
	unsafe := func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '%' }
	if !strings.ContainsFunc(text, unsafe) {
		return text
	}
	var escaped []byte
	for _, c := range []byte(text) {
		if unsafe(rune(c)) {
			escaped = fmt.Appendf(escaped, "%%%02X", c)
		} else {
			escaped = append(escaped, c)
		}
	}
	return string(escaped)
}

// NoRelay stands for a relay's name where [UnrelayedEvents] show among the relays. No relay can have it.
const NoRelay = "(none)"
