package replica

import (
	"encoding/binary"
	"errors"
	"runtime"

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

// The library stores a vote in two writes, the term and then the candidate. A
// crash between them would pair the new term with the last candidate, who could
// then claim that vote whatever its log. So the two are stored as one.
const (
	voteTermKey      = "LastVoteTerm"
	voteCandidateKey = "LastVoteCand"
	voteTermBytes    = 8
)

// SetUint64 implements raft.StableStore.
func (s *store) SetUint64(key []byte, value uint64) error {
	if string(key) == voteTermKey {
		s.voteTerm = value
		return nil
	}
	err := s.disk.stopOn(s.BoltStore.SetUint64(key, value))
	if err != nil && s.running.Load() {
		runtime.Goexit() // the library would panic, and so hide why the node stops
	}
	return err
}

// Set implements raft.StableStore.
func (s *store) Set(key, value []byte) error {
	if string(key) == voteCandidateKey {
		value = append(binary.BigEndian.AppendUint64(nil, s.voteTerm), value...)
	}
	return s.disk.stopOn(s.BoltStore.Set(key, value))
}

// GetUint64 implements raft.StableStore.
func (s *store) GetUint64(key []byte) (uint64, error) {
	if string(key) != voteTermKey {
		return s.BoltStore.GetUint64(key)
	}
	term, _, err := s.vote()
	return term, err
}

// Get implements raft.StableStore.
func (s *store) Get(key []byte) ([]byte, error) {
	if string(key) != voteCandidateKey {
		return s.BoltStore.Get(key)
	}
	_, candidate, err := s.vote()
	return candidate, err
}

func (s *store) vote() (term uint64, candidate []byte, _ error) {
	vote, err := s.BoltStore.Get([]byte(voteCandidateKey))
	if err != nil {
		return 0, nil, err // the library knows "not found" by its text
	}
	if len(vote) < voteTermBytes {
		return 0, nil, errors.New("the stored vote is damaged")
	}
	return binary.BigEndian.Uint64(vote), vote[voteTermBytes:], nil
}
