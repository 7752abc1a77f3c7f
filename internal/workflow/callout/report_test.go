package callout_test

import (
	"context"
	"io"
	"net/http"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
)

func TestARefusalIsFinalOnlyIfTheStepOrTheServiceSaysSo(t *testing.T) {
	const failed, refused = wire.SagaReport_FAILED, wire.SagaReport_REFUSED
	c := newCaller(t, 1)
	for _, want := range []struct {
		status  int
		header  string
		outcome wire.SagaReport_Outcome
		final   bool
	}{
		{402, "", refused, false}, {409, "", refused, false}, {409, "other", refused, false}, {404, "", failed, false},
		{410, "", refused, true}, {402, api.FinalRefusal, refused, true}, {409, api.FinalRefusal, refused, true}, {503, api.FinalRefusal, failed, false},
	} {
		host := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(api.RefusalHeader, want.header)
			w.WriteHeader(want.status)
		})
		report := c.Call(t.Context(), callout.Request{URL: "http://" + host, RefuseOn: []uint32{402}, FinalOn: []uint32{410}})
		if report.GetOutcome() != want.outcome || report.GetFinal() != want.final {
			t.Errorf("%+v gave %v", want, report)
		}
	}
}

func TestACallThatEndsEarlyIsInDoubtWhateverItsSize(t *testing.T) {
	c := newCaller(t, 1)
	for _, size := range []int{0, 1 << 20} {
		for how, end := range map[string]func(w http.ResponseWriter, giveUp func()){
			"the caller gives up": func(_ http.ResponseWriter, giveUp func()) { giveUp(); <-t.Context().Done() },
			"the service dies":    func(http.ResponseWriter, func()) { panic(http.ErrAbortHandler) },
			"its result is cut": func(w http.ResponseWriter, _ func()) {
				w.Header().Set("Content-Length", "9")
				_, _ = io.WriteString(w, "12") // the report tells
			},
		} {
			ctx, cancel := context.WithCancel(t.Context())
			host := serve(t, func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body) // the report tells
				end(w, cancel)
			})
			report := c.Call(ctx, callout.Request{URL: "http://" + host, Body: string(make([]byte, size))})
			if cancel(); report.GetOutcome() != wire.SagaReport_FAILED || report.GetInert() {
				t.Errorf("%d bytes, and %s: %v", size, how, report)
			}
		}
	}
}
