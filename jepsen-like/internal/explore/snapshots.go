package explore

import (
	"fmt"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
)

// SnapshotCase is one reader beside up to two transactions, on two shards that have one key each.
type SnapshotCase struct {
	Name string
	// Writers has what each transaction does on each shard. One that uses a single shard is decided there.
	Writers [][2]Access
	// SQL gives each transaction a branch in a database too, which the reader cuts.
	SQL bool
	// Picks has the reader take its timestamp from the shards, as a scan does, and leave the coordinator out.
	Picks bool
	// RollsBack, Deposes and Cleans allow an abort, a new leader beside which the old one goes on answering, and the clean-up.
	RollsBack, Deposes, Cleans bool
}

// Access is a transaction's operation on a shard. An add is of the transaction's bit, so a value is the set of those that it has.
type Access wire.Op_Kind

const (
	adds  = Access(wire.Op_ADD)
	reads = Access(wire.Op_GET)
)

// SnapshotCases take seconds together.
var SnapshotCases = []SnapshotCase{
	{Name: "a read races a prepare and a commit", Writers: [][2]Access{{adds, adds}, {adds}}, RollsBack: true},
	{Name: "adds commit in any order", Writers: [][2]Access{{adds, adds}, {adds, adds}}, Picks: true},
	{Name: "a write follows a read-only branch", Writers: [][2]Access{{reads, adds}, {adds}}, Picks: true},
	{Name: "a read races a new leader", Writers: [][2]Access{{adds, adds}}, Deposes: true},
	{Name: "a read races the clean-up", Writers: [][2]Access{{adds, adds}, {adds}}, Cleans: true},
	{Name: "a cut through a database", Writers: [][2]Access{{adds}, {0, adds}}, SQL: true},
}

const (
	snapshotKey = "k"
	// ahead is where other traffic may take the second shard's clock.
	ahead = 10
)

type snapshotWorld struct {
	coordinator stateNumber
	shards      [2]stateNumber

	proposals  [2][2]uint64 // by transaction and shard
	timestamps [2]uint64    // of the commits, which their clients may know
	aborted    set
	finished   [2]set // the commits that each shard has applied
	visible    set    // and the database

	reader snapshotReader
}

type snapshots struct {
	SnapshotCase
	coordinator *group[*coordinator.State, uint64]
	shards      [2]*group[*shard.State, uint64]
	steps       []transition[snapshotWorld]
	answers     map[question]answer
	outcomes    map[string]int
}

// Snapshots visits every state of a case, and counts the ways in which reads have ended. An error is a *Violation.
func Snapshots(c SnapshotCase) (_ Report, outcomes map[string]int, err error) {
	s := &snapshots{SnapshotCase: c, answers: map[question]answer{}, outcomes: map[string]int{}}
	config := &wire.ClusterConfig{Plan: &wire.Plan{Features: fsm.Level2}}
	s.coordinator, err = newGroup("the coordinator", config, coordinator.New, func(state *coordinator.State) uint64 {
		return state.Lookup(&wire.Lookup{Timestamp: true}).GetTimestamp()
	})
	for i := 0; i < len(s.shards) && err == nil; i++ {
		s.shards[i], err = newGroup(shardName(i), config, shard.New, func(state *shard.State) uint64 { return state.Clock().GetTimestamp() })
	}
	if err != nil {
		return Report{}, nil, &Violation{Cause: err}
	}
	s.add("other traffic raises the clock of "+shardName(1), nil, func(w *snapshotWorld) error { return s.advance(w, 1, ahead, &wire.Advance{}) })
	for writer := range c.Writers {
		s.addWriter(writer)
	}
	s.addReader()
	report, err := search(s.steps, s.check)
	return report, s.outcomes, err
}

func (s *snapshots) add(name string, enabled func(*snapshotWorld) bool, take func(*snapshotWorld) error) {
	s.steps = append(s.steps, transition[snapshotWorld]{name, enabled, take})
}

func (s *snapshots) advance(w *snapshotWorld, index int, clock uint64, advance *wire.Advance) error {
	command := &wire.Command{Clock: clock, Kind: &wire.Command_Advance{Advance: advance}}
	if advance.GetClean() {
		command.Now = int64(time.Hour) // past the retention of all before it
	}
	_, err := s.shards[index].run(&w.shards[index], command)
	return err
}

func writerName(writer int) string { return string(rune('A' + writer)) }

// follows holds a new timestamp against the commits that it may depend on.
func follows(w *snapshotWorld, writer, index int, at uint64) error {
	for other, earlier := range w.timestamps {
		if w.finished[index].has(1<<other) && earlier >= at {
			return fmt.Errorf("serializable: %s gets %d on %s, behind %s at %d", writerName(writer), at, shardName(index), writerName(other), earlier)
		}
	}
	return nil
}

