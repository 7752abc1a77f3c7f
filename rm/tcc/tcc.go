// Package tcc makes services that offer Try, Confirm and Cancel a participant.
//
// A service cannot list its reservations, so each is in the coordinator's log
// before its Try is called, and stays there until the service has acknowledged
// its Confirm or Cancel. Package saga delivers those, with its lanes and back-off.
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
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/observe/tracing"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/definition"
	"github.com/decree/decree/internal/workflow/saga"
	"github.com/decree/decree/rm"
)

// Name stands for all services in the coordinator's log. No resource's name has capitals.
const Name = "TCC"

const (
	// deliveryWait is how long Finish waits for a service. Delivery goes on after it.
	deliveryWait = 2 * time.Second
	// A Try that fails is made again until the request's time is up.
	firstPause = 25 * time.Millisecond
	maxPause   = time.Second
)

// Services implements rm.Participant.
type Services struct {
	router *route.Router
	caller *callout.Caller
	wait   time.Duration
}

// New returns the participant, as one node reaches it.
func New(router *route.Router, caller *callout.Caller) Services {
	return Services{router, caller, deliveryWait}
}

// ForRecovery returns a participant whose Finish waits for no service, since one sweep serves them all.
func ForRecovery(router *route.Router) rm.Participant { return Services{router: router} }

// Name implements rm.Participant.
func (Services) Name() string { return Name }

// Prepared implements rm.Participant.
func (s Services) Prepared(ctx context.Context) ([]rm.Branch, error) {
	answer, err := saga.Ask(ctx, s.router, &wire.SagaCall{Kind: &wire.SagaCall_Reservations{Reservations: true}})
	return Branches(answer.GetReservations()), err
}

// Branches converts the coordinator's list of reservations.
func Branches(reservations []*wire.SagaAnswer_Reservation) (branches []rm.Branch) {
	for _, each := range reservations {
		branches = append(branches, rm.Branch{ID: fsm.BranchIDOf(each.GetBranch()), Age: time.Duration(each.GetStarted()), Told: each.GetTold()})
	}
	return branches
}

// Finish implements rm.Participant.
func (s Services) Finish(ctx context.Context, branch fsm.BranchID, commit bool) error {
	answer, err := s.log(ctx, s.wait, &wire.SagaCommand{Kind: &wire.SagaCommand_Verdict{
		Verdict: &wire.SagaVerdict{Name: nameOf(branch), Confirm: commit}}})
	if answer.GetSaga() != nil {
		return fmt.Errorf("the service has not acknowledged %s yet", nameOf(branch))
	}
	return err
}

func (s Services) log(ctx context.Context, wait time.Duration, command *wire.SagaCommand) (*wire.SagaAnswer, error) {
	return saga.Ask(ctx, s.router, &wire.SagaCall{Kind: &wire.SagaCall_Command{Command: command}, Wait: int64(wait)})
}

func nameOf(branch fsm.BranchID) string {
	return api.ReservationPrefix + branch.Attempt.String() + "/" + saga.BranchOf(branch.Wire())
}

// Among adds the services to the resources, so that a commit waits a little for
// them as it does for databases.
func (s Services) Among(resources rm.Resources) rm.Resources { return among{resources, s} }

type among struct {
	rm.Resources
	services Services
}

func (a among) Named(name string) rm.Participant {
	if name == Name {
		return a.services
	}
	return a.Resources.Named(name)
}

// Reservation implements rm.Part.
type Reservation struct {
	services                      Services
	try, confirm, cancel, payload string
	// Result is the reply to a Try that succeeded, as JSON text.
	Result string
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
func (r *Reservation) Prepare(ctx context.Context, terms rm.Terms) rm.Vote {
	start := &wire.SagaStart{Name: nameOf(terms.Branch), Id: terms.Branch.Attempt.String(), Reservation: terms.Branch.Wire(), Trace: tracing.Parent(ctx),
		Plan: &wire.SagaPlan{Retry: definition.DefaultRetry, Steps: []*wire.SagaPlan_Step{{Name: "reservation",
			Action:       &wire.SagaPlan_Task{Url: r.confirm, Body: r.payload},
			Compensation: &wire.SagaPlan_Task{Url: r.cancel, Body: r.payload}}}}}
	switch answer, err := r.services.log(ctx, 0, &wire.SagaCommand{Kind: &wire.SagaCommand_Start{Start: start}}); {
	case err != nil:
		return rm.Vote{Refusal: rm.Unavailable(err)}
	case answer.GetObjection() == wire.SagaAnswer_FULL:
		// Not Cause_quota, which would use the transaction's name up.
		return refuse(api.Cause_unavailable, answer.GetReason())
	case answer.GetObjection() != wire.SagaAnswer_NONE:
		return refuse(api.Cause_abandoned, answer.GetReason())
	}
	request := callout.Request{URL: r.try, Body: r.payload, GID: start.GetId(), Branch: saga.BranchOf(start.GetReservation()), Op: api.OpTry}
	why := ""
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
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
		if !pace.Pause(ctx, max(pause, time.Duration(report.GetRetryAfter()))) {
			return refuse(api.Cause_unavailable, why)
		}
	}
}

func refuse(cause api.Cause, reason string) rm.Vote {
	return rm.Vote{Refusal: &wire.Refusal{Cause: cause, Reason: reason}}
}
