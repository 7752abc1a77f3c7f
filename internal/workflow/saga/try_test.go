package saga

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/definition"
	"github.com/decree/decree/test/rig/clustertest"
)

// After an election, a cancel or a time-out, the log takes the step at hand for one that may have run.
func TestAnActionThatCouldNotBeSentNeedsNoCompensation(t *testing.T) {
	var calls atomic.Int64
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { calls.Add(1) }))
	defer service.Close()
	caller, err := callout.New(callout.Config{Calls: callout.DefaultCalls}, true)
	clustertest.Must(t, err)
	g := NewRunner(nil, replica.NewState[coordinator.Machine](coordinator.New()), slog.New(slog.DiscardHandler)).newTerm(t.Context(), Dependencies{Caller: caller})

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
