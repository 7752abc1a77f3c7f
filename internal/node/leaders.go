package node

import (
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/wire"
)

// leaderPlan is where the leaders belong by one roster. It has none while they follow the coordinator's.
type leaderPlan struct {
	roster  *wire.Roster
	leaders map[string]string
}

// preferredLeader names the node that should lead a group, or is empty.
func (m *member) preferredLeader(group string) string {
	latest, plan := m.router.Roster(), m.leaderPlan.Load()
	if plan == nil || plan.roster != latest {
		if plan = (&leaderPlan{roster: latest}); roster.Spread(latest) {
			plan.leaders = roster.Leaders(latest)
		}
		m.leaderPlan.Store(plan)
	}
	if plan.leaders == nil {
		return m.coordinatorLeader() // a commit that is driven there takes no hop
	}
	return plan.leaders[group]
}
