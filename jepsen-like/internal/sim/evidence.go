package sim

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/tcc"
)

// A leader logs that something is over, and the cluster then forgets it. If that is false,
// harm takes several more faults. So each such claim is judged as it is proposed, chosen or not.

func (m *member) checkClaim(command *wire.Command) error {
	c := m.group.cluster
	switch kind := command.GetKind().(type) {
	case *wire.Command_Swept:
		if g := c.group(kind.Swept.GetParticipant()); g != nil && g.removed {
			return nil // the audit has seen that it has no branch, and would see one come
		}
		return cmp.Or(m.checkListed(kind.Swept.GetParticipant(), kind.Swept.GetCommits()), c.checkUnfinished(m.group.name, kind.Swept))
	case *wire.Command_Audited:
		for _, agreed := range kind.Audited.GetAgreed() {
			if err := m.checkListed(agreed.GetResource(), c.audit.commits[fsm.IDOf(agreed.GetBranch().GetAttempt())]); err != nil {
				return err
			}
		}
	case *wire.Command_Delivered:
		return c.sink.checkDelivered(m.group.name, kind.Delivered)
	case *wire.Command_Saga:
		for turn := range c.audit.coordinator.Reservations().TurnsAfter(kind.Saga.GetReport().GetTurn() - 1) {
			return c.services.checkReport(kind.Saga.GetReport(), turn.Due, api.OpConfirm, api.OpCancel)
		}
	case *wire.Command_RunSaga:
		saga := c.audit.runsOf(m.group.name).Defined(kind.RunSaga.GetName())
		return c.services.checkReport(kind.RunSaga.GetCommand().GetReport(), saga, api.OpAction, api.OpCompensate)
	}
	return nil
}

// listedBy names the participant whose branches a call lists, or is empty.
func listedBy(call *wire.Call) string {
	switch {
	case call.GetSaga().GetReservations():
		return tcc.Name
	case call.GetSurvey() != nil || call.GetResourceTask().GetList():
		return call.GetGroup()
	default:
		return ""
	}
}

// checkListed requires a listing that is evidence for a commit to have begun after it.
func (m *member) checkListed(participant string, sequence uint64) error {
	if before := m.listed[participant]; sequence > before {
		return fmt.Errorf("forgetting: a listing of %s that began after commit %d is taken as evidence for commit %d", participant, before, sequence)
	}
	return nil
}

// checkUnfinished requires a sweep's report to name every commit that it covers and that is still owed.
func (c *cluster) checkUnfinished(decider string, report *wire.Swept) error {
	var missed []fsm.BranchID
	for b := range c.audit.prepared {
		if b.participant != report.GetParticipant() || layout.Decider(b.id.Attempt.Coordinator) != decider || !c.audit.members[b] || c.audit.commits[b.id.Attempt] > report.GetCommits() {
			continue
		}
		if d := c.databases; b.participant == resource {
			// After a fail-over a branch may be lost, which the checks of its fate judge.
			if p := d.fateOf(b.id).pair; len(p.servers) > 1 || p.identity != report.GetIdentity() {
				continue
			}
		}
		if !slices.ContainsFunc(report.GetUnfinished(), func(id *wire.Id) bool { return fsm.IDOf(id) == b.id.Attempt }) {
			missed = append(missed, b.id)
		}
	}
	if len(missed) > 0 {
		return fmt.Errorf("forgetting: %v is owed its commit, and a sweep reports it finished",
			branch{report.GetParticipant(), slices.MinFunc(missed, fsm.BranchID.Compare)})
	}
	return nil
}
