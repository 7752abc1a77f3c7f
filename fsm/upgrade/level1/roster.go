package level1

import (
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/wire"
)

// Roster returns who belongs to the cluster, and that cluster's id. A state
// from a backup is the old cluster's until the new one's cluster configuration has applied.
func (s *State) Roster() (_ *wire.Roster, cluster string) {
	return s.roster, s.clusterConfig.GetCluster()
}

// found takes only the first cluster configuration. A restore bootstraps a cluster at a later level.
func (s *State) found(clusterConfig *wire.ClusterConfig) {
	if s.clusterConfig == nil {
		s.clusterConfig, s.roster = clusterConfig, roster.Initial(clusterConfig)
	}
}

func (s *State) changeMembers(change *wire.MemberChange) (*wire.Result, error) {
	answer, err := roster.Apply(s.roster, int(s.clusterConfig.GetPlan().GetReplicas()), change)
	if err == nil {
		s.roster = answer.GetRoster()
	}
	return &wire.Result{Roster: answer}, err
}
