package coordinator

import (
	"github.com/decree/decree/api/wire"
	"github.com/decree/decree/fsm/roster"
)

// Roster returns who belongs to the cluster.
func (s *State) Roster() *wire.Roster { return s.roster }

func (s *State) found(charter *wire.Charter) {
	if s.charter != nil && s.charter.GetCluster() == charter.GetCluster() {
		return
	}
	if s.charter != nil {
		s.Succeed()
	}
	s.charter, s.roster = charter, roster.Founding(charter)
}

func (s *State) reshape(change *wire.Reshape) (*wire.Result, error) {
	answer, err := roster.Apply(s.roster, int(s.charter.GetPlan().GetReplicas()), change)
	if err == nil {
		s.roster = answer.GetRoster()
	}
	return &wire.Result{Roster: answer}, err
}
