package level1

import (
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/wire"
)

// Roster returns who belongs to the cluster, and that cluster's id. A state
// from a backup is the old cluster's until the new one's cluster configuration has applied.
func (s *State) Roster() (_ *wire.Roster, cluster string) {
	return s.roster, s.clusterConfig.GetCluster()
}

// bootstrap takes the first configuration, or that of a cluster which the first release has restored from a backup.
func (s *State) bootstrap(clusterConfig *wire.ClusterConfig) {
	if s.clusterConfig != nil && s.clusterConfig.GetCluster() == clusterConfig.GetCluster() {
		return
	}
	if s.clusterConfig != nil {
		s.sagas.Disown(func(attempt fsm.ID) bool { return Undecided(s.Attempt(attempt)) })
		s.open, s.audits = fsm.NewMemory[fsm.ID, *wire.Attempt](), audits{}
	}
	s.clusterConfig, s.roster = clusterConfig, roster.Initial(clusterConfig)
}

func (s *State) changeMembers(change *wire.MemberChange) (*wire.Result, error) {
	answer, err := roster.Apply(s.roster, int(s.clusterConfig.GetPlan().GetReplicas()), change)
	if err == nil {
		s.roster = answer.GetRoster()
	}
	return &wire.Result{Roster: answer}, err
}
