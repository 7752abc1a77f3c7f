package sagas

import (
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/internal/wire"
)

// someURL stands for any in an outline.
const someURL = "-"

// Outline is all of a definition that the moves need. It is small, since it is stored anew with each of them.
func Outline(start *wire.SagaStart) *wire.SagaStart {
	plan := start.GetPlan()
	outline := &wire.SagaPlan{Retry: plan.GetRetry(), Timeout: plan.GetTimeout(), Callback: outlineURL(plan.GetCallback()),
		Retention: plan.GetRetention(), Labels: plan.GetLabels(), Steps: make([]*wire.SagaPlan_Step, len(plan.GetSteps()))}
	for i, step := range plan.GetSteps() {
		outline.Steps[i] = &wire.SagaPlan_Step{Name: step.GetName(), Action: outlineTask(step.GetAction()), Compensation: outlineTask(step.GetCompensation()),
			Sleep: step.GetSleep(), Signal: step.GetSignal(), Timeout: step.GetTimeout(), Pivot: step.GetPivot(), Retry: step.GetRetry()}
	}
	return &wire.SagaStart{Name: start.GetName(), Id: start.GetId(), Digest: start.GetDigest(), Plan: outline}
}

func outlineTask(task *wire.SagaPlan_Task) *wire.SagaPlan_Task {
	if task == nil {
		return nil
	}
	return &wire.SagaPlan_Task{Url: outlineURL(task.GetUrl())}
}

func outlineURL(url string) string {
	if url == "" {
		return ""
	}
	return someURL
}

// remains is what a saga that is Final still needs of its outline.
func remains(start *wire.SagaStart) *wire.SagaStart {
	plan := &wire.SagaPlan{Callback: start.GetPlan().GetCallback(), Labels: start.GetPlan().GetLabels()}
	for _, step := range start.GetPlan().GetSteps() {
		plan.Steps = append(plan.Steps, &wire.SagaPlan_Step{Name: step.GetName(), Signal: step.GetSignal()})
	}
	return &wire.SagaStart{Name: start.GetName(), Id: start.GetId(), Digest: start.GetDigest(), Plan: plan}
}

// Copy returns a saga with a progress of its own.
func Copy(saga *wire.Saga) *wire.Saga {
	return &wire.Saga{Start: saga.GetStart(), Progress: copyOf(saga.GetProgress())}
}

// copyOf is proto.Clone without reflection, since every replica makes one for every move.
func copyOf(p *wire.SagaProgress) *wire.SagaProgress {
	marks, steps := make([]wire.SagaProgress_Step, len(p.GetSteps())), make([]*wire.SagaProgress_Step, len(p.GetSteps()))
	for i, s := range p.GetSteps() {
		marks[i] = wire.SagaProgress_Step{State: s.State, Tries: s.Tries, CompensationTries: s.CompensationTries, Result: s.Result,
			Error: s.Error, Signalled: s.Signalled, Resolved: s.Resolved, BeganMs: s.BeganMs, EndedMs: s.EndedMs,
			CompensationBeganMs: s.CompensationBeganMs, CompensationEndedMs: s.CompensationEndedMs, Record: s.Record}
		steps[i] = &marks[i]
	}
	return &wire.SagaProgress{Phase: p.Phase, Step: p.Step, Steps: steps, Turn: p.Turn, Due: p.Due, LeaderTerm: p.LeaderTerm, Failures: p.Failures,
		Error: p.Error, Stuck: p.Stuck, FailedStep: p.FailedStep, Reason: p.Reason, Started: p.Started, PauseEnds: p.PauseEnds,
		StepDeadline: p.StepDeadline, Deadline: p.Deadline, Expires: p.Expires, KeepUntil: p.KeepUntil, WorkingSince: p.WorkingSince, Inherited: p.Inherited,
		InertTries: p.InertTries, FailedBy: p.FailedBy, Acted: p.Acted, Op: p.Op}
}

// Unpack decodes a saga, and reports whether this build can go on with it.
func Unpack(encoded []byte) (_ *wire.Saga, ok bool) {
	var saga wire.Saga
	// Dropping a field that this build does not know makes the message shorter.
	err := proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(encoded, &saga)
	return &saga, err == nil && proto.Size(&saga) == len(encoded) && Sound(&saga)
}

// Sound reports whether a saga's progress fits its definition.
func Sound(saga *wire.Saga) bool {
	p := saga.GetProgress()
	for _, mark := range p.GetSteps() {
		if mark.GetState() < 0 || int(mark.GetState()) >= len(stepStates) {
			return false
		}
	}
	return p.GetPhase() >= wire.SagaProgress_FORWARD && p.GetPhase() <= wire.SagaProgress_HELD &&
		len(p.GetSteps()) == len(saga.GetStart().GetPlan().GetSteps()) && p.GetStep() >= 0 && int(p.GetStep()) < len(p.GetSteps())
}
