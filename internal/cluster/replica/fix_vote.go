package replica

import (
	"errors"
	"math"

	"github.com/hashicorp/raft"
)

// candidateID passes a candidate off as a known voter. The id serves only the library's check of
// that, which Raft does not have; votes go by address. Say that a voter is added while this one is
// down, and then has the longest live log. This one would refuse it, and never get a leader to learn of it from.
func (g *Group) candidateID(candidate Member) raft.ServerID {
	if voters := g.configuration().voters(); len(voters) > 0 {
		return voters[0]
	}
	return candidate.id()
}

// mayStand keeps a replica that is no voter from asking for votes. Say that it is removed just before a request
// to take over reaches it. The library would let it lead a group that it is not in, with no vote of its own stored.
func (g *Group) mayStand() error {
	if <-g.started; !g.configuration().votes(g.self.id()) {
		return errors.New("it is not a voter")
	}
	return nil
}

// The library stores a vote in two writes, the term and then the candidate. A
// crash between them would pair the new term with the last candidate, who could
// then claim that vote whatever its log. So the two are stored as one.
const voteTermKey = "LastVoteTerm"

// SetUint64 implements raft.StableStore.
func (s *store) SetUint64(key []byte, term uint64) error {
	if string(key) == voteTermKey {
		s.nextVoteTerm = term
		return nil
	}
	return s.halt(s.harden(s.log.setTerm(term), func(h *hardState) { h.term = term }))
}

// Set implements raft.StableStore, whose only such value is the candidate.
func (s *store) Set(_, candidate []byte) error {
	return s.disk.stopOn(s.harden(s.log.setVote(s.nextVoteTerm, candidate), func(h *hardState) { h.voteTerm, h.candidate = s.nextVoteTerm, candidate }))
}

// harden notes a term or a vote, unless its write has failed.
func (s *store) harden(written error, change func(*hardState)) error {
	if written != nil {
		return written
	}
	s.mu.Lock()
	change(&s.hard)
	s.mu.Unlock()
	return s.witnessSelf(math.MaxUint64)
}

// GetUint64 implements raft.StableStore.
func (s *store) GetUint64(key []byte) (uint64, error) {
	if string(key) == voteTermKey {
		return s.hardState().voteTerm, nil
	}
	return s.hardState().term, nil
}

// Get implements raft.StableStore.
func (s *store) Get([]byte) ([]byte, error) { return s.hardState().candidate, nil }

func (s *store) hardState() hardState {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.hard
}
