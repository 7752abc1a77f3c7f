package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"time"
)

// Limits on a workflow's run.
const (
	// MaxWorkflowValueBytes is for an input, a signal, and the result of a step or a run.
	MaxWorkflowValueBytes  = 256 << 10
	MaxWorkflowStatusBytes = 4 << 10
	// MaxWorkflowTextBytes is for a type, a label, and the name of a step, a signal, a worker or a build.
	MaxWorkflowTextBytes = 256
	// A run goes forward no further once its history has reached one of these. Its undos have room beyond.
	MaxHistoryEvents = 50_000
	MaxHistoryBytes  = 16 << 20
	// MaxPendingSignals is those that no worker has taken up yet.
	MaxPendingSignals = 1000
	MaxRecordEvents   = 10_000
	MaxErrorCauses    = 8
	// MaxWorkflowTypes is for a shard, and for a worker.
	MaxWorkflowTypes = 1024
	MaxPolledRuns    = 64
	MaxRenewedLeases = 10_000
	// MaxRecordsAtOnce and MaxRecordsBytes bound a RecordWorkflowsRequest.
	MaxRecordsAtOnce = 256
	MaxRecordsBytes  = 1 << 20
	MaxListedRuns    = 1000
	MaxPollWait      = time.Minute
	// MaxSchedules is for a shard.
	MaxSchedules          = 1000
	MaxScheduleInputBytes = 16 << 10
	MaxListedSchedules    = 100
	MaxListedWorkers      = 256
	// WorkflowLease is the silence after which a worker loses a run.
	WorkflowLease = 2 * time.Second
)

// WorkflowDiverged is the state of a run whose history does not match its worker's code. The others are a saga's.
const WorkflowDiverged = "diverged"

// A scheduled run has these labels: its schedule's name, and its time as in RFC 3339.
const (
	ScheduleLabel = "schedule"
	DueLabel      = "due"
)

// WorkflowStates lists the states that a run can be in. Shards store places in this list.
var WorkflowStates = []string{SagaRunning, SagaCompensating, SagaCompleted, SagaCompensated, SagaStuck, WorkflowDiverged}

// Ended reports whether the run is completed or compensated.
func (x *Workflow) Ended() bool {
	return x.GetState() == SagaCompleted || x.GetState() == SagaCompensated
}

// TimeUp is the time whose passing has ended an operation, or 0.
func (x *WorkflowEvent) TimeUp() int64 {
	if x.GetKind() == WorkflowEvent_done || x.GetKind() == WorkflowEvent_failed {
		return x.GetUntilMs()
	}
	return 0
}

// Operation checks a request, and returns the start that it asks for.
func (x *StartWorkflowRequest) Operation() (*WorkflowOperation, error) {
	labels, err := ParseLabels(x.GetLabel())
	start := &WorkflowOperation{Name: x.GetName(), Kind: &WorkflowOperation_Start_{
		Start: &WorkflowOperation_Start{Type: x.GetType(), Input: x.GetInput(), Labels: labels, Key: x.GetKey()}}}
	return start, cmp.Or(err, start.Validate())
}

// Start is the request that a schedule makes at a time.
func (x *Schedule) Start(ms int64) *StartWorkflowRequest {
	due := time.UnixMilli(ms).UTC().Format(time.RFC3339)
	return &StartWorkflowRequest{Name: x.GetName() + "@" + due, Type: x.GetType(), Input: x.GetInput(), Key: x.GetKey(),
		Label: append([]string{ScheduleLabel + "=" + x.GetName(), DueLabel + "=" + due}, x.GetLabel()...)}
}

// ReportEnd returns what tells a run's parent of the event that ends the run, or nil if it has no parent.
func (x *Workflow) ReportEnd(end *WorkflowEvent) *WorkflowOperation {
	parent := x.GetParent()
	if parent == nil {
		return nil
	}
	event := &WorkflowEvent{Kind: WorkflowEvent_done, Op: parent.GetOp(), Value: end.GetValue(), Error: end.GetError(), Causes: end.GetCauses()}
	if end.GetKind() == WorkflowEvent_compensated {
		event.Kind, event.Failure = WorkflowEvent_failed, WorkflowEvent_refused
	}
	return &WorkflowOperation{Name: parent.GetName(), Kind: &WorkflowOperation_Report_{
		Report: &WorkflowOperation_Report{Id: parent.GetId(), Generation: parent.GetGeneration(), Event: event}}}
}

// MarshalJSON is the form for the command line and HTTP. Unlike protobuf's, it has the result and the status as values and not as text.
func (x *Workflow) MarshalJSON() ([]byte, error) {
	return marshalPlainly(struct {
		Name          string            `json:"name"`
		Type          string            `json:"type"`
		ID            string            `json:"id"`
		State         string            `json:"state"`
		Result        json.RawMessage   `json:"result"`
		Status        json.RawMessage   `json:"status"`
		Step          string            `json:"step"`
		AwaitedSignal string            `json:"awaited_signal"`
		Error         string            `json:"error"`
		Reason        string            `json:"reason"`
		Cancel        string            `json:"cancel"`
		CannotCancel  bool              `json:"cannot_cancel"`
		Labels        map[string]string `json:"labels,omitempty"`
		StartedMs     int64             `json:"started_ms"`
		EndedMs       int64             `json:"ended_ms"`
		WakeMs        int64             `json:"wake_ms"`
		Worker        string            `json:"worker"`
		Queued        bool              `json:"queued"`
		Key           string            `json:"key"`
		AwaitedTurn   string            `json:"awaited_turn"`
		Generation    uint32            `json:"generation"`
		Events        uint32            `json:"events"`
		Parent        string            `json:"parent,omitempty"`
		Replayed      bool              `json:"replayed"`
	}{x.GetName(), x.GetType(), x.GetId(), x.GetState(), json.RawMessage(cmp.Or(x.GetResult(), "null")), json.RawMessage(cmp.Or(x.GetStatus(), "null")),
		x.GetStep(), x.GetAwaitedSignal(), x.GetError(), x.GetReason(), x.GetCancel(), x.GetCannotCancel(), x.GetLabels(), x.GetStartedMs(),
		x.GetEndedMs(), x.GetWakeMs(), x.GetWorker(), x.GetQueued(), x.GetKey(), x.GetAwaitedTurn(), x.GetGeneration(), x.GetEvents(), x.GetParent().GetName(), x.GetReplayed()})
}

// MarshalJSON has each run in the form of [Workflow.MarshalJSON].
func (x *ListWorkflowsResponse) MarshalJSON() ([]byte, error) {
	return marshalPlainly(struct {
		Workflows []*Workflow       `json:"workflows"`
		Next      string            `json:"next"`
		Counts    map[string]uint64 `json:"counts,omitempty"`
	}{append([]*Workflow{}, x.GetWorkflows()...), x.GetNext(), x.GetCounts()})
}

// marshalPlainly leaves <, > and & as they are.
func marshalPlainly(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return text.Bytes(), err
}
