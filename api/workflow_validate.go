package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
)

// ValidateWorkflowText checks a type, a run's name, or the like. It must not be empty.
func ValidateWorkflowText(what, text string) error {
	if text == "" {
		return fmt.Errorf("the %s is empty", what)
	}
	return validateLine(what, text, MaxWorkflowTextBytes)
}

func validateLine(what, text string, limit int) error {
	if len(text) > limit {
		return fmt.Errorf("the %s has %d bytes; the limit is %d", what, len(text), limit)
	}
	if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("the %s must be UTF-8 text without control characters", what)
	}
	return nil
}

// ValidateWorkflowValue checks JSON text, which may be empty.
func ValidateWorkflowValue(what, value string, limit int) error {
	switch {
	case len(value) > limit:
		return fmt.Errorf("the %s has %d bytes; the limit is %d KiB", what, len(value), limit>>10)
	case !utf8.ValidString(value):
		return fmt.Errorf("the %s is not UTF-8", what)
	case value != "" && !json.Valid([]byte(value)):
		return fmt.Errorf("the %s is not JSON, in which text needs double quotes: %w", what, json.Unmarshal([]byte(value), new(json.RawMessage)))
	}
	return nil
}

// ParseLabels reads labels that are given as KEY=VALUE.
func ParseLabels(pairs []string) (labels map[string]string, _ error) {
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		if !found {
			return nil, fmt.Errorf("the label %.40q is not KEY=VALUE", pair)
		}
		if earlier, given := labels[key]; given && earlier != value {
			return nil, fmt.Errorf("the label %.40q has two values", key)
		}
		if labels == nil {
			labels = map[string]string{}
		}
		labels[key] = value
	}
	return labels, validateLabels(labels)
}

func validateLabels(labels map[string]string) error {
	if len(labels) > MaxLabels {
		return fmt.Errorf("there are %d labels; the limit is %d", len(labels), MaxLabels)
	}
	for key, value := range labels {
		if key == "" || strings.Contains(key, "=") {
			return fmt.Errorf("the label's key %.40q is empty, or has a =", key)
		}
		if err := ValidateWorkflowText("label", key+"="+value); err != nil {
			return err
		}
	}
	return nil
}

// ValidateRunName refuses the names of the runs that only the commands for sagas can change.
func ValidateRunName(name string) error {
	if strings.HasPrefix(name, SagaPrefix) {
		return fmt.Errorf("names that start with %s are kept for declared sagas; start and steer those with decree saga", SagaPrefix)
	}
	return nil
}

func validateType(kind string) error {
	if kind == SagaType {
		return fmt.Errorf("the type %q is built in; start one with decree saga", kind)
	}
	return ValidateWorkflowText("workflow's type", kind)
}

// Validate checks an operation against the limits.
func (x *WorkflowOperation) Validate() error {
	if err := cmp.Or(ValidateWorkflowText("run's name", x.GetName()), validateFields(x)); err != nil {
		return err
	}
	if err := ValidateRunName(x.GetName()); err != nil {
		return err
	}
	switch kind := x.GetKind().(type) {
	case *WorkflowOperation_Start_:
		start := kind.Start
		return cmp.Or(validateFields(start), validateType(start.GetType()), validateLabels(start.GetLabels()),
			ValidateWorkflowValue("input", start.GetInput(), MaxWorkflowValueBytes), start.GetParent().validate(),
			validateLine("key", start.GetKey(), MaxWorkflowTextBytes), validateLine("trace", start.GetTrace(), MaxWorkflowTextBytes))
	case *WorkflowOperation_Signal_:
		return cmp.Or(validateFields(kind.Signal), ValidateWorkflowText("signal's name", kind.Signal.GetName()),
			ValidateWorkflowValue("signal's value", kind.Signal.GetValue(), MaxWorkflowValueBytes))
	case *WorkflowOperation_Cancel_:
		return cmp.Or(validateFields(kind.Cancel), validateLine("reason", kind.Cancel.GetReason(), MaxReasonBytes))
	case *WorkflowOperation_Record_:
		return kind.Record.validate()
	case *WorkflowOperation_Report_:
		event := kind.Report.GetEvent()
		if event.GetKind() != WorkflowEvent_done && event.GetKind() != WorkflowEvent_failed {
			return errors.New("a report needs an event that is done or failed")
		}
		return cmp.Or(validateFields(kind.Report), ValidateWorkflowText("parent's id", kind.Report.GetId()), event.validate())
	default:
		return errors.New("it is none of start, signal, cancel, record and report")
	}
}

