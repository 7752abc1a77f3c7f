package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

// printer writes results as text, or as one JSON object.
type printer struct {
	out, errs io.Writer
	json      bool
	printed   bool
	writeErr  error // the first
}

func (p *printer) note(err error) { p.writeErr = cmp.Or(p.writeErr, err) }

func (p *printer) printf(format string, args ...any) {
	p.printed = true
	_, err := fmt.Fprintf(p.out, format, args...)
	p.note(err)
}

func (p *printer) encode(value any) {
	p.printed = true
	encoder := json.NewEncoder(p.out)
	encoder.SetEscapeHTML(false)
	p.note(encoder.Encode(value))
}

// object prints a value as JSON, or else calls text.
func (p *printer) object(value any, text func()) {
	if p.json {
		p.encode(value)
	} else {
		text()
	}
}

// adviceError has statements to run, so it keeps its lines.
type adviceError struct{ error }

func (p *printer) failure(err error) {
	line := strings.Join(strings.Fields(strings.ReplaceAll(err.Error(), shield, "")), " ")
	if errors.As(err, new(adviceError)) {
		line = err.Error()
	}
	fmt.Fprintln(p.errs, "decree:", line)
	if p.json && !p.printed {
		p.encode(map[string]string{"error": line})
	}
}

// message is object for one of the API's messages.
func (p *printer) message(message proto.Message, text func()) {
	if !p.json {
		text()
		return
	}
	data, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(message)
	p.note(err)
	p.encode(json.RawMessage(data))
}

// reply prints a call's message unless the call has failed, and returns the error.
func (p *printer) reply(message proto.Message, err error, text func()) error {
	if err == nil {
		p.message(message, text)
	}
	return err
}

type resultJSON struct {
	Outcome   string     `json:"outcome"`
	Name      string     `json:"name"`
	Cause     string     `json:"cause"`
	Reason    string     `json:"reason"`
	Operation int        `json:"operation"`
	Replayed  bool       `json:"replayed"`
	Shards    []string   `json:"shards"`
	Reads     []readJSON `json:"reads"`
	Pages     []pageJSON `json:"pages"`

	At             string       `json:"at,omitempty"`
	ReadsDropped   bool         `json:"reads_dropped,omitempty"`
	Response       string       `json:"response,omitempty"`
	BinaryResponse []byte       `json:"binary_response,omitempty"`
	LatestAttempt  *attemptJSON `json:"latest_attempt,omitempty"`
}

type attemptJSON struct {
	Transaction string `json:"transaction"`
	Open        bool   `json:"open"`
	Cause       string `json:"cause"`
	Reason      string `json:"reason"`
}

type readJSON struct {
	Key         string `json:"key"`
	Found       bool   `json:"found"`
	Value       string `json:"value"`
	BinaryValue []byte `json:"binary_value,omitempty"`
	Version     string `json:"version"`
	Operation   int    `json:"operation"`
}

type pageJSON struct {
	Operation int    `json:"operation"`
	Version   string `json:"version"`
	Next      string `json:"next"`
}

// result prints an outcome, a commit by way of committed, and returns the error.
func (p *printer) result(result client.Result, err error, committed func(client.Result)) error {
	switch _, isOutcome := errors.AsType[*client.OutcomeError](err); {
	case err != nil && !isOutcome:
	case p.json:
		p.encode(jsonOf(result))
	case err == nil:
		committed(result)
	default:
		p.outcomeAndReads(result)
	}
	return err
}

func jsonOf(result client.Result) resultJSON {
	object := resultJSON{result.Outcome.String(), result.Name, result.Cause.String(), result.Reason, result.Operation,
		result.Replayed, append([]string{}, result.Shards...), []readJSON{}, []pageJSON{}, result.At, result.ReadsDropped, result.Response, nil, nil}
	if !utf8.ValidString(result.Response) {
		object.Response, object.BinaryResponse = "", []byte(result.Response)
	}
	if latest := result.LatestAttempt; latest != nil {
		object.LatestAttempt = &attemptJSON{latest.GetTransaction(), latest.GetOpen(), latest.GetCause().String(), latest.GetReason()}
	}
	for _, read := range result.Reads {
		each := readJSON{Key: read.Key, Found: read.Found, Value: read.Value, Version: read.Version, Operation: read.Operation}
		if !utf8.ValidString(read.Value) {
			each.Value, each.BinaryValue = "", []byte(read.Value)
		}
		object.Reads = append(object.Reads, each)
	}
	for _, page := range result.Pages {
		object.Pages = append(object.Pages, pageJSON(page))
	}
	return object
}

func (p *printer) outcomeAndReads(result client.Result) {
	line := result.Outcome.String()
	if result.Name != "" {
		line += " " + result.Name
	}
	if result.Replayed {
		line += " (replayed)"
	}
	switch {
	case result.Outcome != api.Outcome_committed:
		line += ": " + result.Reason
	case len(result.Shards) > 0:
		line += " on " + strings.Join(result.Shards, ", ")
	}
	p.printf("%s\n", line)
	if p.reads(result); result.Response != "" {
		p.printf("response: %s\n", show(result.Response))
	}
	if result.ReadsDropped {
		fmt.Fprintln(p.errs, "the first answer's reads were too large to keep")
	}
	p.notePages(result.Pages)
}

func (p *printer) notePages(pages []client.Page) {
	for _, page := range pages {
		if page.Next != "" {
			fmt.Fprintf(p.errs, "operation %d has more keys after %s\n", page.Operation, show(page.Next))
		}
	}
}

func (p *printer) reads(result client.Result) {
	var lines strings.Builder
	for _, read := range result.Reads {
		if read.Found {
			fmt.Fprintf(&lines, "%s\t%s\n", show(read.Key), show(read.Value))
		} else {
			fmt.Fprintf(p.errs, "%s is missing\n", show(read.Key))
		}
	}
	p.printf("%s", lines.String())
}

func (p *printer) bareValue(result client.Result) {
	if read := result.Reads[0]; read.Found {
		p.printf("%s\n", read.Value)
	} else {
		p.reads(result)
	}
}

// show quotes text only if it could otherwise break a line or steer a terminal.
func show(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}
