package engine

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

// These are package workflow's.
var (
	ErrCancelled = errors.New("the run or its branch was cancelled")
	ErrTimeout   = errors.New("no signal came in time")
	ErrRefused   = errors.New("the step was refused")
)

var failures = map[api.WorkflowEvent_Failure]error{
	api.WorkflowEvent_cancelled: ErrCancelled, api.WorkflowEvent_timed_out: ErrTimeout, api.WorkflowEvent_refused: ErrRefused}

// Error is a failure as the history has it.
type Error struct {
	// Step is the name of the step, sleep, signal or child.
	Step    string
	Message string

	failure api.WorkflowEvent_Failure
	causes  []string
}

func (e *Error) Error() string {
	if e.Step == "" {
		return e.Message
	}
	return e.Step + ": " + e.Message
}

// Is matches the kind of failure, and any error with the text of one that the step's error wrapped.
func (e *Error) Is(target error) bool {
	return target == failures[e.failure] || slices.Contains(e.causes, line(target.Error()))
}

// causesOf lists the texts of what an error wraps, and keeps the innermost if they are too many.
func causesOf(err error) (causes []string) {
	var visit func(error)
	visit = func(err error) {
		if text := line(err.Error()); len(text) <= api.MaxWorkflowTextBytes && !slices.Contains(causes, text) {
			causes = append(causes, text)
		}
		for _, inner := range wrapped(err) {
			if inner != nil {
				visit(inner)
			}
		}
	}
	visit(err)
	return causes[max(0, len(causes)-api.MaxErrorCauses):]
}

func wrapped(err error) []error {
	switch e := err.(type) { //nolint:errorlint // this is the unwrapping
	case *Error:
		all := []error{failures[e.failure]}
		for _, cause := range e.causes {
			all = append(all, errors.New(cause))
		}
		return all
	case *client.OutcomeError:
		if e.Is(client.ErrCheckFailed) {
			return []error{e.Err, client.ErrCheckFailed}
		}
		return []error{e.Err}
	case interface{ Unwrap() []error }:
		return e.Unwrap()
	default:
		return []error{errors.Unwrap(err)}
	}
}

// line makes text fit an event.
func line(text string) string {
	text = strings.Join(strings.FieldsFunc(strings.ToValidUTF8(text, "?"), unicode.IsControl), " ")
	return strings.ToValidUTF8(text[:min(len(text), api.MaxReasonBytes)], "")
}

// Refusal is a step's error that no further try follows.
type Refusal struct{ Err error }

func (r *Refusal) Error() string { return r.Err.Error() }

func (r *Refusal) Unwrap() error { return r.Err }

// Parking is a step's error that parks its run.
type Parking struct{ Err error }

func (p *Parking) Error() string { return p.Err.Error() }

func (p *Parking) Unwrap() error { return p.Err }

// Encode makes JSON text of a value.
func Encode(what string, value any, limit int) (string, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return "", fmt.Errorf("the %s does not encode as JSON: %w", what, err)
	}
	encoded := strings.TrimSuffix(text.String(), "\n")
	return encoded, api.ValidateWorkflowValue(what, encoded, limit)
}

// Decode takes empty text for null.
func Decode[T any](what, text string) (value T, _ error) {
	if text == "" {
		return value, nil
	}
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return *new(T), fmt.Errorf("the %s does not fit the type %T: %w", what, value, err)
	}
	return value, nil
}
