package api

import (
	"cmp"
	"encoding/json"
)

// Limits on a saga. All of it stays in the coordinator's memory while it runs.
const (
	MaxDefinitionBytes = 256 << 10
	// MaxSteps keeps a branch_id at two digits.
	MaxSteps = 64
	// MaxResultBytes is for a service's reply, a step's reads, and a signal.
	MaxResultBytes = 64 << 10
	// MaxPayloadBytes is for the body of a call, with the results that it refers to.
	MaxPayloadBytes = 256 << 10
	MaxURLBytes     = 4 << 10
	MaxInputBytes   = 64 << 10
	// MaxHeaderBytes is for all of a step's headers together.
	MaxHeaderBytes = 8 << 10
	MaxLabels      = 16
)

// The states of a saga.
const (
	SagaRunning      = "running"
	SagaCompensating = "compensating"
	SagaCompleted    = "completed"
	SagaCompensated  = "compensated"
	// SagaStuck is running or compensating, at a step that needs an operator's eye.
	SagaStuck = "stuck"
	// SagaUnknown answers a start that the coordinator may or may not have logged.
	SagaUnknown = "unknown"
)

// SagaStates lists the states that a saga can be in.
var SagaStates = []string{SagaRunning, SagaCompensating, SagaCompleted, SagaCompensated, SagaStuck}

// ReservationPrefix starts the names under which TCC reservations show among the sagas.
const ReservationPrefix = "tcc/"

// A declared saga is a workflow's run of the type SagaType, whose name is the saga's behind SagaPrefix.
const (
	SagaType   = "saga"
	SagaPrefix = "saga/"
)

// Ended reports whether the saga is completed or compensated.
func (x *Saga) Ended() bool { return x.GetState() == SagaCompleted || x.GetState() == SagaCompensated }

// MarshalJSON is the form for the command line, HTTP and callbacks. Unlike
// protobuf's, it has each result as a value and not as text.
func (x *Saga) MarshalJSON() ([]byte, error) {
	type step struct {
		Name                string          `json:"name"`
		State               string          `json:"state"`
		Tries               uint32          `json:"tries"`
		CompensationTries   uint32          `json:"compensation_tries"`
		Result              json.RawMessage `json:"result"`
		Error               string          `json:"error"`
		Resolved            bool            `json:"resolved"`
		BeganMs             uint64          `json:"began_ms"`
		EndedMs             uint64          `json:"ended_ms"`
		CompensationBeganMs uint64          `json:"compensation_began_ms"`
		CompensationEndedMs uint64          `json:"compensation_ended_ms"`
	}
	var steps []step
	for _, s := range x.GetSteps() {
		steps = append(steps, step{s.GetName(), s.GetState(), s.GetTries(), s.GetCompensationTries(),
			json.RawMessage(cmp.Or(s.GetResult(), "null")), s.GetError(), s.GetResolved(),
			s.GetBeganMs(), s.GetEndedMs(), s.GetCompensationBeganMs(), s.GetCompensationEndedMs()})
	}
	return marshalPlainly(struct {
		Name          string            `json:"name"`
		ID            string            `json:"id"`
		State         string            `json:"state"`
		Step          string            `json:"step"`
		FailedStep    string            `json:"failed_step"`
		Reason        string            `json:"reason"`
		Error         string            `json:"error"`
		Replayed      bool              `json:"replayed"`
		AgeMs         uint64            `json:"age_ms"`
		Callback      string            `json:"callback"`
		NextTryMs     uint64            `json:"next_try_ms"`
		AwaitedSignal string            `json:"awaited_signal"`
		CannotCancel  bool              `json:"cannot_cancel,omitempty"`
		CannotFail    bool              `json:"cannot_fail,omitempty"`
		Labels        map[string]string `json:"labels,omitempty"`
		Steps         []step            `json:"steps,omitempty"`
	}{x.GetName(), x.GetId(), x.GetState(), x.GetStep(), x.GetFailedStep(), x.GetReason(), x.GetError(),
		x.GetReplayed(), x.GetAgeMs(), x.GetCallback(), x.GetNextTryMs(), x.GetAwaitedSignal(), x.GetCannotCancel(), x.GetCannotFail(), x.GetLabels(), steps})
}

// MarshalJSON has each saga in the form of [Saga.MarshalJSON].
func (x *ListSagasResponse) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		Sagas  []*Saga           `json:"sagas"`
		Next   string            `json:"next"`
		Counts map[string]uint64 `json:"counts,omitempty"`
	}{append([]*Saga{}, x.GetSagas()...), x.GetNext(), x.GetCounts()})
}
