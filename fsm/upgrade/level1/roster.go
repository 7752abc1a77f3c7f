package level1

import (
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/wire"
)

// Roster returns who belongs to the cluster, and that cluster's id. A state
// from a backup is the old cluster's until the new one's charter has applied.
func (s *State) Roster() (_ *wire.Roster, cluster string) { return s.roster, s.charter.GetCluster() }

// found takes only the first charter. A restore founds a cluster at a later level.
func (s *State) found(charter *wire.Charter) {
	if s.charter == nil {
		s.charter, s.roster = charter, roster.Founding(charter)
	}
}

func (s *State) reshape(change *wire.Reshape) (*wire.Result, error) {
	answer, err := roster.Apply(s.roster, int(s.charter.GetPlan().GetReplicas()), change)
	if err == nil {
		s.roster = answer.GetRoster()
	}
	return &wire.Result{Roster: answer}, err
}
