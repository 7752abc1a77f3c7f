package tcc

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/observe/tracing"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/definition"
	"github.com/decree/decree/rm"
)

// A Try that fails is made again until the request's time is up.
var tryBackoff = pace.Backoff{First: 25 * time.Millisecond, Max: time.Second}

// Reservation implements rm.Part.
type Reservation struct {
	services                      Services
	try, confirm, cancel, payload string
	// Result is the reply to a Try that succeeded, as JSON text.
	Result string
}

// Ready returns nil once the node knows which hosts it may call.
func (s Services) Ready(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, api.DefaultTimeout)
	defer cancel()
	return s.caller.AwaitRules(ctx)
}

// Reserve checks a request, and calls nothing yet.
func (s Services) Reserve(request *api.TryRequest) (*Reservation, error) {
	r := &Reservation{services: s, try: request.GetTry(), confirm: request.GetConfirm(), cancel: request.GetCancel(),
		payload: cmp.Or(request.GetPayload(), "{}")}
	for _, url := range [...][2]string{{"try", r.try}, {"confirm", r.confirm}, {"cancel", r.cancel}} {
		if err := s.caller.Check(url[1]); err != nil {
			return nil, fmt.Errorf("%s: %w", url[0], err)
		}
	}
	if len(r.payload) > api.MaxPayloadBytes {
		return nil, fmt.Errorf("the payload has %d bytes; the limit is %d KiB", len(r.payload), api.MaxPayloadBytes>>10)
	}
	if !json.Valid([]byte(r.payload)) {
		return nil, errors.New("the payload is not JSON")
	}
	return r, nil
}

// Digest tells reservations apart by what they ask for.
func (r *Reservation) Digest() []byte {
	sum := sha256.Sum256([]byte(r.try + "\n" + r.confirm + "\n" + r.cancel + "\n" + r.payload))
	return sum[:]
}

// Participant implements rm.Part.
func (r *Reservation) Participant() rm.Participant { return r.services }

// Prepare implements rm.Part. Whatever the vote, the branch gets its Confirm or Cancel.
func (r *Reservation) Prepare(ctx context.Context, options rm.PrepareOptions) rm.Vote {
	start := &wire.SagaStart{Name: nameOf(options.Branch), Id: options.Branch.Attempt.String(), Reservation: options.Branch.Wire(), Trace: tracing.Parent(ctx),
		Plan: &wire.SagaPlan{Retry: definition.DefaultRetry, Steps: []*wire.SagaPlan_Step{{Name: "reservation",
			Action:       &wire.SagaPlan_Task{Url: r.confirm, Body: r.payload},
			Compensation: &wire.SagaPlan_Task{Url: r.cancel, Body: r.payload}}}}}
	switch answer, err := r.services.log(ctx, 0, &wire.SagaCommand{Kind: &wire.SagaCommand_Start{Start: start}}); {
	case err != nil:
		return rm.Vote{Refusal: rm.Unavailable(err)}
	case answer.GetObjection() == wire.SagaAnswer_FULL:
		// Not Cause_quota, which would consume the transaction's name.
		return refuse(api.Cause_unavailable, answer.GetReason())
	case answer.GetObjection() != wire.SagaAnswer_NONE:
		return refuse(api.Cause_abandoned, answer.GetReason())
	}
	request := callout.Request{URL: r.try, Body: r.payload, GID: start.GetId(), Branch: branchOf(start.GetReservation()), Op: api.OpTry}
	why := ""
	for retry := 0; ; retry++ {
		began := time.Now()
		report := r.services.caller.Call(ctx, request)
		metrics.Tried(api.OpTry, began, report.GetOutcome())
		switch {
		case report.GetOutcome() == wire.SagaReport_DONE && report.GetError() != "":
			return refuse(api.Cause_too_large, report.GetError()) // the caller would commit on a result that it has not seen
		case report.GetOutcome() == wire.SagaReport_DONE:
			r.Result = report.GetResult()
			return rm.Vote{}
		case report.GetOutcome() == wire.SagaReport_REFUSED:
			return refuse(api.Cause_refused, report.GetError())
		case ctx.Err() == nil || why == "":
			why = cmp.Or(report.GetError(), callout.Service(r.try)+" was still working")
		}
		if !pace.Pause(ctx, max(tryBackoff.Delay(retry), time.Duration(report.GetRetryAfter()))) {
			return refuse(api.Cause_unavailable, why)
		}
	}
}

func refuse(cause api.Cause, reason string) rm.Vote {
	return rm.Vote{Refusal: &wire.Refusal{Cause: cause, Reason: reason}}
}