func (x *WorkflowParent) validate() error {
	if x == nil {
		return nil
	}
	return cmp.Or(validateFields(x), ValidateWorkflowText("parent's name", x.GetName()), ValidateWorkflowText("parent's id", x.GetId()))
}

func (x *WorkflowOperation_Record) validate() error {
	events := x.GetEvents()
	if _, known := WorkflowOperation_Record_Then_name[int32(x.GetThen())]; !known || x.GetWakeMs() < 0 {
		return errors.New("the record's then or wake_ms is out of range")
	}
	if len(events) > MaxRecordEvents {
		return fmt.Errorf("the record has %d events; the limit is %d", len(events), MaxRecordEvents)
	}
	for i, event := range events {
		err := event.validate()
		if event.GetKind() == WorkflowEvent_started && i > 0 || event.Ends() && i < len(events)-1 {
			err = fmt.Errorf("%v is out of place", event.GetKind())
		}
		if err != nil {
			return fmt.Errorf("event %d: %w", i+1, err)
		}
	}
	return cmp.Or(validateFields(x), validateLine("step", x.GetStep(), MaxWorkflowTextBytes),
		validateLine("signal's name", x.GetAwaitedSignal(), MaxWorkflowTextBytes), validateLine("error", x.GetError(), MaxReasonBytes))
}

// Ends reports whether the event is a run's last.
func (x *WorkflowEvent) Ends() bool {
	return x.GetKind() == WorkflowEvent_completed || x.GetKind() == WorkflowEvent_compensated
}

func (x *WorkflowEvent) validate() error {
	if _, known := WorkflowEvent_Kind_name[int32(x.GetKind())]; !known || x.GetKind() == WorkflowEvent_unspecified {
		return errors.New("it has no kind that this version of Decree knows")
	}
	if len(x.GetCauses()) > MaxErrorCauses {
		return fmt.Errorf("it has %d causes; the limit is %d", len(x.GetCauses()), MaxErrorCauses)
	}
	for _, cause := range x.GetCauses() {
		if err := validateLine("cause", cause, MaxWorkflowTextBytes); err != nil {
			return err
		}
	}
	limit := MaxWorkflowValueBytes
	if x.GetKind() == WorkflowEvent_published {
		limit = MaxWorkflowStatusBytes
	}
	return cmp.Or(validateFields(x), validateLine("name", x.GetName(), MaxWorkflowTextBytes), validateLine("transaction", x.GetTransaction(), MaxWorkflowTextBytes),
		validateLine("error", x.GetError(), MaxReasonBytes), ValidateWorkflowValue("value", x.GetValue(), limit))
}

// Validate checks a request against the limits.
func (x *SteerWorkflowRequest) Validate() error {
	action := x.GetAction()
	if _, known := SteerWorkflowRequest_Action_name[int32(action)]; !known || action == SteerWorkflowRequest_unspecified {
		return errors.New("the action is none that this version of Decree knows")
	}
	if x.GetValue() != "" && action != SteerWorkflowRequest_signal && action != SteerWorkflowRequest_resolve && action != SteerWorkflowRequest_end_completed {
		return fmt.Errorf("%v takes no value", action)
	}
	if action == SteerWorkflowRequest_signal {
		if err := ValidateWorkflowText("signal's name", x.GetSignalName()); err != nil {
			return err
		}
	}
	return cmp.Or(validateFields(x), ValidateWorkflowText("run's name", x.GetName()), validateLine("step", x.GetStep(), MaxWorkflowTextBytes),
		validateLine("signal's name", x.GetSignalName(), MaxWorkflowTextBytes), validateLine("reason", x.GetReason(), MaxReasonBytes),
		ValidateWorkflowValue("value", x.GetValue(), MaxWorkflowValueBytes))
}

