package saga

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/definition"
	"github.com/decree/decree/internal/workflow/runs"
	"github.com/decree/decree/test/rig/clustertest"
)

func termWith(t *testing.T, caller *callout.Caller) *term {
	t.Helper()
	leader := &runs.Leader{State: replica.NewState(shard.New()), Now: func() time.Duration { return 0 }}
	return NewRunner(leader, NewCalls(caller, nil)).newTerm(t.Context())
}

// After an election, a cancel or a time-out, the log takes the step at hand for one that may have run.
func TestAnActionThatCouldNotBeSentNeedsNoCompensation(t *testing.T) {
	var calls atomic.Int64
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { calls.Add(1) }))
	defer service.Close()
	caller, err := callout.New(callout.Config{Calls: callout.DefaultCalls}, true)
	clustertest.Must(t, err)
	g := termWith(t, caller)

	const inBoth = `action: "URL/${charge.id}", compensate: "URL/${charge.id}"`
	for name, c := range map[string]struct {
		ship, charged string
		restored      bool
		outcome       wire.SagaReport_Outcome
		calls         int64
	}{
		"the reference is there":           {inBoth, `{"id":7}`, false, wire.SagaReport_DONE, 1},
		"both URLs lack it":                {inBoth, `{}`, false, wire.SagaReport_DONE, 0},
		"the payload lacks it":             {`action: "URL", payload: "${charge.id}", compensate: "URL/${charge.id}"`, `{}`, false, wire.SagaReport_DONE, 0},
		"only the compensation lacks it":   {`action: "URL", compensate: "URL/${charge.id}"`, `{}`, false, wire.SagaReport_REFUSED, 0},
		"the old cluster may have sent it": {inBoth, `{}`, true, wire.SagaReport_REFUSED, 0},
	} {
		text := strings.ReplaceAll(`steps: [{name: charge, action: "URL"}, {name: ship, `+c.ship+`}]`, "URL", service.URL)
		parsed, err := definition.Parse("template: true\n"+text, definition.Options{Allow: caller.Check})
		clustertest.Must(t, err)
		report := g.try(t.Context(), &wire.Saga{Start: &wire.SagaStart{Id: "order", Plan: parsed.Plan}, Progress: &wire.SagaProgress{
			Phase: wire.SagaProgress_BACKWARD, Step: 1, Steps: []*wire.SagaProgress_Step{{Result: c.charged}, {}}, Inherited: c.restored}})
		if made := calls.Swap(0); report.GetOutcome() != c.outcome || made != c.calls {
			t.Errorf("%s: the report is %v after %d calls, want %v after %d", name, report, made, c.outcome, c.calls)
		}
	}
}

func TestWhatATryTellsAServiceAndMakesOfItsAnswer(t *testing.T) {
	var age atomic.Value
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		age.Store(r.Header.Get(api.AgeHeader))
		w.WriteHeader(http.StatusPaymentRequired)
	}))
	defer service.Close()
	caller, err := callout.New(callout.Config{Calls: callout.DefaultCalls}, true)
	clustertest.Must(t, err)
	g := termWith(t, caller)

	type progress = wire.SagaProgress
	const back, lacking = wire.SagaProgress_BACKWARD, `action: "URL/${first.id}", compensate: "URL/${first.id}"`
	// The step began 60 s ago. A barrier that has pruned less than the age that it is told cannot have forgotten an earlier try.
	for name, c := range map[string]struct {
		step     string
		progress *progress
		mark     *wire.SagaProgress_Step
		age      string
		outcome  wire.SagaReport_Outcome
		final    bool
	}{
		"a first try":                   {`action: "URL"`, &progress{}, &wire.SagaProgress_Step{Tries: 1}, "", wire.SagaReport_FAILED, false},
		"a second try":                  {`action: "URL", refuse_on: [402]`, &progress{}, &wire.SagaProgress_Step{Tries: 2}, "62", wire.SagaReport_REFUSED, false},
		"a final refusal":               {`action: "URL", final_on: [402]`, &progress{}, &wire.SagaProgress_Step{Tries: 1}, "", wire.SagaReport_REFUSED, true},
		"a compensation":                {`action: "URL", final_on: [402], compensate: "URL"`, &progress{Phase: back}, &wire.SagaProgress_Step{Tries: 1}, "62", wire.SagaReport_FAILED, false},
		"an action that cannot be sent": {lacking, &progress{}, &wire.SagaProgress_Step{Tries: 2}, "unsent", wire.SagaReport_REFUSED, true},
		"the same after a restore":      {lacking, &progress{Inherited: true}, &wire.SagaProgress_Step{Tries: 2}, "unsent", wire.SagaReport_REFUSED, false},
		"undoing one done by hand":      {lacking, &progress{Phase: back}, &wire.SagaProgress_Step{Resolved: 1}, "unsent", wire.SagaReport_REFUSED, false},
	} {
		age.Store("unsent")
		step := strings.ReplaceAll(c.step, "URL", service.URL)
		plan := planOf(t, "template: true\nsteps: [{name: first, signal: go}, {name: a, "+step+"}]")
		c.mark.BeganMs = 40_000
		c.progress.Started, c.progress.Step, c.progress.Steps = int64(-100*time.Second), 1, []*wire.SagaProgress_Step{{Result: "{}"}, c.mark}
		report := g.try(t.Context(), &wire.Saga{Start: &wire.SagaStart{Id: "order", Plan: plan}, Progress: c.progress})
		if report.GetOutcome() != c.outcome || report.GetFinal() != c.final || age.Load() != c.age {
			t.Errorf("%s: the age was %q, and the report is %v", name, age.Load(), report)
		}
	}
}

func TestOnlyACallThatCanBeUndoneIsCutShortByATimeOut(t *testing.T) {
	const now = time.Hour
	start := &wire.SagaStart{Plan: planOf(t, undoable+"\nretry: {call_timeout: 1m}")}
	for p, short := range map[*wire.SagaProgress]bool{
		{}:                                       false,
		{Deadline: int64(now - time.Minute)}:     true,
		{StepDeadline: int64(now + time.Second)}: true,
		{Deadline: int64(now - time.Minute), Phase: wire.SagaProgress_BACKWARD}: false,
	} {
		p.Steps = []*wire.SagaProgress_Step{{}}
		if got := patience(&wire.Saga{Start: start, Progress: p}, now); got <= 0 || (got < time.Minute) != short {
			t.Errorf("%v gets %v", p, got)
		}
	}
}

func TestEachUseOfALongNameHasItsOwnID(t *testing.T) {
	ids, name := map[string]bool{}, strings.Repeat("x", 200)
	for _, nonce := range []fsm.ID{{}, {High: 1}, {Low: 1}} {
		ids[NewID(name, nonce)] = true
	}
	if len(ids) != 3 {
		t.Errorf("three uses have the ids %v", ids)
	}
}
