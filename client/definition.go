package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
)

// SagaDefinition is a [Saga] or a [SagaText].
type SagaDefinition interface{ text() (string, error) }

// SagaText is a definition in JSON or YAML.
type SagaText string

func (t SagaText) text() (string, error) { return string(t), nil }

// Saga is a definition in Go. Only Steps is required.
type Saga struct {
	Steps []Step
	// Timeout turns the saga back if it is still going forward by then.
	Timeout time.Duration
	Retry   Retry
	// Callback is a URL that gets the saga once it has ended.
	Callback string
	// Retention is how long it is kept after that, if less than the cluster keeps names.
	Retention time.Duration
}

// Step has a Name, and one of Action, Txn, Sleep and Signal.
//
// In URLs, payloads and operations, ${STEP.FIELD} stands for part of an earlier
// step's result. Pass text from your users through [Literal].
type Step struct {
	Name string

	// Action and Compensate are URLs. Both get the Payload, unless there is a CompensatePayload.
	Action, Compensate         string
	Payload, CompensatePayload json.RawMessage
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

// Literal escapes text, or JSON, so that nothing in it is taken for a reference.
func Literal(text string) string { return strings.ReplaceAll(text, "${", "$${") }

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
	Name              string          `json:"name"`
	Action            string          `json:"action,omitzero"`
	Txn               json.RawMessage `json:"txn,omitempty"`
	Compensate        json.RawMessage `json:"compensate,omitempty"`
	Payload           json.RawMessage `json:"payload,omitempty"`
	CompensatePayload json.RawMessage `json:"compensate_payload,omitempty"`
	Sleep             durationJSON    `json:"sleep,omitzero"`
	Signal            string          `json:"signal,omitzero"`
	Timeout           durationJSON    `json:"timeout,omitzero"`
	Retry             retryJSON       `json:"retry,omitzero"`
	Pivot             bool            `json:"pivot,omitzero"`
}

func (s Saga) text() (string, error) {
	steps := make([]stepJSON, len(s.Steps))
	for i, step := range s.Steps {
		var err error
		if steps[i], err = step.json(); err != nil {
			return "", fmt.Errorf("step %d (%q): %w", i+1, step.Name, err)
		}
	}
	text, err := json.Marshal(struct {
		Steps     []stepJSON   `json:"steps"`
		Timeout   durationJSON `json:"timeout,omitzero"`
		Retry     retryJSON    `json:"retry,omitzero"`
		Callback  string       `json:"callback,omitzero"`
		Retention durationJSON `json:"retention,omitzero"`
	}{steps, durationJSON(s.Timeout), s.Retry.json(), s.Callback, durationJSON(s.Retention)})
	return string(text), err
}

func (s Step) json() (stepJSON, error) {
	step := stepJSON{Name: s.Name, Action: s.Action, Payload: s.Payload, CompensatePayload: s.CompensatePayload,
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