// Validate checks a request against the limits.
func (x *ListWorkflowsRequest) Validate() error {
	if state := x.GetState(); state != "" && !slices.Contains(WorkflowStates, state) {
		return fmt.Errorf("the state %.40q is none of %s", state, strings.Join(WorkflowStates, ", "))
	}
	if x.GetLimit() > MaxListedRuns {
		return fmt.Errorf("the limit is %d; it may be at most %d", x.GetLimit(), MaxListedRuns)
	}
	_, err := ParseLabels(x.GetLabel())
	return cmp.Or(err, validateFields(x), validateLine("workflow's type", x.GetType(), MaxWorkflowTextBytes), validateLine("key", x.GetKey(), MaxWorkflowTextBytes))
}

// Validate checks all but what the cron expression and the time zone mean.
func (x *Schedule) Validate() error {
	const maxName = MaxWorkflowTextBytes - len("@2006-01-02T15:04:05Z")
	if x == nil {
		return errors.New("the request has no schedule")
	}
	if err := cmp.Or(validateFields(x), ValidateWorkflowText("schedule's name", x.GetName()), validateLine("schedule's name", x.GetName(), maxName),
		ValidateWorkflowText("cron expression", x.GetCron()), validateLine("time zone", x.GetTimeZone(), MaxWorkflowTextBytes),
		ValidateWorkflowValue("input", x.GetInput(), MaxScheduleInputBytes)); err != nil {
		return err
	}
	if _, err := x.Start(0).Operation(); err != nil {
		return fmt.Errorf("a run of it, which also gets the labels %q and %q: %w", ScheduleLabel, DueLabel, err)
	}
	return nil
}

// Validate checks a request against the limits.
func (x *PollWorkflowsRequest) Validate() error {
	if count := len(x.GetTypes()); count == 0 || count > MaxWorkflowTypes {
		return fmt.Errorf("a worker needs from 1 to %d types, and has %d", MaxWorkflowTypes, count)
	}
	for _, each := range x.GetTypes() {
		if err := validateType(each); err != nil {
			return err
		}
	}
	for kind := range x.GetLimits() {
		if !slices.Contains(x.GetTypes(), kind) {
			return fmt.Errorf("there is a limit for %.40q, which is none of the worker's types", kind)
		}
	}
	if x.GetLimit() > MaxPolledRuns {
		return fmt.Errorf("the limit is %d; it may be at most %d", x.GetLimit(), MaxPolledRuns)
	}
	return cmp.Or(validateFields(x), validateWait(x.GetWaitMs()), ValidateWorkflowText("worker", x.GetWorker()), ValidateWorkflowText("build", x.GetBuild()))
}

// Validate checks a request against the limits.
func (x *RenewWorkflowsRequest) Validate() error {
	if count := len(x.GetLeases()); count > MaxRenewedLeases || count != 1 && x.GetWaitMs() > 0 {
		return fmt.Errorf("the request has %d leases; the limit is %d, and a wait is for exactly one", count, MaxRenewedLeases)
	}
	for _, lease := range x.GetLeases() {
		if err := cmp.Or(validateFields(lease), ValidateWorkflowText("run's name", lease.GetName())); err != nil {
			return err
		}
	}
	return cmp.Or(validateFields(x), validateWait(x.GetWaitMs()), validateLine("worker", x.GetWorker(), MaxWorkflowTextBytes))
}

// Validate checks a request against the limits.
func (x *RecordWorkflowsRequest) Validate() error {
	if count, size := len(x.GetRecords()), proto.Size(x); count > MaxRecordsAtOnce || size > MaxRecordsBytes {
		return fmt.Errorf("the request has %d records and %d bytes; the limits are %d and %d", count, size, MaxRecordsAtOnce, MaxRecordsBytes)
	}
	for i, operation := range x.GetRecords() {
		if operation.GetRecord() == nil {
			return fmt.Errorf("record %d: it is another kind of operation", i+1)
		}
		if err := operation.Validate(); err != nil {
			return fmt.Errorf("record %d: %w", i+1, err)
		}
	}
	return validateFields(x)
}

func validateWait(ms uint32) error {
	if limit := MaxPollWait.Milliseconds(); int64(ms) > limit {
		return fmt.Errorf("wait_ms is %d; the limit is %d", ms, limit)
	}
	return nil
}
