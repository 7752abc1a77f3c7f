// Package tcc makes services that offer Try, Confirm and Cancel a participant.
//
// A service cannot list its reservations, so each is in the coordinator's log
// before its Try is called, and stays there until the service has acknowledged
// its Confirm or Cancel. A Deliverer on the coordinator's leader makes those calls.
package tcc

import (
	"context"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/dispatch"
	"github.com/decree/decree/rm"
)

// Name stands for all services in the coordinator's log. No resource's name has capitals.
const Name = "TCC"

// deliveryWait is how long Finish waits for a service. Delivery goes on after it.
const deliveryWait = 2 * time.Second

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
	answer, err := dispatch.Ask(ctx, s.router, &wire.SagaCall{Kind: &wire.SagaCall_Reservations{Reservations: true}})
	return Branches(answer.GetReservations()), err
}

// Branches converts the coordinator's list of reservations.
func Branches(reservations []*wire.SagaAnswer_Reservation) (branches []rm.Branch) {
	for _, each := range reservations {
		branches = append(branches, rm.Branch{ID: fsm.BranchIDOf(each.GetBranch()), Age: time.Duration(each.GetStarted()), HasVerdict: each.GetTold()})
	}
	return branches
}

// Finish implements rm.Participant.
func (s Services) Finish(ctx context.Context, branch fsm.BranchID, outcome rm.Outcome) error {
	answer, err := s.log(ctx, s.wait, &wire.SagaCommand{Kind: &wire.SagaCommand_Verdict{
		Verdict: &wire.SagaVerdict{Name: nameOf(branch), Confirm: outcome.Commit}}})
	if answer.GetSaga() != nil {
		return fmt.Errorf("the service has not acknowledged %s yet", nameOf(branch))
	}
	return err
}

func (s Services) log(ctx context.Context, wait time.Duration, command *wire.SagaCommand) (*wire.SagaAnswer, error) {
	return dispatch.Ask(ctx, s.router, &wire.SagaCall{Kind: &wire.SagaCall_Command{Command: command}, Wait: int64(wait)})
}

// branchOf is the branch_id under which services know a reservation.
func branchOf(reservation *wire.BranchId) string {
	return fmt.Sprintf("%016x", reservation.GetNumber())
}

func nameOf(branch fsm.BranchID) string {
	return api.ReservationPrefix + branch.Attempt.String() + "/" + branchOf(branch.Wire())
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