func (s *snapshots) addWriter(writer int) {
	name, bit, id := writerName(writer), set(1)<<writer, fsm.ID{Expires: 2 * time.Hour, High: uint64(writer + 1)}.Wire()
	accesses, branch := s.Writers[writer], &wire.BranchId{Attempt: id}
	undecided := func(w *snapshotWorld) bool { return w.timestamps[writer] == 0 && !w.aborted.has(bit) }
	for index, access := range accesses {
		ops := []*wire.Op{{Kind: wire.Op_Kind(access), Key: snapshotKey, Number: int64(bit)}}
		if access == 0 {
			continue
		}
		if accesses[1-index] == 0 && !s.SQL {
			s.add(name+" commits on "+shardName(index), undecided, func(w *snapshotWorld) error {
				result, err := s.shards[index].run(&w.shards[index], &wire.Command{Kind: &wire.Command_Execute{Execute: &wire.Execute{Request: id, Ops: ops}}})
				if at := result.GetEvaluation().GetDecision().GetTimestamp(); at != 0 {
					err, w.timestamps[writer] = follows(w, writer, index, at), at
					w.finished[index] |= bit
				}
				return err
			})
			return
		}
		s.add(name+" prepares on "+shardName(index), undecided, func(w *snapshotWorld) error {
			result, err := s.shards[index].run(&w.shards[index], &wire.Command{Kind: &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: branch, Ops: ops}}})
			if at := result.GetEvaluation().GetTimestamp(); at != 0 && at != w.proposals[writer][index] {
				err, w.proposals[writer][index] = follows(w, writer, index, at), at
			}
			return err
		})
		s.add(name+" finishes on "+shardName(index), func(w *snapshotWorld) bool { return !undecided(w) }, func(w *snapshotWorld) error {
			if !w.aborted.has(bit) {
				w.finished[index] |= bit
			}
			_, err := s.shards[index].run(&w.shards[index], &wire.Command{Kind: &wire.Command_Finish{
				Finish: &wire.Finish{Branch: branch, Commit: !w.aborted.has(bit), Timestamp: w.timestamps[writer]}}})
			return err
		})
	}
	s.add(name+" is decided", func(w *snapshotWorld) bool {
		return undecided(w) && (accesses[0] == 0 || w.proposals[writer][0] != 0) && (accesses[1] == 0 || w.proposals[writer][1] != 0)
	}, func(w *snapshotWorld) error {
		vote := &wire.Vote{Attempt: id, Close: true, Request: &wire.Request{Id: id}}
		for index, proposal := range w.proposals[writer] {
			vote.Votes = append(vote.Votes, &wire.BranchVote{Participant: shardName(index), Value: wire.BranchVote_PREPARED, Member: true, Proposal: proposal})
		}
		if s.SQL {
			vote.Votes = append(vote.Votes, &wire.BranchVote{Participant: resource, Value: wire.BranchVote_PREPARED, Member: true})
		}
		answer, err := s.coordinate(w, &wire.Command{Kind: &wire.Command_Vote{Vote: vote}})
		w.timestamps[writer] = answer.GetDecision().GetTimestamp()
		return err
	})
	if s.RollsBack {
		s.add(name+" aborts", undecided, func(w *snapshotWorld) error { w.aborted |= bit; return nil })
	}
	if s.SQL {
		s.add(name+" finishes in the database", func(w *snapshotWorld) bool { return w.timestamps[writer] != 0 }, func(w *snapshotWorld) error { w.visible |= bit; return nil })
	}
}

// coordinate binds the database first, which only the first time changes anything.
func (s *snapshots) coordinate(w *snapshotWorld, command *wire.Command) (*wire.CoordinatorAnswer, error) {
	if _, err := s.coordinator.run(&w.coordinator, &wire.Command{Kind: &wire.Command_Bind{Bind: &wire.Binding{Resource: resource, Identity: resource}}}); err != nil {
		return nil, err
	}
	result, err := s.coordinator.run(&w.coordinator, command)
	return result.GetCoordinator(), err
}

// committed is the transactions that have committed at or below a timestamp.
func (w *snapshotWorld) committed(through uint64) (all set) {
	for writer, at := range w.timestamps {
		if at != 0 && at <= through {
			all |= 1 << writer
		}
	}
	return all
}

// check holds all that has been read against the commits so far, so one that comes later and goes in below is found too.
func (s *snapshots) check(w *snapshotWorld) error {
	r := &w.reader
	if r.stage != given {
		return nil
	}
	want := w.committed(r.at)
	if !want.has(r.owed) && r.owed != 0 {
		return fmt.Errorf("fresh: the snapshot at %d lacks a commit from before it, of %v", r.at, w.timestamps)
	}
	if s.SQL && r.cut != want {
		return fmt.Errorf("whole: the database's snapshot has the set %b, and the timestamp %d the set %b", r.cut, r.at, want)
	}
	for index, seen := range r.seen {
		var writes set
		for writer, accesses := range s.Writers {
			if accesses[index] == adds {
				writes |= 1 << writer
			}
		}
		if r.served.has(1<<index) && seen != want&writes {
			return fmt.Errorf("whole: %s has served the set %b at %d, and the commits are at %v", shardName(index), seen, r.at, w.timestamps)
		}
	}
	return nil
}
