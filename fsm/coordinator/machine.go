package coordinator

import (
	"iter"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/handover"
	"github.com/decree/decree/fsm/reservations"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/wire"
)

// Machine is the coordinator as a node reads it, at whichever feature level.
// [State] is the present level's, and documents the methods.
type Machine interface {
	fsm.Machine
	Now() time.Duration
	Roster() (_ *wire.Roster, cluster string)
	Settings() *wire.Settings
	Survey() *wire.Survey
	// Slots is nil at level 1.
	Slots() *handover.Slots
	Lookup(*wire.Lookup) *wire.CoordinatorAnswer

	Attempt(fsm.ID) *wire.Attempt
	Verdict(participant string, branch fsm.BranchID) Verdict
	Commits() uint64
	LastSweep(participant string) *wire.Swept

	Bindings() []*wire.Binding
	Primary(resource string) *wire.Primary
	Audits(resource string) map[fsm.BranchID]*wire.Audit
	Confirmed(resource string, branch fsm.BranchID) bool
	Forgettable(resource string, window time.Duration) bool

	Sagas() Sagas
	Leaving() iter.Seq[string]
	Reservations() reservations.Reader
	Relays() []*wire.RelayPlan
	RelayObjection(*wire.RelayPlan) string
}

// Sagas is what the commands about sagas find in the coordinator.
type Sagas interface {
	// Get returns nil if there is none.
	Get(name string) *wire.Saga
	List(request *api.ListSagasRequest, now time.Duration) *api.ListSagasResponse
}

// Level is a machine's feature level.
func Level(m Machine) uint32 {
	members, _ := m.Roster()
	return roster.Level(members)
}
