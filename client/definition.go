package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
)

// SagaDefinition is a [Saga] or a [SagaText].
type SagaDefinition interface {
	source() (text, input string, _ error)
}

// SagaText is a definition in JSON or YAML.
type SagaText string

func (t SagaText) source() (text, input string, _ error) { return string(t), "", nil }

// WithInput gives a template its data, which it refers to as ${input}. Nothing in the data is expanded.
func (t SagaText) WithInput(input json.RawMessage) SagaDefinition { return template{t, input} }

type template struct {
	text  SagaText
	input json.RawMessage
}

func (t template) source() (text, input string, _ error) { return string(t.text), string(t.input), nil }

// Saga is a definition in Go. Only Steps is required.
type Saga struct {
	Steps []Step
	// Timeout makes the saga compensate if it is still going forward by then.
	Timeout time.Duration
	Retry   Retry
	// Callback is a URL that gets the saga once it has ended.
	Callback string
	// Retention is how long it is kept after that: by default, as long as the cluster keeps names.
	Retention time.Duration
	// Labels are for finding it in a list.
	Labels map[string]string

	// Template makes ${STEP.FIELD} in URLs, headers, payloads and operations stand for part of an earlier
	// step's result, and ${input.FIELD} for part of the Input. Your users' text then belongs in the Input alone.
	Template bool
	Input    json.RawMessage
}

// Step has a Name, and one of Action, Txn, Sleep and Signal.
type Step struct {
	Name string

	// Action and Compensate are URLs. Both get the Payload, unless there is a CompensatePayload.
	Action, Compensate         string
	Payload, CompensatePayload json.RawMessage
	// Method and CompensateMethod are POST by default. Both calls get the Headers.
	Method, CompensateMethod string
	Headers                  map[string]string
	// RefuseOn has the statuses that refuse the action, beside 409. One in FinalOn does too,
	// and also rules out an earlier try that went unanswered.
	RefuseOn, FinalOn []int
	// Txn and CompensateTxn run on the shards, exactly once.
	Txn, CompensateTxn []Op
	Sleep              time.Duration
	// Signal names the signal to wait for.
	Signal string

	Timeout time.Duration
	// Retry overrides the saga's, field by field.
	Retry Retry
	// Pivot means that once this step is done, the saga only goes forward.
	Pivot bool
}

// Retry says how failed tries are repeated. A zero field takes its default.
type Retry struct {
	// Tries is the failed tries after which an action is given up: by default never.
	Tries int
	// StuckAfter is the failed tries after which the saga shows as stuck: 10.
	StuckAfter int
	// Backoff doubles up to MaxBackoff: 250 ms and 30 s.
	Backoff, MaxBackoff time.Duration
	// CallTimeout bounds one try: 10 s.
	CallTimeout time.Duration
}

type durationJSON time.Duration

func (d durationJSON) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

type retryJSON struct {
	Tries       int          `json:"tries,omitzero"`
	StuckAfter  int          `json:"stuck_after,omitzero"`
	Backoff     durationJSON `json:"backoff,omitzero"`
	MaxBackoff  durationJSON `json:"max_backoff,omitzero"`
	CallTimeout durationJSON `json:"call_timeout,omitzero"`
}

func (r Retry) json() retryJSON {
	return retryJSON{r.Tries, r.StuckAfter, durationJSON(r.Backoff), durationJSON(r.MaxBackoff), durationJSON(r.CallTimeout)}
}

type stepJSON struct {
	Name              string            `json:"name"`
	Action            string            `json:"action,omitzero"`
	Txn               json.RawMessage   `json:"txn,omitempty"`
	Compensate        json.RawMessage   `json:"compensate,omitempty"`
	Payload           json.RawMessage   `json:"payload,omitempty"`
	CompensatePayload json.RawMessage   `json:"compensate_payload,omitempty"`
	Method            string            `json:"method,omitzero"`
	CompensateMethod  string            `json:"compensate_method,omitzero"`
	Headers           map[string]string `json:"headers,omitempty"`
	RefuseOn          []int             `json:"refuse_on,omitempty"`
	FinalOn           []int             `json:"final_on,omitempty"`
	Sleep             durationJSON      `json:"sleep,omitzero"`
	Signal            string            `json:"signal,omitzero"`
	Timeout           durationJSON      `json:"timeout,omitzero"`
	Retry             retryJSON         `json:"retry,omitzero"`
	Pivot             bool              `json:"pivot,omitzero"`
}

func (s Saga) source() (_, input string, _ error) {
	steps := make([]stepJSON, len(s.Steps))
	for i, step := range s.Steps {
		var err error
		if steps[i], err = step.json(); err != nil {
			return "", "", fmt.Errorf("step %d (%q): %w", i+1, step.Name, err)
		}
	}
	text, err := json.Marshal(struct {
		Steps     []stepJSON        `json:"steps"`
		Timeout   durationJSON      `json:"timeout,omitzero"`
		Retry     retryJSON         `json:"retry,omitzero"`
		Callback  string            `json:"callback,omitzero"`
		Retention durationJSON      `json:"retention,omitzero"`
		Labels    map[string]string `json:"labels,omitempty"`
		Template  bool              `json:"template,omitzero"`
	}{steps, durationJSON(s.Timeout), s.Retry.json(), s.Callback, durationJSON(s.Retention), s.Labels, s.Template})
	if !s.Template && opening.Match(text) {
		// A node of the first release would expand the text. It refuses this field.
		text = append(text[:len(text)-1], `,"template":false}`...)
	}
	return string(text), string(s.Input), err
}

// opening is ${ in each spelling that JSON has for it.
var opening = regexp.MustCompile(`(\$|\\u0024)(\{|\\u007[bB])`)

func (s Step) json() (stepJSON, error) {
	step := stepJSON{Name: s.Name, Action: s.Action, Payload: s.Payload, CompensatePayload: s.CompensatePayload,
		Method: s.Method, CompensateMethod: s.CompensateMethod, Headers: s.Headers, RefuseOn: s.RefuseOn, FinalOn: s.FinalOn,
		Sleep: durationJSON(s.Sleep), Signal: s.Signal, Timeout: durationJSON(s.Timeout), Retry: s.Retry.json(), Pivot: s.Pivot}
	var forth, back error
	step.Txn, forth = opsJSON(s.Txn)
	switch {
	case s.Compensate == "":
		step.Compensate, back = opsJSON(s.CompensateTxn)
	case len(s.CompensateTxn) > 0:
		back = errors.New("it has both Compensate and CompensateTxn")
	default:
		step.Compensate, back = json.Marshal(s.Compensate)
	}
	return step, errors.Join(forth, back)
}

func opsJSON(ops []Op) (_ json.RawMessage, err error) {
	if len(ops) == 0 {
		return nil, nil
	}
	list := make([]json.RawMessage, len(ops))
	for i, op := range ops {
		if list[i], err = (protojson.MarshalOptions{UseProtoNames: true}).Marshal(op.operation); err != nil {
			return nil, fmt.Errorf("operation %d: %w", i+1, err)
		}
	}
	return json.Marshal(list)
}
